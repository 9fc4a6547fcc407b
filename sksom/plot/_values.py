"""Displays that colour each unit by a number."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._core.grid import Grid
from sksom._core.types import Array
from sksom._meta.unwrap import feature_names, find_map
from sksom.metrics import hit_counts, u_matrix
from sksom.plot._canvas import Display, PanelDisplay, add_colorbar, draw_cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLANES = 64


class ValueDisplay(Display):
    """``cells_`` holds the units' polygons, and ``colorbar_`` their scale."""

    def __init__(
        self, grid: Grid, values: Array, title: str, label: str, cmap: str
    ) -> None:
        self.grid, self.values = grid, values
        self.title, self.label, self.cmap = title, label, cmap

    def _draw(self, ax: Axes) -> None:
        self.cells_ = draw_cells(
            ax, self.grid, self.title, array=self.values.ravel(), cmap=self.cmap
        )
        self.colorbar_ = add_colorbar(ax, self.cells_, self.label)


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

    def __init__(self, estimator: BaseEstimator, cmap: str = "magma") -> None:
        grid = find_map(estimator)[0]._grid
        super().__init__(
            grid, u_matrix(estimator), "U-matrix", "distance to neighbours", cmap
        )

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, ax: Axes | None = None, cmap: str = "magma"
    ) -> Self:
        """Draw the U-matrix of a fitted map."""
        return cls(estimator, cmap).plot(ax)


class HitsDisplay(ValueDisplay):
    """How many rows fall on each unit.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.HitsDisplay.from_estimator(som)
    """

    def __init__(
        self, estimator: BaseEstimator, X: ArrayLike | None = None, cmap: str = "viridis"
    ) -> None:
        som, _ = find_map(estimator)
        hits = som._cells["weights"] if X is None else hit_counts(estimator, X)
        super().__init__(som._grid, hits.reshape(som.grid_shape_), "Hits", "rows", cmap)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike | None = None,
        *,
        ax: Axes | None = None,
        cmap: str = "viridis",
    ) -> Self:
        """Draw the hits of X, or without it the weight of each unit's training rows."""
        return cls(estimator, X, cmap).plot(ax)

    def _draw(self, ax: Axes) -> None:
        super()._draw(ax)
        self.cells_.set_clim(0, None)


class ComponentPlanesDisplay(PanelDisplay):
    """A map for each feature, coloured by the prototypes' values after preprocessing.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.ComponentPlanesDisplay.from_estimator(som, features=[0, 2])
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        features: Sequence[int | str] | None = None,
        names: Sequence[str] | None = None,
        cmap: str = "viridis",
    ) -> None:
        som, _ = find_map(estimator)
        titles = [
            str(name) for name in (feature_names(estimator) if names is None else names)
        ]
        if len(titles) != som.n_features_in_:
            raise ValueError(
                f"The map has {som.n_features_in_} features, but got {len(titles)} names."
            )
        wanted = (
            range(len(titles))
            if features is None
            else np.atleast_1d(np.array(features, object))
        )
        if not 0 < len(wanted) <= _MOST_PLANES:
            raise ValueError(
                f"A figure holds 1 to {_MOST_PLANES} planes, not {len(wanted)}. Choose "
                "them with features=, or use MosaicDisplay for images."
            )
        columns = [_column(feature, titles) for feature in wanted]
        super().__init__(
            [
                ValueDisplay(som._grid, som.prototypes_[:, at], titles[at], "", cmap)
                for at in columns
            ]
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        features: Sequence[int | str] | None = None,
        feature_names: Sequence[str] | None = None,
        ax: Axes | Sequence[Axes] | None = None,
        cmap: str = "viridis",
    ) -> Self:
        """Draw all features, or up to 64 ``features`` given by name or position.

        Titles are the column names that the map was fitted with, or ``feature_names``.
        """
        return cls(estimator, features, feature_names, cmap).plot(ax)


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

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        ax: Axes | Sequence[Axes] | None = None,
        cmap: str = "cividis",
    ) -> Self:
        """Draw s and o side by side."""
        som, _ = find_map(estimator)
        panels = [
            ValueDisplay(som._grid, som.selectivities_, "Selectivity", "s", cmap),
            ValueDisplay(som._grid, som.activity_offsets_, "Offset", "o", cmap),
        ]
        return cls(panels).plot(ax)


def _column(feature: object, names: list[str]) -> int:
    if isinstance(feature, Integral) and -len(names) <= int(feature) < len(names):
        return int(feature)
    if feature in names:
        return names.index(str(feature))
    raise ValueError(
        f"The map has no feature {feature!r}. Give a position below {len(names)}, or a "
        f"name such as {names[0]!r}."
    )
