"""The base of all displays, and the drawing that they share."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from numbers import Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from sksom._base.types import Array
from sksom._model.grid import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PolyCollection

# Users' text is drawn as it is, also with a $ in it.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_CATEGORIES = 100


class Display:
    """Draws on one set of axes."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        self.ax_ = (
            ax or pyplot().subplots(figsize=self._figure_size(), layout="constrained")[1]
        )
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        return self

    def _figure_size(self) -> tuple[float, float] | None:
        return None

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError


class PanelDisplay:
    """Draws several displays side by side. ``ax_`` is an array of their axes."""

    def __init__(self, panels: Sequence[Display]) -> None:
        self.panels = panels

    def plot(self, ax: Axes | Sequence[Axes] | None = None) -> Self:
        """Draw on one of ``ax`` for each panel, in place of one, or on a new figure."""
        count = len(self.panels)
        cols = count if count <= 3 else math.ceil(math.sqrt(count))
        rows = math.ceil(count / cols)
        if ax is None:
            width = 4.8 if cols <= 3 else 4.0
            size = (width * cols, 0.72 * width * rows)
            ax = pyplot().subplots(figsize=size, layout="constrained")[1]
        axes = np.ravel(np.array(ax, dtype=object))
        if len(axes) == 1 and count > 1 and axes[0].get_subplotspec():
            figure, cells = (
                axes[0].figure,
                axes[0].get_subplotspec().subgridspec(rows, cols),
            )
            axes[0].remove()
            # In a shared grid, one panel's legend would push the scale of another away.
            own_cells = [cells[at].subgridspec(1, 1)[0] for at in range(count)]
            axes = np.array([figure.add_subplot(cell) for cell in own_cells])
        if len(axes) < count:
            raise ValueError(f"There are {count} panels, but ax holds {len(axes)} axes.")
        self.ax_, self.figure_ = axes[:count], axes[0].figure
        for panel, panel_ax in zip(self.panels, self.ax_, strict=True):
            panel.plot(panel_ax)
        return self


def pyplot() -> ModuleType:
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError("sksom.plot needs matplotlib: pip install matplotlib") from error
    return matplotlib.pyplot


def grid_of(values: ArrayLike, topology: str, boundary: str = "zpc") -> Grid:
    """Return the grid that the first two axes of an array stand for."""
    if np.ndim(values) < 2:
        raise ValueError(
            "A display takes an array whose first two axes are the grid's rows and "
            "columns. To draw a fitted map, call from_estimator."
        )
    if topology not in ("rectangular", "hexagonal"):
        raise ValueError(
            f"topology must be 'rectangular' or 'hexagonal', got {topology!r}."
        )
    rows, cols = np.shape(values)[:2]
    return Grid.named((rows, cols), topology, boundary)


def cell_corners(grid: Grid) -> Array:
    """Return the corners of every unit's square or hexagon, which tile the plane."""
    count = 6 if grid.hexagonal else 4
    angles = (np.arange(count) + 0.5) * 2 * np.pi / count
    corners = np.c_[np.cos(angles), np.sin(angles)] / (2 * np.cos(np.pi / count))
    return grid.coordinates()[:, None] + corners


def draw_cells(
    ax: Axes, grid: Grid, title: str, areas: Array | None = None, **style: Any
) -> PolyCollection:
    """Draw the units, with the first row at the top as in an image.

    ``areas`` shrinks cells to those shares of their size, on a grey ground.
    """
    from matplotlib.collections import PolyCollection

    corners = cell_corners(grid)
    # Edges in the cells' own colour close the seams that antialiasing leaves.
    style.setdefault("edgecolors", "face")
    drawn = corners
    if areas is not None:
        centers = grid.coordinates()[:, None]
        drawn = centers + np.sqrt(areas)[:, None, None] * (corners - centers)
    cells = PolyCollection(list(drawn), linewidths=0.3, **style)
    ax.add_collection(cells)
    if areas is not None:
        ax.add_collection(
            PolyCollection(list(corners), color="0.92", linewidths=0.3, zorder=0)
        )
    (left, top), (right, bottom) = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    label_grid(ax, grid, title)
    return cells


def label_grid(ax: Axes, grid: Grid, title: str) -> None:
    """Mark row and column numbers, so that a unit can be read off the picture."""
    from matplotlib.ticker import MaxNLocator

    def ticks(length: int) -> Array:
        values = np.array(MaxNLocator(5, integer=True).tick_values(0, length), int)
        return np.unique(values[(values >= 0) & (values < length)])

    ax.set_xticks(ticks(grid.cols))
    ax.set_yticks(ticks(grid.rows) * grid.row_height, ticks(grid.rows).astype(str))
    ax.tick_params(length=0, labelsize="small")
    ax.set_frame_on(False)
    ax.set_title(wrapped(title, 26), **PLAIN_TEXT)


