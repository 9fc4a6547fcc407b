"""Give each column, of numbers or of categories, a variance of 1."""

from typing import NamedTuple, Self

import numpy as np

from sksom._base.types import Array
from sksom._encoding.cells import codes_of

# The distance between the 10% and the 90% quantile of a normal column.
_NORMAL_SPAN = 2.563
# Beyond 3 deviations, z becomes 3 + log1p(log1p(z - 3)).
_LINEAR_REACH = 3.0
# A flag that is seldom set is not scaled up further than one that 8% of the rows have.
LEAST_FLAG_VARIANCE = 0.075


class Scaling(NamedTuple):
    """Turns a column into ``factor * (features - means)``."""

    n_levels: int  # 0 for numbers
    center: float
    spread: float
    means: Array
    factor: float

    @classmethod
    def fit(cls, values: Array, n_levels: int, weight: float = 1.0) -> Self:
        known, center, spread = values[~np.isnan(values)], 0.0, 1.0
        if not n_levels:
            low, center, high = np.quantile(known, [0.1, 0.5, 0.9]).tolist()
            # A column that mostly has one value is measured by how far it goes otherwise.
            moves = np.abs(known[known != center] - center)
            usual = float(np.quantile(moves, 0.75, method="lower")) if len(moves) else 1.0
            few = np.isin(known, [low, high]).mean() >= 0.8
            spread = usual if few or low == high else (high - low) / _NORMAL_SPAN
        features = cls(n_levels, center, spread, np.zeros(1), 1.0).features(known)
        # Between more than two levels, a change moves two features.
        least = LEAST_FLAG_VARIANCE * min(features.shape[1], 2)
        factor = (weight / max(features.var(axis=0).sum(), least)) ** 0.5
        return cls(n_levels, center, spread, features.mean(axis=0), float(factor))

    @property
    def width(self) -> int:
        return len(self.means)

    def features(self, values: Array) -> Array:
        if not self.n_levels:
            z = (values[:, None] - self.center) / self.spread
            linear = z.clip(-_LINEAR_REACH, _LINEAR_REACH)
            return linear + np.sign(z) * np.log1p(np.log1p(np.abs(z - linear)))
        table = np.vstack([np.eye(self.n_levels), np.full(self.n_levels, np.nan)])
        return table[codes_of(values), int(self.n_levels == 2) :]

    def encode(self, values: Array) -> Array:
        return self.factor * (self.features(values) - self.means)

    def shares(self, encoded: Array) -> Array:
        """Return how much of each level is in encoded rows, such as prototypes."""
        features = encoded / self.factor + self.means
        return np.c_[1 - features, features] if self.n_levels == 2 else features

    def decode(self, encoded: Array) -> Array:
        """Return numbers, or the positions of the likeliest levels."""
        if self.n_levels:
            return np.where(np.isnan(encoded[:, 0]), np.nan, self.shares(encoded).argmax(1))
        z = encoded[:, 0] / self.factor + self.means[0]
        linear = z.clip(-_LINEAR_REACH, _LINEAR_REACH)
        beyond = np.expm1(np.expm1(np.abs(z - linear).clip(max=6)))
        return self.center + self.spread * (linear + np.sign(z) * beyond)
