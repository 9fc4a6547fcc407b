"""The base of the displays that draw the grid, with clusters' borders and numbers on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator

from sksom._base.estimator import is_auto
from sksom._base.types import Array
from sksom._describing.columns import unit_clusters
from sksom._model.grid import Grid
from sksom.plot._canvas import PLAIN_TEXT, Display, draw_segments, encode_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MapDisplay(Display):
    """With clusters, ``borders_`` has the lines between them and ``numbers_`` the texts."""

    grid: Grid
    numbers_aside = False  # in a cell's corner, if its middle has a glyph
    clusters: tuple[Array, Array] | None = None

    def with_clusters(self, unit_labels: Any) -> Self:
        """Let `plot` outline and number groups of units, given a label for each unit."""
        if unit_labels is not None and np.size(unit_labels) != self.grid.n_units:
            raise ValueError(
                f"Clusters need a label for each of {self.grid.n_units} units."
            )
        labels = None if unit_labels is None else np.ravel(unit_labels)
        self.clusters = None if labels is None else encode_labels(labels, len(labels))
        return self

    def plot(self, ax: Axes | None = None) -> Self:
        super().plot(ax)
        if self.clusters:
            self.borders_ = _draw_borders(self.ax_, self.grid, self.clusters[1])
            self.numbers_ = _draw_numbers(self.ax_, self.grid, *self.clusters)
            for text in self.numbers_ if self.numbers_aside else []:
                text.set_position(np.add(text.get_position(), [-0.3, -0.3]))
        return self


def clusters_to_draw(estimator: BaseEstimator, clusters: Any) -> Any:
    """Return the units' labels that a ``clusters`` argument stands for, or None."""
    if is_auto(clusters):
        return unit_clusters(estimator)
    if not isinstance(clusters, BaseEstimator):
        return clusters
    if (labels := unit_clusters(clusters)) is None:
        raise ValueError("clusters must be a fitted SOMClusterer, or each unit's label.")
    return labels


def _inner_sides(grid: Grid) -> Array:
    """Return the pairs of units that share a side in the picture, which does not wrap."""
    return np.array(Grid(grid.rows, grid.cols, grid.hexagonal).sides())


def inner_borders(grid: Grid) -> tuple[Array, Array]:
    """Return the pairs of units that share a side in the picture, and that side's ends."""
    pairs = _inner_sides(grid)
    first, second = grid.coordinates()[pairs]
    half_side = 0.5 / np.sqrt(3) if grid.hexagonal else 0.5
    middle = (first + second) / 2
    along = (second - first)[:, ::-1] * [half_side, -half_side]
    return pairs, np.stack([middle - along, middle + along], axis=1)


def middle_units(grid: Grid, codes: Array) -> Array:
    """Return for each group the unit in the middle of its largest patch."""
    pairs, places, middles = _inner_sides(grid), grid.coordinates(), []
    first, second = pairs[:, np.ptp(codes[pairs], axis=0) == 0]
    links = sparse.csr_array((np.ones(len(first)), (first, second)), (len(codes),) * 2)
    patches = connected_components(links, directed=False)[1]
    for code in range(codes.max() + 1):
        own = np.flatnonzero(patches == np.bincount(patches[codes == code]).argmax())
        middles.append(own[np.sum((places[own] - places[own].mean(0)) ** 2, 1).argmin()])
    return np.array(middles)


def _draw_borders(ax: Axes, grid: Grid, codes: Array) -> Any:
    from matplotlib.patheffects import withStroke

    pairs, segments = inner_borders(grid)
    # A white rim shows the line on dark cells too.
    rim = [withStroke(linewidth=2.6, foreground="white", capstyle="butt")]
    style = {"colors": "black", "linewidths": 1.2, "capstyle": "round", "path_effects": rim}
    return draw_segments(ax, segments[np.ptp(codes[pairs], axis=0) > 0], **style)


def _draw_numbers(ax: Axes, grid: Grid, names: Array, codes: Array) -> list[Any]:
    box = {"boxstyle": "round,pad=0.18", "facecolor": "white", "linewidth": 0, "alpha": 0.9}
    style: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "weight": "bold",
        "size": "small",
    }
    places = grid.coordinates()[middle_units(grid, codes)]
    return [
        ax.text(x, y, str(name), bbox=box, **style | PLAIN_TEXT)
        for (x, y), name in zip(places, names, strict=True)
    ]
