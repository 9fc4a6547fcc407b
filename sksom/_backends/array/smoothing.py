"""The neighbourhood for NumPy and torch, as one small matrix for each grid axis."""

import numpy as np
from scipy.linalg import toeplitz

from sksom._backends.array.namespace import Arrays, Values
from sksom._core.grid import Neighborhood
from sksom._core.types import Array


class Smoother:
    """Applies a Gaussian to values that have a row for each unit."""

    def __init__(self, neighborhood: Neighborhood, xp: Arrays) -> None:
        def banded(length: int, offsets: Array, weights: Array) -> Values:
            by_offset = np.zeros(length if neighborhood.periodic else 2 * length, xp.dtype)
            by_offset[offsets] = weights
            return xp.put(toeplitz(by_offset[-np.arange(length)], by_offset[:length]))

        self._shape = neighborhood.rows, neighborhood.cols
        staggered = neighborhood.hexagonal & (neighborhood.row_offsets % 2 == 1)
        self._rows = banded(
            neighborhood.rows,
            neighborhood.row_offsets,
            neighborhood.row_weights * ~staggered,
        )
        self._cols = banded(
            neighborhood.cols, neighborhood.col_offsets, neighborhood.col_weights[1]
        )
        # On a hexagonal grid, every other row lies half a step aside: to the right of
        # an even row, and to the left of an odd one.
        self._staggered = None
        if staggered.any():
            sides = [
                banded(neighborhood.cols, neighborhood.col_offsets, w)
                for w in neighborhood.col_weights[::-2]
            ]
            rows = banded(
                neighborhood.rows,
                neighborhood.row_offsets,
                neighborhood.row_weights * staggered,
            )
            self._staggered = rows, xp.module.stack(sides)
        # The factors that make each unit's Gaussian sum to 1 (ZPC, eq. 26).
        self.corrections = 1 / self.convolve(
            xp.put(np.ones((neighborhood.rows * neighborhood.cols, 1)))
        )

    def convolve(self, values: Values) -> Values:
        """Apply the Gaussian with peak 1."""
        lines = values.reshape(self._shape[0], -1)
        out = self._cols @ (self._rows @ lines).reshape(*self._shape, -1)
        if self._staggered is not None:
            rows, sides = self._staggered
            gathered = (rows @ lines).reshape(*self._shape, -1)
            for parity in range(2):
                out[parity::2] += sides[parity] @ gathered[parity::2]
        return out.reshape(values.shape)

    def convolve_rows(self, values: Values) -> Values:
        """Do the same to values that have a column for each unit."""
        grids = values.reshape(-1, *self._shape)
        out = _times(self._rows @ grids, self._cols)
        if self._staggered is not None:
            rows, sides = self._staggered
            for parity in range(2):
                out[:, parity::2] += _times(rows[parity::2] @ grids, sides[parity])
        return out.reshape(values.shape)

    def average(self, values: Values) -> Values:
        """Return each unit's mean over its neighbourhood."""
        return self.corrections * self.convolve(values)

    def around(self, units: Values) -> Values:
        """Return the neighbourhoods of some units, each as a row of sum 1."""
        row, col = units // self._shape[1], units % self._shape[1]
        scale = self.corrections[units]
        out = (scale * self._rows[row])[:, :, None] * self._cols[col][:, None]
        if self._staggered is not None:
            rows, sides = self._staggered
            out += (scale * rows[row])[:, :, None] * sides[row % 2, col][:, None]
        return out.reshape(len(units), -1)


def _times(grids: Values, cols: Values) -> Values:
    """Smooth along the last axis, in one product and not one for each grid."""
    return (grids.reshape(-1, len(cols)) @ cols.T).reshape(grids.shape)
