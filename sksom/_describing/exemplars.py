"""The images that stand for a map's units."""

import math
from typing import Any

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._images.samples import Samples, training_samples
from sksom._input.containers import indexable_rows
from sksom._input.image_collections import Collection, gathered
from sksom._restmap.fitted_map import FittedMap


def exemplars(fitted: FittedMap, table: Table, count: int) -> Array:
    """Return for each unit the positions of its most typical rows, and -1 for a lack."""
    units, distances = (column[:, 0] for column in fitted.find_bmus(table))
    order = np.lexsort((distances, units))
    order = order[~np.isin(order, fitted.misfits(table))]
    ranks = np.arange(len(order)) - np.searchsorted(units[order], units[order])
    shown = ranks < count
    indices = np.full((fitted.grid.n_units, count), -1)
    indices[units[order][shown], ranks[shown]] = order[shown]
    return indices


def drawable(X: Any, fitted: FittedMap, image_shape: tuple[int, ...] | None) -> Samples:
    """Read X as images, in the layout that the map knows unless another is given."""
    known = fitted.images if image_shape is None else None
    images, channels = indexable_rows(gathered(X, text_is_paths=True)), "auto"
    if known and images.shape[1:] in [known.shape, (math.prod(known.shape),)]:
        image_shape, channels = known
    given = images if isinstance(images, Collection) else np.asarray(images)
    samples = training_samples(given, image_shape, channels)
    if not samples.form.is_image:
        raise ValueError("X has flat rows. Pass image_shape to draw them as images.")
    return samples
