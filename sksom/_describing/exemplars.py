"""The images that stand for a map's units."""

import math
from typing import Any

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._images.samples import Samples, training_samples
from sksom._input.containers import indexable_rows
from sksom._input.image_collections import Collection, gathered
from sksom._restmap.fitted_map import EncoderInput, FittedMap


def exemplars(fitted: FittedMap, table: Table, count: int) -> Array:
    """Return for each unit the positions of its most typical rows, and -1 for a lack."""
    units, distances = (column[:, 0] for column in fitted.find_bmus(table))
    order = np.lexsort((distances, units))
    # A head puts even a blank frame close to some prototype.
    if fitted.encoder_input and (n_odd := int(fitted.encoder_input.odd_share * len(order))):
        order = order[~np.isin(order, fitted.log_density(table).argsort()[:n_odd])]
    ranks = np.arange(len(order)) - np.searchsorted(units[order], units[order])
    shown = ranks < count
    indices = np.full((fitted.grid.n_units, count), -1)
    indices[units[order][shown], ranks[shown]] = order[shown]
    return indices


def drawable(
    X: Any, encoded: EncoderInput | None, image_shape: tuple[int, ...] | None
) -> Samples:
    """Read X as images, in the layout that a deep map knows unless another is given."""
    shape = encoded.image_shape if encoded and image_shape is None else None
    images, channels = indexable_rows(gathered(X, text_is_paths=True)), "auto"
    if encoded and shape and images.shape[1:] in [shape, (math.prod(shape),)]:
        image_shape, channels = shape, encoded.channels
    given = images if isinstance(images, Collection) else np.asarray(images)
    samples = training_samples(given, image_shape, channels)
    if not samples.form.is_image:
        raise ValueError("X has flat rows. Pass image_shape to draw them as images.")
    return samples
