"""Displays that colour each unit by a number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._base.types import Array
from sksom._wrapping.unwrap import fitted_map
from sksom.metrics import hit_counts, u_matrix
from sksom.plot._borders import MapDisplay, clusters_to_draw
from sksom.plot._canvas import (
    PanelDisplay,
    add_colorbar,
    draw_cells,
    grid_of,
    set_robust_limits,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ValueDisplay(MapDisplay):
    """``cells_`` holds the units' polygons, and ``colorbar_`` their scale."""

    def __init__(
        self, values: ArrayLike, topology: str, title: str, label: str, cmap: str
    ) -> None:
        self.grid, self.values = grid_of(values, topology), np.asarray(values)
        self.title, self.label, self.cmap = title, label, cmap

    def _draw(self, ax: Axes) -> None:
        self.cells_ = draw_cells(
            ax, self.grid, self.title, array=self.values.ravel(), cmap=self.cmap
        )
        self.colorbar_ = add_colorbar(
            ax, self.cells_, self.label, extend=self._set_limits()
        )

    def _set_limits(self) -> str:
        return set_robust_limits(self.cells_, self.values.ravel())


class UMatrixDisplay(ValueDisplay):
    """Each prototype's mean distance to its neighbours. Ridges separate clusters.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.UMatrixDisplay.from_estimator(som)
    """

    def __init__(
        self, u_matrix: ArrayLike, *, topology: str = "rectangular", cmap: str = "magma"
    ) -> None:
        super().__init__(u_matrix, topology, "U-matrix", "distance to neighbours", cmap)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        clusters: Any = "auto",
        ax: Axes | None = None,
        cmap: str = "magma",
    ) -> Self:
        """Draw the U-matrix of a fitted map."""
        topology = fitted_map(estimator).grid.topology
        display = cls(u_matrix(estimator), topology=topology, cmap=cmap)
        return display.with_clusters(clusters_to_draw(estimator, clusters)).plot(ax)


class HitsDisplay(ValueDisplay):
    """How many rows fall on each unit, or how many more than of a reference group.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.HitsDisplay.from_estimator(som)
    >>> display = plot.HitsDisplay.from_estimator(som, X[y == 1], reference=X[y != 1])
    """

    def __init__(
        self,
        hits: ArrayLike,
        *,
        reference: ArrayLike | None = None,
        topology: str = "rectangular",
        cmap: str | None = None,
    ) -> None:
        self.compared = reference is not None
        if reference is None:
            super().__init__(hits, topology, "Hits", "rows", cmap or "viridis")
            return
        ratios = _log_ratios(np.asarray(hits, float), np.asarray(reference, float))
        label = "log\u2082 of the ratio of shares"
        super().__init__(
            ratios, topology, "Hits against reference", label, cmap or "RdBu_r"
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike | None = None,
        *,
        reference: ArrayLike | None = None,
        sample_weight: Any = None,
        reference_weight: Any = None,
        clusters: Any = "auto",
        ax: Axes | None = None,
        cmap: str | None = None,
    ) -> Self:
        """Draw the hits of X, or without it the weight of each unit's training rows.

        With the rows of a ``reference`` group, a unit shows log2 of its share of X over its
        share of those. Units with few rows are drawn towards 0. Its weights are
        ``reference_weight``, or the same column as those of X.
        """
        if reference_weight is None and isinstance(sample_weight, str):
            reference_weight = sample_weight
        hits, others = hits_of(estimator, X, sample_weight), None
        if reference is not None:
            # What counts as few goes by the rows, however much they weigh.
            others = hits_of(estimator, reference, reference_weight)
            others = others * (
                1 if reference_weight is None else np.shape(reference)[0] / others.sum()
            )
            hits = hits * (
                1 if sample_weight is None or X is None else np.shape(X)[0] / hits.sum()
            )
        display = cls(
            hits, reference=others, topology=fitted_map(estimator).grid.topology, cmap=cmap
        )
        if sample_weight is not None and others is None:
            display.label = "weight"
        return display.with_clusters(clusters_to_draw(estimator, clusters)).plot(ax)

    def _set_limits(self) -> str:
        highest = np.nanmax(np.abs(self.values)) or 1
        self.cells_.set_clim(-highest if self.compared else 0, highest)
        return "neither"


class AdaptationDisplay(PanelDisplay):
    """The selectivity s and the offset o of each unit.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.AdaptationDisplay.from_estimator(som)
    """

    def __init__(
        self,
        selectivities: ArrayLike,
        offsets: ArrayLike,
        *,
        topology: str = "rectangular",
        cmap: str = "cividis",
    ) -> None:
        super().__init__(
            [
                ValueDisplay(selectivities, topology, "Selectivity", "s", cmap),
                ValueDisplay(offsets, topology, "Offset", "o", cmap),
            ]
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        ax: Axes | Sequence[Axes] | None = None,
        cmap: str = "cividis",
    ) -> Self:
        """Draw s and o side by side."""
        fitted = fitted_map(estimator)
        s, o = np.reshape(
            [fitted.selectivities, fitted.activity_offsets], (2, *fitted.grid.shape)
        )
        return cls(s, o, topology=fitted.grid.topology, cmap=cmap).plot(ax)


def hits_of(estimator: BaseEstimator, X: ArrayLike | None, sample_weight: Any) -> Array:
    if X is not None:
        return hit_counts(estimator, X, sample_weight=sample_weight)
    fitted = fitted_map(estimator)
    return fitted.hits.reshape(fitted.grid.shape)


def _log_ratios(hits: Array, reference: Array) -> Array:
    """Both groups get the same small share more on each unit: a row of the smaller one."""
    prior = 1 / min(hits.sum(), reference.sum())
    ratios = np.log2((hits / hits.sum() + prior) / (reference / reference.sum() + prior))
    return np.where(hits + reference > 0, ratios, np.nan)
