"""Statistics of the rows that each unit is the BMU of: weight, mean, main directions.

They absorb new rows without the old ones, so one rule serves fits and streams.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from sksom._core.centering import centered, squared_from
from sksom._core.types import Array

_MAX_RANK = 24
# A huge map keeps fewer directions, so that together they stay below this many numbers.
_MAX_DIRECTION_VALUES = 2**26
# Those who keep rows sparse do so to save memory.
_MAX_SPARSE_DIRECTION_VALUES = 2**24
# Up to this size an exact eigendecomposition is as quick as a sketch.
_EXACT_SIZE = 64
_SKETCH_SIZE = _MAX_RANK + 8


class UnitStats(NamedTuple):
    """Weighted sums. Scatter along no kept direction counts in ``scatter`` alone."""

    counts: Array  # (units,) rows, whatever their weights
    weights: Array  # (units,)
    means: Array  # (units, features)
    scatter: Array  # (units,) of squared distances from the mean
    directions: Array  # (units, rank, features), orthonormal or zero
    spectrum: Array  # (units, rank) the scatter along each direction

    @classmethod
    def empty(cls, prototypes: Array, sparse: bool = False) -> "UnitStats":
        n_features = prototypes.shape[1]
        values = _MAX_SPARSE_DIRECTION_VALUES if sparse else _MAX_DIRECTION_VALUES
        rank = max(min(n_features, _MAX_RANK, values // prototypes.size), 1)
        return cls.of_rank(prototypes, rank)

    @classmethod
    def of_rank(cls, prototypes: Array, rank: int) -> "UnitStats":
        (n_units, n_features), dtype = prototypes.shape, prototypes.dtype
        return cls(
            np.zeros(n_units),
            np.zeros(n_units),
            np.zeros((n_units, n_features), dtype),
            np.zeros(n_units),
            np.zeros((n_units, rank, n_features), dtype),
            np.zeros((n_units, rank)),
        )

    def faded(self, retention: float, dtype: np.dtype) -> "UnitStats":
        """Return a copy in which the rows so far count ``retention`` times as much."""
        return UnitStats(
            retention * self.counts,
            retention * self.weights,
            self.means.astype(dtype),
            retention * self.scatter,
            self.directions.astype(dtype),
            retention * self.spectrum,
        )

    def absorb(self, unit: int, rows: Any, weights: Array) -> None:
        """Add rows of positive weight to one unit, in place. ``rows`` is used up."""
        total = weights.sum()
        shares = (weights / total).astype(rows.dtype)
        if issparse(rows) and len(weights) > _EXACT_SIZE:
            mean = shares @ rows
            variance = float(shares @ squared_from(mean, rows))
            spread = _projected(centered(rows, mean, np.sqrt(shares)))
        else:
            spread = rows.toarray() if issparse(rows) else rows
            # Sums are taken from the first row, so that a large offset costs no precision.
            mean = spread[0].copy()
            spread -= mean
            shift = shares @ spread
            spread -= shift
            mean += shift
            spread *= np.sqrt(shares)[:, None]
            variance = float(np.vdot(spread, spread))
        self._add(unit, len(weights), total, mean, variance, spread)

    def merge(self, other: "UnitStats") -> None:
        """Add another summary, in place."""
        for unit in np.flatnonzero(other.weights).tolist():
            weight = other.weights[unit]
            moments = other.means[unit], other.scatter[unit] / weight, other.spread(unit)
            self._add(unit, other.counts[unit], weight, *moments)

    def _add(
        self,
        unit: int,
        count: float,
        new: float,
        mean: Array,
        variance: float,
        spread: Array,
    ) -> None:
        """Add a group of weight ``new``, whose covariance is ``spread.T @ spread``."""
        old = self.weights[unit]
        total, scatter = old + new, new * variance
        if old > 0:
            separation = self.means[unit] - mean
            parts = [spread, separation, self.spread(unit)]
            shares = [new / total, old / total * new / total, old / total]
            scaled = [
                float(share) ** 0.5 * part
                for share, part in zip(shares, parts, strict=True)
            ]
            spread = np.vstack(scaled, dtype=spread.dtype)
            scatter += total * shares[1] * float(separation @ separation)
            mean = mean + old / total * separation
        variances, directions = _main_directions(spread, self.spectrum.shape[1])
        self.counts[unit] += count
        self.weights[unit] = total
        self.means[unit] = mean
        self.scatter[unit] += scatter
        self.directions[unit], self.spectrum[unit] = 0, 0
        self.directions[unit, : len(variances)] = directions
        self.spectrum[unit, : len(variances)] = total * variances

    def spread(self, unit: int) -> Array:
        deviations = np.sqrt(self.spectrum[unit] / self.weights[unit])
        return deviations.astype(self.directions.dtype)[:, None] * self.directions[unit]


def _projected(rows: Any) -> Array:
    """Return a few rows that have nearly the same main directions as these many."""
    sketch = rows @ _sketch_basis(rows.shape[1], rows.dtype)
    sketch = rows @ (rows.T @ (sketch / (np.abs(sketch).max() or 1)))
    return np.linalg.qr(sketch / (np.abs(sketch).max() or 1))[0].T @ rows


def _main_directions(rows: Array, rank: int) -> tuple[Array, Array]:
    """Return up to ``rank`` of the largest eigenvalues of rows.T @ rows, with vectors."""
    if min(rows.shape) > _EXACT_SIZE:
        rows = _projected(rows)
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
