"""The neighbourhood for NumPy and torch, as one small matrix for each grid axis."""

from functools import partial

import numpy as np

from sksom._base.arrays import Arrays, Values
from sksom._base.types import Array
from sksom._model.grid import Neighborhood

_FAINTEST_LISTED = 1e-4  # weight along one axis


def extent_of(neighborhood: Neighborhood) -> tuple[int, int]:
    """Return how many rows and columns of a neighbourhood are worth listing."""
    rows = np.sum(neighborhood.row_weights > _FAINTEST_LISTED)
    weights = neighborhood.col_weights[slice(None) if neighborhood.hexagonal else [1]]
    cols = np.sum(weights.max(axis=0) > _FAINTEST_LISTED)
    return min(int(rows), neighborhood.rows), min(int(cols), neighborhood.cols)


def bands(neighborhood: Neighborhood, dtype: np.dtype) -> list[Array]:
    """Return the matrices that a `Smoother` takes."""

    def banded(length: int, offsets: Array, weights: Array) -> Array:
        by_offset = np.zeros(length if neighborhood.periodic else 2 * length, dtype)
        by_offset[offsets] = weights
        return by_offset[np.arange(length) - np.arange(length)[:, None]]

    rows = partial(banded, neighborhood.rows, neighborhood.row_offsets)
    cols = partial(banded, neighborhood.cols, neighborhood.col_offsets)
    staggered = neighborhood.hexagonal & (neighborhood.row_offsets % 2 == 1)
    found = [rows(neighborhood.row_weights * ~staggered), cols(neighborhood.col_weights[1])]
    # On a hexagonal grid, every other row lies half a step aside: to the right of an even
    # row, and to the left of an odd one.
    if staggered.any():
        sides = np.stack([cols(weights) for weights in neighborhood.col_weights[::-2]])
        found += [rows(neighborhood.row_weights * staggered), sides]
    ones = np.ones((neighborhood.rows * neighborhood.cols, 1), dtype)
    return [1 / Smoother(ones, *found).convolve(ones), *found]


class Smoother:
    """Applies a Gaussian to values that have a row for each unit."""

    def __init__(
        self, corrections: Values, rows: Values, cols: Values, *staggered: Values
    ) -> None:
        self._rows, self._cols, self._staggered = rows, cols, staggered
        self._shape = len(rows), len(cols)
        # The factors that make each unit's Gaussian sum to 1 (ZPC, eq. 26).
        self.corrections = corrections

    @classmethod
    def of(cls, neighborhood: Neighborhood, xp: Arrays) -> "Smoother":
        return cls(*xp.send(bands(neighborhood, xp.dtype))[0])

    def convolve(self, values: Values) -> Values:
        """Apply the Gaussian with peak 1."""
        lines = values.reshape(self._shape[0], -1)
        out = self._cols @ (self._rows @ lines).reshape(*self._shape, -1)
        if self._staggered:
            rows, sides = self._staggered
            gathered = (rows @ lines).reshape(*self._shape, -1)
            for parity in range(2):
                out[parity::2] += sides[parity] @ gathered[parity::2]
        return out.reshape(values.shape)

    def convolve_rows(self, values: Values) -> Values:
        """Do the same to values that have a column for each unit."""
        grids = values.reshape(-1, *self._shape)
        out = _times(self._rows @ grids, self._cols)
        if self._staggered:
            rows, sides = self._staggered
            for parity in range(2):
                out[:, parity::2] += _times(rows[parity::2] @ grids, sides[parity])
        return out.reshape(values.shape)

    def average(self, values: Values) -> Values:
        """Return each unit's mean over its neighbourhood."""
        return self.corrections * self.convolve(values)

    def spread(self, sums: Values) -> Values:
        """Share out what each unit has over its neighbourhood."""
        return self.convolve(self.corrections * sums)

    def around(self, units: Values) -> Values:
        """Return the neighbourhoods of some units, each as a row of sum 1."""
        row, col = units // self._shape[1], units % self._shape[1]
        scale = self.corrections[units]
        out = (scale * self._rows[row])[:, :, None] * self._cols[col][:, None]
        if self._staggered:
            rows, sides = self._staggered
            out += (scale * rows[row])[:, :, None] * sides[row % 2, col][:, None]
        return out.reshape(len(units), -1)

    def listed_around(
        self, units: Values, extent: tuple[int, int], xp: Arrays
    ) -> tuple[Values, Values]:
        """Return the same as lists of the nearest units, and their weights."""
        row, col = units // self._shape[1], units % self._shape[1]
        all_rows = self._rows + self._staggered[0] if self._staggered else self._rows
        to_rows = xp.smallest(-all_rows, extent[0])[row]
        to_cols = xp.smallest(-self._cols, extent[1])[col]
        down = row[:, None, None], to_rows[:, :, None]
        across = col[:, None, None], to_cols[:, None]
        weights = self._rows[down] * self._cols[across]
        if self._staggered:
            rows, sides = self._staggered
            weights += rows[down] * sides[(down[0] % 2, *across)]
        listed = (down[1] * self._shape[1] + across[1]).reshape(len(units), -1)
        return listed, self.corrections[units] * weights.reshape(len(units), -1)


def _times(grids: Values, cols: Values) -> Values:
    """Smooth along the last axis, in one product and not one for each grid."""
    return (grids.reshape(-1, len(cols)) @ cols.T).reshape(grids.shape)
