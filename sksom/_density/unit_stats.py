"""Statistics of the rows that each unit is the BMU of: weight, mean and covariance.

They absorb new rows without the old ones, so one rule serves fits and streams.
"""

from typing import NamedTuple

import numpy as np

from sksom._base.types import Array
from sksom._density.low_rank import compress
from sksom._density.projection import N_AXES, LeadingAxes, projected

_LEAST_RANK = 16  # a unit keeps min(features, max(128³ / features², 16)) directions
_MOST_FACTOR_VALUES = 2**25  # of all units together
PART_VALUES = 2**18  # in the rows and factors of units that are summed up together


class RowGroup(NamedTuple):
    """Some rows of each of several units."""

    n_rows: Array
    weight: Array
    mean: Array
    trace: Array
    factors: Array

    def pick(self, chosen: Array) -> "RowGroup":
        return self if chosen.all() else RowGroup(*(field[chosen] for field in self))


class UnitStats(NamedTuple):
    """Along the leading axes, a unit's covariance is ``factors.T @ factors``."""

    # (units,) the evidence: how many distinct rows of equal weight the rows are worth
    counts: Array
    weights: Array  # (units,)
    means: Array  # (units, features)
    traces: Array  # (units,) the variance in all directions, kept or not
    factors: Array  # (units, rank, axes or features)
    leading: LeadingAxes
    # (features,) the least difference met between a column's values, or infinity
    steps: Array

    @classmethod
    def empty(cls, prototypes: Array, leading: LeadingAxes, steps: Array) -> "UnitStats":
        n_units, n_features = prototypes.shape
        width = len(leading.axes) or n_features
        rank = min(width, max(N_AXES**3 // n_features**2, _LEAST_RANK))
        rank = max(min(rank, _MOST_FACTOR_VALUES // (n_units * width)), 1)
        factors = np.zeros((n_units, rank, width), prototypes.dtype)
        counts, weights, traces = np.zeros((3, n_units))
        return cls(counts, weights, prototypes.copy(), traces, factors, leading, steps)

    def copy(self) -> "UnitStats":
        return self.turned(self.leading, self.means.dtype)

    def faded(self, retention: float, steps: Array) -> "UnitStats":
        """Let the rows so far count ``retention`` times as much. Nothing large is copied.

        They remain evidence until new ones outweigh them.
        """
        return self._replace(
            weights=retention * self.weights, steps=np.minimum(self.steps, steps)
        )

    def turned(self, leading: LeadingAxes, dtype: np.dtype) -> "UnitStats":
        """Return a copy for rows of this precision, along other axes."""
        factors = self.factors.astype(dtype)
        if leading is not self.leading:
            factors = projected(factors, leading.axes @ self.leading.axes.T)
        counts, weights, traces = np.array([self.counts, self.weights, self.traces])
        means = self.means.astype(dtype)
        return UnitStats(counts, weights, means, traces, factors, leading, self.steps)

    def add(self, units: Array, new: RowGroup) -> None:
        """Add rows to each of several units, in place."""
        known = (self.weights[units] > 0) & (self.counts[units] > 0)
        if not known.all():
            self._set(units[~known], new.pick(~known))
        if known.any():
            self._set(units[known], self._joined(self.group(units[known]), new.pick(known)))

    def merge(self, other: "UnitStats") -> None:
        """Add the statistics of other rows, in place."""
        used = np.flatnonzero(other.weights)
        size = max(PART_VALUES // (self.factors[0].size + self.means.shape[1]), 1)
        for start in range(0, len(used), size):
            units = used[start : start + size]
            self.add(units, other.group(units))

    def group(self, units: Array) -> RowGroup:
        fields = self.counts, self.weights, self.means, self.traces, self.factors
        return RowGroup(*(field[units] for field in fields))

    def _set(self, units: Array, new: RowGroup) -> None:
        factors = compress(new.factors, self.factors.shape[1])
        self.counts[units], self.weights[units] = new.n_rows, new.weight
        self.means[units], self.traces[units] = new.mean, new.trace
        self.factors[units, : factors.shape[1]] = factors
        self.factors[units, factors.shape[1] :] = 0

    def _joined(self, first: RowGroup, second: RowGroup) -> RowGroup:
        """The parallel formula of Chan, Golub and LeVeque."""
        weight = first.weight + second.weight
        a, b = first.weight / weight, second.weight / weight
        difference = first.mean - second.mean
        between = (a * b)[:, None] ** 0.5 * difference
        factors = [
            a[:, None, None] ** 0.5 * first.factors,
            b[:, None, None] ** 0.5 * second.factors,
            projected(between, self.leading.axes)[:, None],
        ]
        return RowGroup(
            1 / (a**2 / first.n_rows + b**2 / second.n_rows),
            weight,
            second.mean + a[:, None] * difference,
            a * first.trace + b * second.trace + np.sum(between**2, axis=1),
            np.concatenate(factors, axis=1, dtype=self.factors.dtype),
        )
