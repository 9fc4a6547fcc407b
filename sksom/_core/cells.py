"""A summary of the rows nearest to each unit: their weight, mean and main directions.

Summaries absorb new rows without the old ones, so one rule serves fits and streams.
"""

import functools
from typing import NamedTuple

import numpy as np

from sksom._core.types import Array

_MAX_RANK = 24
# A huge map keeps fewer directions, so that together they stay below this many numbers.
_MAX_DIRECTION_VALUES = 2**26
# Up to this size an exact eigendecomposition is as quick as a sketch.
_EXACT_SIZE = 64
_SKETCH_SIZE = _MAX_RANK + 8


class Cells(NamedTuple):
    """Weighted sums. Scatter along no kept direction counts in ``scatter`` alone."""

    counts: Array  # (units,) rows, whatever their weights
    weights: Array  # (units,)
    means: Array  # (units, features)
    scatter: Array  # (units,) of squared distances from the mean
    directions: Array  # (units, rank, features), orthonormal or zero
    spectrum: Array  # (units, rank) the scatter along each direction

    @classmethod
    def empty(cls, n_units: int, n_features: int, dtype: np.dtype) -> "Cells":
        affordable = _MAX_DIRECTION_VALUES // (n_units * n_features)
        rank = max(min(n_features, _MAX_RANK, affordable), 1)
        return cls(
            np.zeros(n_units),
            np.zeros(n_units),
            np.zeros((n_units, n_features), dtype),
            np.zeros(n_units),
            np.zeros((n_units, rank, n_features), dtype),
            np.zeros((n_units, rank)),
        )

    def faded(self, retention: float, dtype: np.dtype) -> "Cells":
        """Return a copy in which the rows so far count ``retention`` times as much."""
        return Cells(
            retention * self.counts,
            retention * self.weights,
            self.means.astype(dtype),
            retention * self.scatter,
            self.directions.astype(dtype),
            retention * self.spectrum,
        )

    def absorb(self, unit: int, rows: Array, weights: Array) -> None:
        """Add rows of positive weight to one unit, in place. ``rows`` is used up."""
        old, new = self.weights[unit], weights.sum()
        total = old + new
        # Sums are taken from the first row, so that a large offset costs no precision.
        mean = rows[0].copy()
        rows -= mean
        shift = (weights / new).astype(rows.dtype) @ rows
        rows -= shift
        mean += shift
        rows *= np.sqrt(weights / total).astype(rows.dtype)[:, None]
        added = float(np.vdot(rows, rows))
        if old > 0:
            gap = (self.means[unit] - mean) * (np.sqrt(old / total * new / total))
            kept = np.sqrt(self.spectrum[unit] / total)[:, None] * self.directions[unit]
            rows = np.vstack([rows, gap, kept], dtype=rows.dtype)
            added += gap @ gap
            mean += old / total * (self.means[unit] - mean)
        variances, directions = _main_directions(rows, self.spectrum.shape[1])
        self.counts[unit] += len(weights)
        self.weights[unit] = total
        self.means[unit] = mean
        self.scatter[unit] += total * added
        self.directions[unit], self.spectrum[unit] = 0, 0
        self.directions[unit, : len(variances)] = directions
        self.spectrum[unit, : len(variances)] = total * variances


def _main_directions(rows: Array, rank: int) -> tuple[Array, Array]:
    """Return up to ``rank`` of the largest eigenvalues of rows.T @ rows, with vectors."""
    if min(rows.shape) > _EXACT_SIZE:
        sketch = rows @ _sketch_basis(rows.shape[1], rows.dtype)
        sketch = rows @ (rows.T @ (sketch / (np.abs(sketch).max() or 1)))
        rows = np.linalg.qr(sketch / (np.abs(sketch).max() or 1))[0].T @ rows
    rows = rows.astype(np.float64, copy=False)
    tall = len(rows) >= rows.shape[1]
    values, vectors = np.linalg.eigh(rows.T @ rows if tall else rows @ rows.T)
    chosen = np.flatnonzero(values > 1e-10 * values[-1])[-rank:]
    values, vectors = values[chosen], vectors[:, chosen]
    return values, vectors.T if tall else (vectors / np.sqrt(values)).T @ rows


@functools.lru_cache(maxsize=1)
def _sketch_basis(n_features: int, dtype: np.dtype) -> Array:
    basis = np.random.default_rng(0).standard_normal((n_features, _SKETCH_SIZE))
    return basis.astype(dtype)
