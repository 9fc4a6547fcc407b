"""Displays of a table's columns on the grid."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._base.types import Array
from sksom._describing.columns import by_unit, read_property
from sksom._describing.planes import Plane, plane_of_rows, planes_of, trust_in
from sksom._wrapping.unwrap import fitted_map
from sksom.plot._borders import MapDisplay, clusters_to_draw
from sksom.plot._canvas import (
    PanelDisplay,
    add_colorbar,
    add_legend,
    draw_cells,
    grid_of,
    set_robust_limits,
    wrapped,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sksom._model.grid import Grid

_MOST_PLANES = 64
_DAY = 86_400


class PropertyDisplay(MapDisplay):
    """Any number or category of the rows, on the map.

    A unit shows its rows' mean, the share of one of two levels, or the commonest of more
    levels. A unit with few rows is drawn smaller, and cannot stretch the colour scale.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sksom import ReSTMap, plot
    >>> patients = load_diabetes(as_frame=True).frame
    >>> som = ReSTMap((4, 5)).fit(patients.drop(columns="target"))
    >>> display = plot.PropertyDisplay.from_estimator(som, patients, "target")
    """

    def __init__(
        self,
        values: ArrayLike,
        *,
        counts: ArrayLike | None = None,
        name: str = "",
        kind: str = "number",
        levels: Sequence[Any] = (),
        topology: str = "rectangular",
        cmap: str = "viridis",
    ) -> None:
        """``values`` has the grid's shape, or a third axis with the shares of ``levels``.

        Its ``kind`` may be "date" or "duration", in seconds, or "ordered" by ``levels``.
        """
        self.grid, self.values = grid_of(values, topology), np.asarray(values, float)
        self.counts = None if counts is None else np.ravel(counts)
        self.name, self.kind, self.levels, self.cmap = name, kind, list(levels), cmap

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Any,
        values: Any,
        *,
        sample_weight: Any = None,
        clusters: Any = "auto",
        ax: Axes | None = None,
        cmap: str = "viridis",
    ) -> Self:
        """Draw ``values``: the label of a column of X, or one value for each row."""
        grid, units = fitted_map(estimator).grid, by_unit(estimator, X, sample_weight)
        column = read_property(estimator, X, values, len(units.codes))
        display = cls.of_plane(plane_of_rows(column.by(units)), grid, cmap)
        return display.with_clusters(clusters_to_draw(estimator, clusters)).plot(ax)

    @classmethod
    def of_plane(cls, plane: Plane, grid: Grid, cmap: str = "viridis") -> Self:
        """:meta private:"""
        return cls(
            plane.values.reshape(*grid.shape, *plane.values.shape[1:]),
            counts=plane.counts,
            name=plane.name,
            kind=plane.kind,
            levels=plane.levels,
            topology=grid.topology,
            cmap=cmap,
        )

    def _draw(self, ax: Axes) -> None:
        values = self.values.reshape(self.grid.n_units, -1)
        options: dict[str, Any] = {"title": self.name, "areas": trust_in(self.counts)}
        if values.shape[1] > 2 or (self.values.ndim == 3 and values.shape[1] == 1):
            self._draw_levels(ax, values, options)
            return
        shown = np.ma.masked_invalid(values[:, -1])
        self.cells_ = draw_cells(ax, self.grid, array=shown, cmap=self.cmap, **options)
        extend = set_robust_limits(self.cells_, values[:, -1], options["areas"])
        label = "" if self.counts is None else "mean"
        label = f"share of {self.levels[1]}" if values.shape[1] == 2 else label
        self.colorbar_ = add_colorbar(ax, self.cells_, label, extend=extend)
        self._label_scale(shares=values.shape[1] == 2)

    def _draw_levels(self, ax: Axes, shares: Array, options: dict[str, Any]) -> None:
        shares = np.nan_to_num(shares)
        codes, largest = shares.argmax(axis=1), shares.max(axis=1, keepdims=True)
        shown = np.unique(codes[largest[:, 0] > 0])
        colors = np.ones((shares.shape[1], 4))
        names = [self.levels[at] for at in shown]
        colors[shown] = add_legend(ax, names, "commonest\n(pale: mixed)")
        faces = 1 - (1 - colors[codes]) * (0.25 + 0.75 * largest)
        self.cells_ = draw_cells(ax, self.grid, facecolors=faces, **options)

    def _label_scale(self, shares: bool) -> None:
        from matplotlib import ticker

        bar, (low, high) = self.colorbar_, self.cells_.get_clim()
        if shares:
            bar.formatter = ticker.PercentFormatter(1, decimals=int(high - low < 0.05))
        elif self.kind == "ordered":
            self.cells_.set_clim(0, len(self.levels) - 1)
            bar.set_ticks(
                range(len(self.levels)),
                labels=[wrapped(v, 14) for v in self.levels],
                parse_math=False,
            )
        elif self.kind == "date":
            unit = "D" if high - low > 4 * _DAY else "m"
            bar.formatter = ticker.FuncFormatter(
                lambda value, _: str(np.datetime64(round(value), "s").astype(f"M8[{unit}]"))
            )
        elif self.kind == "duration":
            bar.formatter = ticker.FuncFormatter(
                lambda value, _: str(timedelta(seconds=round(value)))
            )
        elif 10_000 <= max(-low, high) < 1e12 and high - low > 10:
            bar.formatter = ticker.StrMethodFormatter("{x:,.0f}")


class ComponentPlanesDisplay(PanelDisplay):
    """A map for each column, coloured by the prototypes' values in X's own units.

    A category is one plane. Where the preprocessing cannot be inverted, the planes show
    the units' means of X, or without X the features as the map receives them.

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
        planes: ArrayLike | Sequence[PropertyDisplay],
        feature_names: Sequence[str] = (),
        *,
        topology: str = "rectangular",
        cmap: str = "viridis",
    ) -> None:
        """``planes`` has the shape (rows, cols, n_features), or lists their displays."""
        if isinstance(planes, list) and isinstance(planes[0], PropertyDisplay):
            super().__init__(planes)
            return
        values = np.asarray(planes)
        grid_of(values, topology)
        named = zip(np.moveaxis(values, 2, 0), feature_names, strict=True)
        super().__init__(
            [
                PropertyDisplay(v, name=str(n), topology=topology, cmap=cmap)
                for v, n in named
            ]
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Any = None,
        *,
        features: Sequence[Any] | None = None,
        feature_names: Sequence[str] | None = None,
        sample_weight: Any = None,
        clusters: Any = "auto",
        ax: Axes | Sequence[Axes] | None = None,
        cmap: str = "viridis",
    ) -> Self:
        """Draw all columns, or up to 64 ``features`` given by name or position.

        With X, these may be columns that the map was not trained on. Titles are the
        columns' names, or ``feature_names``.
        """
        planes = planes_of(estimator, X, features, feature_names, sample_weight)
        if not 0 < len(planes) <= _MOST_PLANES:
            raise ValueError(
                f"A figure holds 1 to {_MOST_PLANES} planes, not {len(planes)}. Choose "
                "them with features=, or use CodesDisplay or MosaicDisplay."
            )
        grid, labels = fitted_map(estimator).grid, clusters_to_draw(estimator, clusters)
        panels = [
            PropertyDisplay.of_plane(p, grid, cmap).with_clusters(labels) for p in planes
        ]
        return cls(panels).plot(ax)
