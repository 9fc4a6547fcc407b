"""Displays that colour each unit by a number."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._core.types import Array
from sksom._meta.unwrap import feature_names, fitted_map
from sksom.metrics import hit_counts, u_matrix
from sksom.plot._canvas import Display, PanelDisplay, add_colorbar, draw_cells, grid_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLANES = 64


class ValueDisplay(Display):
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

    def __init__(
        self, u_matrix: ArrayLike, *, topology: str = "rectangular", cmap: str = "magma"
    ) -> None:
        super().__init__(u_matrix, topology, "U-matrix", "distance to neighbours", cmap)

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, ax: Axes | None = None, cmap: str = "magma"
    ) -> Self:
        """Draw the U-matrix of a fitted map."""
        topology = fitted_map(estimator).grid.topology
        return cls(u_matrix(estimator), topology=topology, cmap=cmap).plot(ax)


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
        self, hits: ArrayLike, *, topology: str = "rectangular", cmap: str = "viridis"
    ) -> None:
        super().__init__(hits, topology, "Hits", "rows", cmap)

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
        topology = fitted_map(estimator).grid.topology
        return cls(hits_of(estimator, X), topology=topology, cmap=cmap).plot(ax)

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
        planes: ArrayLike,
        feature_names: Sequence[str],
        *,
        topology: str = "rectangular",
        cmap: str = "viridis",
    ) -> None:
        """``planes`` has the shape (rows, cols, n_features)."""
        grid_of(planes, topology)
        named = zip(np.moveaxis(np.asarray(planes), 2, 0), feature_names, strict=True)
        super().__init__(
            [ValueDisplay(plane, topology, str(name), "", cmap) for plane, name in named]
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
        planes, names = planes_of(estimator, features, feature_names)
        topology = fitted_map(estimator).grid.topology
        return cls(planes, names, topology=topology, cmap=cmap).plot(ax)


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


def hits_of(estimator: BaseEstimator, X: ArrayLike | None) -> Array:
    if X is not None:
        return hit_counts(estimator, X)
    fitted = fitted_map(estimator)
    return fitted.hits.reshape(fitted.grid.shape)


def planes_of(
    estimator: BaseEstimator,
    features: Sequence[int | str] | None,
    names: Sequence[str] | None = None,
) -> tuple[Array, list[str]]:
    """Return some columns of the prototypes in the grid's shape, and their names."""
    fitted = fitted_map(estimator)
    titles = [str(name) for name in (feature_names(estimator) if names is None else names)]
    if len(titles) != fitted.n_features:
        raise ValueError(
            f"The map has {fitted.n_features} features, but got {len(titles)} names."
        )
    wanted = range(len(titles)) if features is None else np.array(features, object, ndmin=1)
    if not 0 < len(wanted) <= _MOST_PLANES:
        raise ValueError(
            f"A figure holds 1 to {_MOST_PLANES} planes, not {len(wanted)}. Choose "
            "them with features=, or use MosaicDisplay for images."
        )
    columns = [_column(feature, titles) for feature in wanted]
    planes = fitted.prototypes[:, columns].reshape(*fitted.grid.shape, -1)
    return planes, [titles[at] for at in columns]


def _column(feature: object, names: list[str]) -> int:
    if isinstance(feature, Integral) and -len(names) <= int(feature) < len(names):
        return int(feature)
    if feature in names:
        return names.index(str(feature))
    raise ValueError(
        f"The map has no feature {feature!r}. Give a position below {len(names)}, or a "
        f"name such as {names[0]!r}."
    )
