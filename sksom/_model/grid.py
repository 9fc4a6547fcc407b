"""Where the units lie, and the Gaussian neighbourhood between them."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sksom._base.types import Array

# Weights below this are dropped: they change nothing, and denormals are slow.
_FAINTEST_WEIGHT = 1e-10


class Neighborhood(NamedTuple):
    """A symmetric Gaussian with peak 1, as the product of one factor per grid axis.

    The unit ``row_offsets[a]`` rows and ``col_offsets[b]`` columns away has the weight
    ``row_weights[a] * col_weights[stagger, b]``. ``stagger`` is 1 when its row is in
    line with ours, 0 when that row lies half a step to the left, 2 when to the right.
    """

    rows: int
    cols: int
    hexagonal: bool
    periodic: bool
    row_offsets: Array
    row_weights: Array
    col_offsets: Array
    col_weights: Array


@dataclass(frozen=True)
class Grid:
    """A lattice with unit = row * cols + col. Odd hexagonal rows lie to the right."""

    rows: int
    cols: int
    hexagonal: bool = False
    periodic: bool = False

    def __post_init__(self) -> None:
        if self.hexagonal and self.periodic and self.rows % 2:
            raise ValueError(
                "A periodic hexagonal grid needs an even number of rows for its first "
                f"and last rows to interlock, but grid_shape has {self.rows}."
            )

    @classmethod
    def named(cls, shape: tuple[int, int], topology: str, boundary: str = "zpc") -> "Grid":
        """Make a grid from the estimators' words for its topology and boundary."""
        return cls(*shape, topology == "hexagonal", boundary == "periodic")

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def topology(self) -> str:
        return "hexagonal" if self.hexagonal else "rectangular"

    @property
    def n_units(self) -> int:
        return self.rows * self.cols

    @property
    def row_height(self) -> float:
        return math.sqrt(3) / 2 if self.hexagonal else 1.0

    def coordinates(self) -> Array:
        """Return each unit's (x, y); units that share a side are 1 apart."""
        row, col = np.divmod(np.arange(self.n_units), self.cols)
        return np.column_stack(
            [col + 0.5 * self.hexagonal * (row % 2), row * self.row_height]
        )

    def distance(self, first: Array, second: Array) -> Array:
        """Return the distance on the grid between pairs of units."""
        coordinates = self.coordinates()
        offset = coordinates[first] - coordinates[second]
        return np.hypot(
            self._shortest(offset[..., 0], self.cols),
            self._shortest(offset[..., 1], self.rows * self.row_height),
        )

    def touching(self, first: Array, second: Array) -> Array:
        """Tell which pairs share a side or a corner: 8 per square, 6 per hexagon."""
        return self.distance(first, second) < 1.5

    def sides(self) -> tuple[Array, Array]:
        """Return each pair of units that share a side, once."""
        row, col = np.divmod(np.arange(self.n_units), self.cols)
        to_rows, to_cols = [row, row + 1], [col + 1, col]
        if self.hexagonal:
            to_rows.append(row + 1)
            to_cols.append(col + 2 * (row % 2) - 1)
        to_row, to_col = np.array(to_rows), np.array(to_cols)
        if self.periodic:
            to_row, to_col = to_row % self.rows, to_col % self.cols
        first, second = np.arange(self.n_units), to_row * self.cols + to_col
        real = (
            (to_row < self.rows) & (to_col >= 0) & (to_col < self.cols) & (first != second)
        )
        # On a torus two units wide, the same pair meets on both sides.
        pairs = np.minimum(first, second) * self.n_units + np.maximum(first, second)
        return np.divmod(np.unique(pairs[real]), self.n_units)

    def neighbor_table(self) -> Array:
        """Return the units that share a side with each, padded with the unit itself."""
        first, second = self.sides()
        units, others = np.r_[first, second], np.r_[second, first]
        order = units.argsort(kind="stable")
        units, others = units[order], others[order]
        table = np.repeat(np.arange(self.n_units)[:, None], 6 if self.hexagonal else 4, 1)
        table[units, np.arange(len(units)) - units.searchsorted(units)] = others
        return table

    @lru_cache(maxsize=8)  # noqa: B019  (a stream asks for the same one with every row)
    def neighborhood(self, radius: float) -> Neighborhood:
        """Return the Gaussian whose standard deviation is ``radius`` grid steps."""
        radius = max(radius, 1e-3)  # already a single spike, and safe to divide by
        reach = radius * math.sqrt(-2 * math.log(_FAINTEST_WEIGHT))
        row_offsets = self._offsets(self.rows, reach / self.row_height)
        col_offsets = self._offsets(self.cols, reach + 0.5 * self.hexagonal)
        staggered = col_offsets + np.array([[-0.5], [0.0], [0.5]])

        def gaussian(offset: Array) -> Array:
            exponent = -0.5 * (np.minimum(np.abs(offset), 2 * reach) / radius) ** 2
            return np.where(np.abs(offset) <= reach, np.exp(exponent), 0.0)

        return Neighborhood(
            self.rows,
            self.cols,
            self.hexagonal,
            self.periodic,
            row_offsets,
            gaussian(row_offsets * self.row_height),
            col_offsets,
            gaussian(self._shortest(staggered, self.cols)),
        )

    def coarsened(self, factor: int) -> "Grid":
        """Return a grid whose steps are about ``factor`` times as long."""
        if factor == 1:
            return self
        # An even number of rows suits every topology and boundary.
        return replace(
            self, rows=2 * round(self.rows / factor / 2), cols=round(self.cols / factor)
        )

    def interpolation(self, source: "Grid") -> list[Array]:
        """Return for each axis the matrix that takes values from another grid to this."""
        matrices = []
        for length, known in zip(self.shape, source.shape, strict=True):
            distances = np.abs(
                (np.arange(length)[:, None] + 0.5) * known / length - 0.5 - np.arange(known)
            )
            weights = (1 - self._shortest(distances, known)).clip(0)
            matrices.append(weights / weights.sum(axis=1, keepdims=True))
        return matrices

    def _offsets(self, length: int, reach: float) -> Array:
        # On a ring every unit must be reached once only, by the shorter way.
        back = length // 2 if self.periodic else length - 1
        forward = (length - 1) // 2 if self.periodic else length - 1
        return np.arange(-int(min(back, reach)), int(min(forward, reach)) + 1)

    def _shortest(self, offset: Array, period: float) -> Array:
        offset = np.abs(offset)
        return np.minimum(offset, period - offset) if self.periodic else offset
