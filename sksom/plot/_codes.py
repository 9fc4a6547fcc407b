"""Each prototype as a glyph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._base.types import Array
from sksom._describing.planes import Plane, most_telling, planes_of
from sksom._wrapping.unwrap import fitted_map, table_code
from sksom.plot._borders import MapDisplay, clusters_to_draw
from sksom.plot._canvas import PLAIN_TEXT, add_legend, draw_cells, draw_segments, grid_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RAYS = 20
_CHOSEN_RAYS = 8
_RADIUS = 0.46


class CodesDisplay(MapDisplay):
    """A glyph of each unit's prototype: a star for a few markers, a line for a spectrum.

    A star has a sector for each feature, whose length goes from the least value on the map
    to the greatest. Lines share one scale, in X's own units, and have the mean behind them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> som = ReSTMap((4, 5)).fit(load_iris(as_frame=True).data)
    >>> display = plot.CodesDisplay.from_estimator(som)
    """

    numbers_aside = True

    def __init__(
        self,
        codes: ArrayLike,
        feature_names: Sequence[str],
        *,
        kind: str = "auto",
        topology: str = "rectangular",
    ) -> None:
        """``codes`` has the shape (rows, cols, n_features)."""
        self.grid, self.names = grid_of(codes, topology), list(feature_names)
        self.codes = np.reshape(codes, (self.grid.n_units, len(self.names)))
        if kind not in ("auto", "stars", "lines"):
            raise ValueError(f"kind must be 'auto', 'stars' or 'lines', got {kind!r}.")
        many = len(self.names) > _MOST_RAYS
        if kind == "stars" and many:
            raise ValueError(
                f"A star holds {_MOST_RAYS} features. Choose them with features=."
            )
        self.kind = "lines" if many or kind == "lines" else "stars"

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        features: Sequence[Any] | None = None,
        kind: str = "auto",
        clusters: Any = "auto",
        ax: Axes | None = None,
    ) -> Self:
        """Draw all numeric columns, or the ``features``. "auto" is "stars" for up to 20.

        Of more columns in unlike units, behind a `TableEncoder`, it takes 8 telling ones.
        A category among the ``features`` counts as the shares of its levels.
        """
        planes, grid = planes_of(estimator, None, features), fitted_map(estimator).grid
        if features is None:
            planes = [plane for plane in planes if plane.values.ndim == 1] or planes
            wide = len(planes) > _MOST_RAYS and kind != "lines"
            if wide and table_code(estimator) and not _share_a_scale(planes):
                planes = most_telling(planes, fitted_map(estimator).hits, _CHOSEN_RAYS)
        codes: dict[str, Array] = {}
        for name, values, _, levels, *_ in planes:
            if values.ndim == 1:
                codes[name] = values
            else:
                shares = list(zip(levels, values.T, strict=True))[len(levels) == 2 :]
                codes |= {f"{name}={level}": own for level, own in shares}
        stacked = np.column_stack(list(codes.values())).reshape(*grid.shape, -1)
        display = cls(stacked, list(codes), kind=kind, topology=grid.topology)
        return display.with_clusters(clusters_to_draw(estimator, clusters)).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        side = np.clip(0.7 * max(self.grid.shape), 5, 14) / max(self.grid.shape)
        return side * self.grid.cols + 2.5 * (
            self.kind == "stars"
        ) + 0.5, side * self.grid.rows * self.grid.row_height + 1.2

    def _draw(self, ax: Axes) -> None:
        draw_cells(ax, self.grid, "Prototypes", facecolors="white", edgecolors="0.8")
        self.glyphs_ = (self._draw_stars if self.kind == "stars" else self._draw_lines)(ax)

    def _draw_stars(self, ax: Axes) -> Any:
        from matplotlib.collections import PolyCollection

        (n_units, count), spans = self.codes.shape, np.ptp(self.codes, axis=0)
        lengths = (self.codes - self.codes.min(axis=0)) / np.where(spans > 0, spans, 1)
        # Clockwise from the top, as the legend lists them. The y axis points down.
        angles = (
            2
            * np.pi
            * (np.arange(count)[:, None] + np.linspace(0, 1, max(48 // count, 3)))
            / count
        )
        arcs = np.pad(
            np.dstack([np.sin(angles), -np.cos(angles)]), [(0, 0), (1, 0), (0, 0)]
        )
        radii = _RADIUS * (0.1 + 0.9 * lengths)[..., None, None]
        sectors = self.grid.coordinates()[:, None, None] + radii * arcs
        colors = np.tile(add_legend(ax, self.names, "clockwise from the top"), (n_units, 1))
        polygons = list(sectors.reshape(n_units * count, -1, 2))
        return ax.add_collection(PolyCollection(polygons, facecolors=colors, linewidths=0))

    def _draw_lines(self, ax: Axes) -> Any:
        low, high = self.codes.min(), self.codes.max()
        across = np.linspace(-0.44, 0.44, len(self.names))
        height = 0.6 if self.grid.hexagonal else 0.84

        def lines(codes: Array) -> Array:
            down = height * (0.5 - (codes - low) / ((high - low) or 1))
            return self.grid.coordinates()[:, None] + np.dstack(
                np.broadcast_arrays(across, down)
            )

        draw_segments(
            ax, lines(self.codes.mean(axis=0, keepdims=True)), colors="0.75", linewidths=0.7
        )
        ax.set_xlabel(
            f"across: {self.names[0]} to {self.names[-1]};  "
            f"up: {low:.3g} to {high:.3g};  grey: mean",
            size="small",
            **PLAIN_TEXT,
        )
        return draw_segments(ax, lines(self.codes), colors="C0", linewidths=1)


def _share_a_scale(planes: list[Plane]) -> bool:
    """Tell whether most columns would be seen to move on an axis that holds them all."""
    values = np.column_stack([plane.values for plane in planes])
    return bool(np.median(np.ptp(values, axis=0)) >= 0.01 * np.ptp(values))
