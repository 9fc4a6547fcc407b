"""Give each column, of numbers or of categories, a variance of 1."""

from typing import NamedTuple, Self

import numpy as np

from sksom._base.types import Array
from sksom._encoding.cells import codes_of
from sksom._encoding.timestamps import cycles_in, on_cycles

# The distance between the 10% and the 90% quantile of a normal column.
_NORMAL_SPAN = 2.563
# Beyond 3 deviations, z becomes 3 + log1p(log1p(z - 3)).
_LINEAR_REACH = 3.0
_LATER_SLOPE = 1e-5  # too little to make a later date odd, and enough to lead back to it
_FARTHEST_LATER = 8  # arcsinh of deviations; a feature beyond that is a model's estimate
# Beside its cycles, or a map would be cut into periods, and the last would seem odd.
_DATE_WEIGHT = 0.1
_MOST_RANGES = 1e6  # beyond which a value is cut off, so that a map can take it
# A flag that is seldom set is not scaled up further than one that 8% of the rows have.
LEAST_FLAG_VARIANCE = 0.075
# A flag's third level lies as far beyond the rarer as one-hot levels lie apart.
UNKNOWN_STEPS = 2**0.5


class Scaling(NamedTuple):
    """Turns a column into ``factor * (features - means)``."""

    n_levels: int  # 0 for numbers
    center: float
    spread: float
    means: Array
    factor: float
    # The range of z in `fit`. A value beyond it is compressed no more than its end was.
    reach: Array | None = None
    latest: float = np.inf  # z of the last date in `fit`, at which later ones nearly stay
    cycles: tuple[str, ...] = ()  # of a timestamp, with two more features each

    @classmethod
    def fit(
        cls,
        values: Array,
        n_levels: int,
        weight: float = 1.0,
        bounded: bool = False,
        local: Array | None = None,
    ) -> Self:
        """Dates come with their ``local`` times."""
        known, center, spread = values[~np.isnan(values)], 0.0, 1.0
        if not n_levels:
            low, center, high = np.quantile(known, [0.1, 0.5, 0.9]).tolist()
            # A column that mostly has one value is measured by how far it goes otherwise.
            moves = np.abs(known[known != center] - center)
            usual = float(np.quantile(moves, 0.75, method="lower")) if len(moves) else 1.0
            few = np.isin(known, [low, high]).mean() >= 0.8
            spread = usual if few or low == high else (high - low) / _NORMAL_SPAN
        scaling = cls(n_levels, center, spread, np.zeros(1), 1.0)
        if local is not None:
            latest = float(known.max() - center) / spread
            scaling = scaling._replace(latest=latest, cycles=cycles_in(local))
        features = scaling.features(values, local)[~np.isnan(values)]
        # Between more than two levels, a change moves two features.
        least = LEAST_FLAG_VARIANCE * min(features.shape[1], 2)
        factor = (weight / max(features.var(axis=0).sum(), least)) ** 0.5
        reach = None
        if bounded:
            low, high = (np.array([known.min(), known.max()]) - center) / spread
            reach = np.array([min(low, -_LINEAR_REACH), max(high, _LINEAR_REACH)])
        return scaling._replace(
            means=features.mean(axis=0), factor=float(factor), reach=reach
        )

    @property
    def width(self) -> int:
        return len(self.means)

    def features(self, values: Array, local: Array | None = None) -> Array:
        if not self.n_levels:
            z = (values[:, None] - self.center) / self.spread
            if self.reach is None:
                later = _LATER_SLOPE * np.arcsinh((z - self.latest).clip(0))
                linear = _compressed(z.clip(max=self.latest) + later)
                if local is None or not self.cycles:
                    return linear
                return np.hstack([_DATE_WEIGHT * linear, on_cycles(local, self.cycles)])
            ends = np.where(z < 0, *self.reach)
            return _compressed(z.clip(*self.reach)) * (z / ends).clip(1, _MOST_RANGES)
        table = np.vstack([np.eye(self.n_levels), np.full(self.n_levels, np.nan)])
        return table[codes_of(values), int(self.n_levels == 2) :]

    def encode(self, values: Array, local: Array | None = None) -> Array:
        return self.factor * (self.features(values, local) - self.means)

    @property
    def unknown(self) -> Array:
        """The features of a level that `fit` never saw: as far off as two levels are apart.

        Lowering all alike favours no level. Of two levels, it lies beyond the rarer.
        """
        if self.n_levels == 2:
            beyond = np.where(self.means < 0.5, 1 + UNKNOWN_STEPS, -UNKNOWN_STEPS)
            return self.factor * (beyond - self.means)
        return np.full(self.width, -self.factor * (2 / self.width) ** 0.5)

    def is_unknown(self, encoded: Array) -> Array:
        return np.all(np.isclose(encoded, self.unknown) & bool(self.n_levels), axis=1)

    def shares(self, encoded: Array) -> Array:
        """Return how much of each level is in encoded rows, such as prototypes."""
        features = encoded / self.factor + self.means
        return np.c_[1 - features, features] if self.n_levels == 2 else features

    def decode(self, encoded: Array) -> Array:
        """Return numbers, or the positions of the likeliest levels."""
        if self.n_levels:
            lacking = np.isnan(encoded[:, 0]) | self.is_unknown(encoded)
            return np.where(lacking, np.nan, self.shares(encoded).argmax(1))
        z = encoded[:, 0] / self.factor + self.means[0]
        if self.reach is None:
            z = _expanded(z / _DATE_WEIGHT if self.cycles else z)
            steps = (z - self.latest) / _LATER_SLOPE
            later = (steps > 0) & (steps < _FARTHEST_LATER)
            z[later] = self.latest + np.sinh(steps[later])
            values = self.center + self.spread * z
            return np.where(later, values.round(), values)
        ends = _compressed(self.reach)
        z = _expanded(z.clip(*ends)) * (z / np.where(z < 0, *ends)).clip(1)
        return self.center + self.spread * z


def _compressed(z: Array) -> Array:
    linear = z.clip(-_LINEAR_REACH, _LINEAR_REACH)
    return linear + np.sign(z) * np.log1p(np.log1p(np.abs(z - linear)))


def _expanded(z: Array) -> Array:
    linear = z.clip(-_LINEAR_REACH, _LINEAR_REACH)
    return linear + np.sign(z) * np.expm1(np.expm1(np.abs(z - linear).clip(max=6)))
