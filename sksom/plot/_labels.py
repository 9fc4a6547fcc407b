"""Displays of classes, clusters and single rows on the grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier

from sksom._base.types import Array
from sksom._describing.columns import (
    by_unit,
    read_property,
    values_of,
    without_unlabeled,
)
from sksom._wrapping.unwrap import fitted_map, outermost
from sksom.metrics import u_matrix
from sksom.plot._borders import MapDisplay, clusters_to_draw
from sksom.plot._canvas import (
    PLAIN_TEXT,
    add_legend,
    draw_cells,
    encode_labels,
    grid_of,
    name_of,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CELL_RADIUS = 0.47
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


class ClassDisplay(MapDisplay):
    """A pie of the classes on each unit, with an area that grows with its hits.

    ``counts`` has a row for each unit and a column for each of ``classes``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.ClassDisplay.from_estimator(som, X, y)
    """

    numbers_aside = True

    def __init__(
        self,
        counts: ArrayLike,
        classes: Sequence | Array,
        *,
        name: str = "class",
        topology: str = "rectangular",
    ) -> None:
        """``counts`` has the shape (rows, cols, n_classes)."""
        self.grid, self.classes = grid_of(counts, topology), classes
        self.name = name
        self.counts = np.reshape(counts, (self.grid.n_units, len(classes)))

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: Any = None,
        clusters: Any = "auto",
        ax: Axes | None = None,
    ) -> Self:
        """Draw each unit's classes: ``y`` has one for each row, or names a column of X."""
        topology = fitted_map(estimator).grid.topology
        counts, classes, name = class_counts(estimator, X, y, sample_weight)
        display = cls(counts, classes, name=name, topology=topology)
        return display.with_clusters(clusters_to_draw(estimator, clusters)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        from matplotlib.collections import PatchCollection
        from matplotlib.patches import Wedge

        draw_cells(ax, self.grid, "Classes", facecolors="0.97", edgecolors="0.85")
        colors = add_legend(ax, self.classes, self.name)
        hits, centers = self.counts.sum(axis=1), self.grid.coordinates()
        # A few crowded units would shrink all other pies to dots.
        fullness = np.minimum(hits / np.quantile(hits[hits > 0], 0.75), 1)
        units, codes = np.nonzero(self.counts)
        ends = 360 * self.counts.cumsum(axis=1)[units, codes] / hits[units]
        starts = ends - 360 * self.counts[units, codes] / hits[units]
        radii = _CELL_RADIUS * np.sqrt(np.maximum(fullness[units], 0.1))
        wedges = list(map(Wedge, centers[units], radii, starts, ends))
        self.wedges_ = ax.add_collection(
            PatchCollection(wedges, facecolors=colors[codes], linewidths=0)
        )


class ClusterDisplay(MapDisplay):
    """Units coloured by their cluster or class, with ``borders_`` between the groups.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import SOMClusterer, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = SOMClusterer(n_clusters=3).fit(X)
    >>> display = plot.ClusterDisplay.from_estimator(som)
    """

    def __init__(
        self,
        unit_labels: ArrayLike,
        *,
        name: str = "cluster",
        topology: str = "rectangular",
    ) -> None:
        self.grid, self.name = grid_of(unit_labels, topology), name
        self.with_clusters(unit_labels)
        self.groups, self.codes = encode_labels(np.ravel(unit_labels), self.grid.n_units)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        unit_labels: ArrayLike | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the groups of a `SOMClusterer` or `SOMClassifier`, or ``unit_labels``."""
        grid = fitted_map(estimator).grid
        if unit_labels is None:
            unit_labels = getattr(outermost(estimator), "unit_labels_", None)
        if unit_labels is None or np.size(unit_labels) != grid.n_units:
            raise ValueError(
                "Pass a fitted SOMClusterer or SOMClassifier, or unit_labels with a label "
                f"for each of the {grid.n_units} units."
            )
        name = "class" if is_classifier(outermost(estimator)) else "cluster"
        labels = np.ravel(unit_labels).reshape(grid.shape)
        return cls(labels, name=name, topology=grid.topology).plot(ax)

    def _draw(self, ax: Axes) -> None:
        colors = add_legend(ax, self.groups, self.name, pale=self.name == "cluster")
        self.cells_ = draw_cells(
            ax, self.grid, "Groups of units", facecolors=colors[self.codes]
        )


class PlacementDisplay(MapDisplay):
    """Rows as dots on their units, over the U-matrix; ``positions`` holds their (x, y).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.PlacementDisplay.from_estimator(som, X, y)
    """

    def __init__(
        self,
        u_matrix: ArrayLike,
        units: ArrayLike,
        y: ArrayLike | None = None,
        *,
        names: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        topology: str = "rectangular",
    ) -> None:
        self.grid, self.background = grid_of(u_matrix, topology), np.asarray(u_matrix)
        units = np.asarray(units)
        self.positions = self.grid.coordinates()[units] + _spread_within_cells(units)
        self.classes, self.codes = encode_labels(
            np.full(len(units), "rows") if y is None else y, len(units)
        )
        self.areas = (
            1.0 if weights is None else np.divide(weights, np.asarray(weights).mean())
        )
        self.legend_title = name_of(y, "")
        self.names = np.array([]) if names is None else np.ravel(names)
        if names is not None and len(self.names) != len(units):
            raise ValueError(
                f"X has {len(units)} rows, but there are {len(self.names)} names."
            )

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        names: ArrayLike | None = None,
        sample_weight: Any = None,
        clusters: Any = "auto",
        ax: Axes | None = None,
    ) -> Self:
        """Place rows on the map, coloured by ``y`` and annotated with ``names``.

        Both may name a column of X. A dot's area follows its weight.
        """
        fitted = fitted_map(estimator)
        (units, _, weights), topology = (
            by_unit(estimator, X, sample_weight),
            fitted.grid.topology,
        )
        y, names = values_of(X, y), values_of(X, names)
        display = cls(
            u_matrix(estimator), units, y, names=names, weights=weights, topology=topology
        )
        return display.with_clusters(clusters_to_draw(estimator, clusters)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        title = "Rows on the map"
        cells = draw_cells(
            ax, self.grid, title, array=self.background.ravel(), cmap="gray_r"
        )
        ax.figure.colorbar(
            cells, ax=ax, location="bottom", shrink=0.5, label="distance to neighbours"
        )
        self.scatter_ = ax.scatter(
            self.positions[:, 0],
            self.positions[:, 1],
            s=np.clip(6000 / len(self.positions), 5, 40) * self.areas,
            c=add_legend(ax, self.classes, self.legend_title)[self.codes],
            edgecolors="white",
            linewidths=0.3,
        )
        box = {"facecolor": "white", "alpha": 0.7, "pad": 0.5, "linewidth": 0}
        for name, position in zip(self.names, self.positions, strict=False):
            ax.annotate(
                str(name),
                position,
                xytext=(4, 4),
                textcoords="offset points",
                fontsize="small",
                bbox=box,
                **PLAIN_TEXT,
            )


def class_counts(
    estimator: BaseEstimator, X: ArrayLike, y: Any, sample_weight: Any
) -> tuple[Array, Array, str]:
    """Return each unit's count of each class in the grid's shape, the classes, a title."""
    grid, units = fitted_map(estimator).grid, by_unit(estimator, X, sample_weight)
    column = read_property(estimator, X, y, len(units.codes))
    name, column_type, values = without_unlabeled(estimator, column)
    known = ~np.isnan(values)
    found, codes = encode_labels(values[known], int(known.sum()))
    classes = column_type.restore(found)
    if column_type.kind == "number" and not np.any(found % 1):
        classes = found.astype(np.int64)
    counts = units.take(known).crossed(codes, len(classes))
    return counts.reshape(*grid.shape, -1), classes, name or "class"


def _spread_within_cells(units: Array) -> Array:
    """Return offsets that lay each unit's rows out like a sunflower's seeds."""
    order, hits = units.argsort(kind="stable"), np.bincount(units)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(units)) - (hits.cumsum() - hits)[units[order]]
    radius, angle = _CELL_RADIUS * np.sqrt(rank / hits[units]), rank * _GOLDEN_ANGLE
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