def add_colorbar(ax: Axes, mappable: Any, label: str = "", **options: Any) -> Any:
    # A wide map does not fill the height of its axes, and neither should its scale.
    shrink = np.clip(1.1 * ax.get_data_ratio(), 0.4, 1)
    bar = ax.figure.colorbar(mappable, ax=ax, shrink=shrink, **options)
    bar.set_label(wrapped(label, 28), **PLAIN_TEXT)
    return bar


def robust_limits(values: Array, weights: Array | None = None) -> tuple[float, float]:
    """Return the ends of a scale that a few extreme units do not flatten.

    Units with a low weight, from 0 to 1, do not count for the scale at all.
    """
    known = values[np.isfinite(values)]
    if not len(known):
        return 0.0, 1.0
    trusted = known if weights is None else known[weights[np.isfinite(values)] >= 0.5]
    trusted = np.sort(trusted if len(trusted) > 1 else known)
    few = -(-len(trusted) // 50) * (len(trusted) > 5)
    low, high = trusted[few], trusted[-1 - few]
    margin = (high - low) / 2 or np.inf
    inside = trusted[(trusted >= low - margin) & (trusted <= high + margin)]
    return float(inside[0]), float(inside[-1])


def set_robust_limits(mappable: Any, values: Array, weights: Array | None = None) -> str:
    """Set such a scale, and tell at which end units lie beyond it."""
    low, high = robust_limits(values, weights)
    mappable.set_clim(low, high)
    known = values[np.isfinite(values)]
    return ["neither", "min", "max", "both"][np.any(known < low) + 2 * np.any(known > high)]


def wrapped(text: Any, width: int) -> str:
    """Break a long name into up to three lines. A longer one loses its middle."""
    text = str(text)
    if len(text) <= width:
        return text
    lines = textwrap.wrap(text, width)
    if len(lines) > 3:
        lines[2:] = ["…" + text[1 - width :]]
    return "\n".join(lines)


def draw_segments(ax: Axes, segments: Array, **style: Any) -> Any:
    from matplotlib.collections import LineCollection

    return ax.add_collection(LineCollection(list(segments), **style))


def name_of(y: Any, default: str) -> str:
    """Return a series' name, for a legend."""
    name = getattr(y, "name", None)
    return default if name in (None, "") else str(name)


def encode_labels(y: ArrayLike, n_rows: int) -> tuple[Array, Array]:
    """Return the distinct labels, and the position of each row's label among them."""
    labels = column_or_1d(y)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)} labels.")
    if labels.dtype == object:
        # Text mixed with missing values or numbers cannot be sorted as it is.
        numbers = all(isinstance(label, Real) for label in labels)
        labels = np.array(labels.tolist()) if numbers else labels.astype(str)
    names, codes = np.unique(labels, return_inverse=True)
    if len(names) > _MOST_CATEGORIES:
        raise ValueError(
            f"y has {len(names)} distinct values, and at most {_MOST_CATEGORIES} can be "
            "told apart by colour. Group them first."
        )
    return names, codes


def add_legend(
    ax: Axes, names: Sequence[Any] | Array, title: str, *, pale: bool = False
) -> Array:
    """Give each category a colour and a line in the legend, and return the colours.

    Clusters are ``pale``, so that nobody takes their colours for those of classes.
    """
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    count = len(names)
    if count <= (12 if pale else 20):
        name = "Set3" if pale else "tab10" if count <= 10 else "tab20"
        colors = colormaps[name](np.arange(count))
    else:  # steps of the golden ratio keep neighbours in the list apart
        colors = colormaps["turbo"](np.arange(count) * 0.618 % 1)
        colors = 1 - (1 - colors) * (0.55 if pale else 1)
    legend = ax.legend(
        [Patch(facecolor=color) for color in colors],
        ["."] * count,
        title=wrapped(title, 24),
        title_fontsize="small",
        alignment="left",
        handlelength=1,
        loc="center left",
        bbox_to_anchor=(1.01, 0.5),
        ncols=math.ceil(count / 14),
        fontsize="small",
        frameon=False,
    )
    # Set afterwards, since some versions skip labels that start with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=wrapped(name, 20), **PLAIN_TEXT)
    legend.get_title().set(**PLAIN_TEXT)
    return colors
