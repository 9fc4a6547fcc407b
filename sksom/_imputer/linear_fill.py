"""Missing values by linear regression on all rows, mixed into a map's.

A unit has too few rows to see a weak relation among many columns. All rows together do.
"""

from typing import NamedTuple, Self

import numpy as np

from sksom._base.types import Array
from sksom._density.filling import fill_residuals

_LEAST_RIDGE = 0.01
# Shrinkage of a column's share towards that of all columns, in hidden cells.
_PRIOR_CELLS = 20


class LinearFill(NamedTuple):
    """One Gaussian, and each column's share of its conditional mean."""

    means: Array
    scales: Array
    precision: Array
    limits: Array  # Values beyond them are rare and remote, and left to the map.
    shares: Array

    @classmethod
    def fit(cls, rows: Array, weights: Array, limits: Array) -> Self:
        known, weights = _within(rows, limits), weights / weights.mean()
        counts = (weights @ known).clip(1e-12)
        means = weights @ np.where(known, rows, 0) / counts
        z = np.where(known, rows - means, 0)
        scales = np.sqrt(weights @ z**2 / counts)
        scales[scales == 0] = 1
        z /= scales
        # Each correlation comes from other rows, so together they may be impossible.
        values, vectors = np.linalg.eigh(
            z.T * weights @ z / (known.T * weights @ known).clip(1)
        )
        ridge = _LEAST_RIDGE + max(-values[0], 0) / 2 + len(means) / counts.mean()
        precision = vectors / (values.clip(0) + ridge) @ vectors.T
        return cls(means, scales, precision, limits, np.zeros(len(means)))

    def tuned(self, rows: Array, weights: Array, on_map: Array, truth: Array) -> Self:
        """Choose the shares that best restore ``truth`` where ``rows`` hide it."""
        used = np.isnan(rows) & _within(truth, self.limits)
        moves = np.where(used, self._moves(rows, on_map) / self.scales, 0)
        wanted = np.where(used, (truth - on_map) / self.scales, 0)
        gains, sizes = weights @ (moves * wanted), weights @ moves**2
        prior = _PRIOR_CELLS / max(used.sum(), 1)
        shares = (gains + prior * gains.sum()) / (sizes + prior * sizes.sum() + 1e-12)
        return self._replace(shares=shares.clip(0, 1))

    def mixed(self, rows: Array, on_map: Array) -> Array:
        """Return complete rows, given what the map has filled in."""
        return on_map + self.shares * self._moves(rows, on_map)

    def _moves(self, rows: Array, on_map: Array) -> Array:
        """Return the way from the map's values to the Gaussian's, where rows lack any."""
        missing = np.isnan(rows) & _within(on_map, self.limits).all(axis=1, keepdims=True)
        filled = np.where(missing, np.nan, (on_map - self.means) / self.scales)
        fill_residuals(filled, self.precision, with_covariance=False)
        filled = np.clip(self.means + self.scales * filled, *self.limits)
        return np.where(missing, filled - on_map, 0)


def _within(rows: Array, limits: Array) -> Array:
    return (rows >= limits[0]) & (rows <= limits[1])
