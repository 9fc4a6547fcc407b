"""Statistics of the rows that each unit is the BMU of: weight, mean and covariance.

They absorb new rows without the old ones, so one rule serves fits and streams.
"""

from typing import NamedTuple

import numpy as np

from sksom._base.types import Array
from sksom._density.low_rank import EXACT_SIZE, MAX_RANK, compress

# A huge map keeps fewer factors, so that together they stay below this many numbers.
_MAX_FACTOR_VALUES = 2**26
# Those who keep rows sparse do so to save memory.
_MAX_SPARSE_FACTOR_VALUES = 2**22
_LEAST_RANGE = 1e-30
_LEAST_OBSERVED = 0.1
# Units are summed up together until their rows and factors have this many numbers.
PART_VALUES = 2**18


class RowGroup(NamedTuple):
    """Some rows of each of several units.

    Variances and factors are in units of the columns' ranges.
    """

    n_rows: Array
    weight: Array
    mean: Array
    variances: Array
    factors: Array
    observed: Array | None = None  # the share of each column that was not filled in

    def pick(self, chosen: Array) -> "RowGroup":
        return self if chosen.all() else RowGroup(*(field[chosen] for field in self[:5]))


class UnitStats(NamedTuple):
    """A unit's covariance is ``factors.T @ factors``, and its diagonal ``variances``."""

    # (units,) the evidence: how many distinct rows of equal weight the rows are worth
    counts: Array
    weights: Array  # (units,)
    means: Array  # (units, features)
    variances: Array  # (units, features)
    factors: Array  # (units, rank, features)
    # (features,) Factors are chosen in these units, so that no column crowds out the rest.
    ranges: Array
    # (features,) the least difference met between a column's values, or infinity
    steps: Array

    @classmethod
    def empty(
        cls, prototypes: Array, bounds: Array, steps: Array, sparse: bool = False
    ) -> "UnitStats":
        n_features = prototypes.shape[1]
        values = _MAX_SPARSE_FACTOR_VALUES if sparse else _MAX_FACTOR_VALUES
        rank = n_features if n_features <= EXACT_SIZE else MAX_RANK
        rank = max(min(rank, values // prototypes.size), 1)
        return cls.of_rank(prototypes, _ranges(bounds, prototypes.dtype), steps, rank)

    @classmethod
    def of_rank(
        cls, prototypes: Array, ranges: Array, steps: Array, rank: int
    ) -> "UnitStats":
        (n_units, n_features), dtype = prototypes.shape, prototypes.dtype
        return cls(
            np.zeros(n_units),
            np.zeros(n_units),
            np.zeros((n_units, n_features), dtype),
            np.zeros((n_units, n_features)),
            np.zeros((n_units, rank, n_features), dtype),
            ranges,
            steps,
        )

    def copy(self) -> "UnitStats":
        return UnitStats._make(array.copy() for array in self)

    def faded(self, retention: float, steps: Array) -> "UnitStats":
        """Let the rows so far count ``retention`` times as much. Nothing large is copied.

        They remain evidence until new ones outweigh them.
        """
        return self._replace(
            weights=retention * self.weights, steps=np.minimum(self.steps, steps)
        )

    def widened(self, bounds: Array, dtype: np.dtype) -> "UnitStats":
        """Return a copy for rows of this range and precision."""
        return UnitStats(
            self.counts.copy(),
            self.weights.copy(),
            self.means.astype(dtype),
            self.variances.copy(),
            self.factors.astype(dtype),
            _ranges(bounds, dtype),
            self.steps,
        )

    def add(self, units: Array, new: RowGroup) -> None:
        """Add rows to each of several units, in place. Their factors are used up."""
        if new.observed is not None:
            new = self._discounted(units, new, new.observed)
        known = (self.weights[units] > 0) & (self.counts[units] > 0)
        if not known.all():
            self._set(units[~known], new.pick(~known))
        if known.any():
            self._set(units[known], self._joined(self.group(units[known]), new.pick(known)))

    def merge(self, other: "UnitStats") -> None:
        """Add the statistics of other rows, in place."""
        used, size = (
            np.flatnonzero(other.weights),
            max(PART_VALUES // self.factors[0].size, 1),
        )
        for start in range(0, len(used), size):
            units = used[start : start + size]
            self.add(units, other.group(units))

    def group(self, units: Array) -> RowGroup:
        return RowGroup(
            self.counts[units],
            self.weights[units],
            self.means[units],
            self._relative_variances(units),
            self.factors[units] / self.ranges,
        )

    def _relative_variances(self, units: Array) -> Array:
        return self.variances[units] / self.ranges.astype(np.float64) ** 2

    def _discounted(self, units: Array, new: RowGroup, observed: Array) -> RowGroup:
        """Allow for the values that were filled in."""
        shares = np.clip(observed, _LEAST_OBSERVED, 1)
        variances = np.where(
            (self.counts[units] > new.n_rows)[:, None],
            # The unit knows better how its columns vary.
            new.variances + (1 - observed) * self._relative_variances(units),
            # The filled values lie on the prototype. The observed ones lie too close to
            # it by about the same factor again, since they alone chose it.
            new.variances / shares**2,
        )
        return new._replace(n_rows=new.n_rows * shares.mean(axis=1), variances=variances)

    def _set(self, units: Array, new: RowGroup) -> None:
        factors = compress(new.factors, self.factors.shape[1])
        factors *= self.ranges
        self.counts[units], self.weights[units], self.means[units] = new[:3]
        self.variances[units] = new.variances * self.ranges * self.ranges
        self.factors[units, : factors.shape[1]] = factors
        self.factors[units, factors.shape[1] :] = 0

    def _joined(self, first: RowGroup, second: RowGroup) -> RowGroup:
        weight = first.weight + second.weight
        a, b = ((part.weight / weight)[:, None] for part in (first, second))
        difference = first.mean - second.mean
        between = (a * b) ** 0.5 * difference / self.ranges
        factors = [
            a[..., None] ** 0.5 * first.factors,
            b[..., None] ** 0.5 * second.factors,
            between[:, None],
        ]
        return RowGroup(
            1 / (a[:, 0] ** 2 / first.n_rows + b[:, 0] ** 2 / second.n_rows),
            weight,
            second.mean + a * difference,
            a * first.variances + b * second.variances + between**2,
            np.concatenate(
                factors, axis=1, dtype=np.result_type(first.factors, second.factors)
            ),
        )


def _ranges(bounds: Array, dtype: np.dtype) -> Array:
    return np.maximum(bounds[1] - bounds[0], _LEAST_RANGE).astype(dtype)
