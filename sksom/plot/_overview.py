"""The main pictures of a map in one figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from sksom._describing.columns import (
    MOST_CLASSES,
    as_outcome,
    by_unit,
    read_columns,
    read_property,
    values_of,
)
from sksom._describing.planes import Plane, most_telling, plane_of_rows, planes_of
from sksom._input.image_collections import gathered
from sksom._wrapping.unwrap import (
    fitted_map,
    outermost,
    preprocess,
    trained_columns,
    unwrap,
)
from sksom.metrics import u_matrix
from sksom.plot._borders import MapDisplay, clusters_to_draw
from sksom.plot._canvas import PanelDisplay
from sksom.plot._images import ExemplarDisplay
from sksom.plot._labels import ClassDisplay, ClusterDisplay, class_counts
from sksom.plot._planes import PropertyDisplay
from sksom.plot._training import HistoryDisplay
from sksom.plot._values import HitsDisplay, UMatrixDisplay, hits_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS = 6


class OverviewDisplay(PanelDisplay):
    """U-matrix, hits, groups, an outcome, the most telling columns, and training.

    A deep map of images shows each unit's most typical image in place of columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.OverviewDisplay.from_estimator(som, X, y)
    """

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Any = None,
        y: ArrayLike | None = None,
        *,
        sample_weight: Any = None,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Self:
        """Draw up to six panels. Groups need a wrapper that has them.

        ``y`` is a class or a number for each row, or the label of such a column of X.
        """
        fitted, clusters = fitted_map(estimator), clusters_to_draw(estimator, "auto")
        grid, topology = fitted.grid, fitted.grid.topology
        images, rows, weights = [], X, values_of(X, sample_weight)
        if fitted.images and X is not None:
            X = gathered(X)
            given, deep = (
                preprocess(estimator, trained_columns(estimator, X)),
                unwrap(estimator)[1],
            )
            rows = fitted_map(deep).read(
                given
            )  # encoding takes long, so the panels share it
            images = [ExemplarDisplay.of_rows(fitted, given, rows)]
        maps: list[MapDisplay] = [
            UMatrixDisplay(u_matrix(estimator), topology=topology),
            HitsDisplay(hits_of(estimator, rows, weights), topology=topology),
        ]
        outer = outermost(estimator)
        if (groups := getattr(outer, "unit_labels_", None)) is not None:
            name = "class" if is_classifier(outer) else "cluster"
            maps.append(
                ClusterDisplay(groups.reshape(grid.shape), name=name, topology=topology)
            )
        if y is not None:
            if X is None:
                raise ValueError("Classes are drawn from X and y together, but X is None.")
            is_label = np.ndim(y) == 0 or isinstance(y, tuple)
            maps.append(_outcome(estimator, X if is_label else rows, y, weights))
        planes = (
            planes_of(estimator)
            if fitted.keeps_columns
            else _planes_of_columns(estimator, X, weights)
        )
        room = _PANELS - len(maps)
        # Training gives way where there are more planes than room for them.
        history = [HistoryDisplay(fitted.history, n_iter=fitted.n_iter)]
        history *= room > 2 or len(planes) <= room
        planes = most_telling(planes, fitted.hits, room - len(history))
        maps += [PropertyDisplay.of_plane(plane, grid) for plane in planes]
        for panel in maps if clusters is not None else []:
            panel.with_clusters(clusters)
        return cls([*images, *maps, *history]).plot(ax)


def _planes_of_columns(estimator: BaseEstimator, X: Any, weights: Any) -> list[Plane]:
    """Learned features mean nothing to a reader, so a table's columns stand in."""
    fitted, planes = fitted_map(estimator), []
    if X is None or fitted.images or not (columns := read_columns(estimator, X)):
        return []
    units, n_units = by_unit(estimator, X, weights), fitted.grid.n_units
    for column in columns:
        plane = plane_of_rows(summary := column.by(units))
        compared = plane.values if plane.levels else summary.standardized().means
        planes.append(plane._replace(features=np.nan_to_num(compared).reshape(n_units, -1)))
    return planes


def _outcome(estimator: BaseEstimator, X: Any, y: Any, weights: Any) -> MapDisplay:
    """Return pies of a few classes, and else the units' means or shares."""
    grid, units = fitted_map(estimator).grid, by_unit(estimator, X, weights)
    column = as_outcome(estimator, read_property(estimator, X, y, len(units.codes)))
    distinct = np.unique(column.values[~np.isnan(column.values)])
    few = len(distinct) <= MOST_CLASSES
    classes = column.column_type.has_levels or column.is_flag
    if not (few and classes) or np.ndim(y) == 0 or isinstance(y, tuple):
        summary = column._replace(name=column.name or "y").by(units)
        return PropertyDisplay.of_plane(plane_of_rows(summary), grid)
    counts, names, title = class_counts(estimator, X, y, weights)
    return ClassDisplay(counts, names, name=title, topology=grid.topology)
