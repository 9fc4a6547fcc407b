"""Give each column, of numbers or of categories, a variance of 1."""

from typing import NamedTuple, Self

import numpy as np

from sksom._base.sampling import weighted_quantiles
from sksom._base.types import Array
from sksom._encoding.cells import codes_of
from sksom._encoding.timestamps import cycles_in, on_cycles

# The distance between the 10% and the 90% quantile of a normal column.
_NORMAL_SPAN = 2.563
# Beyond 3 deviations, z becomes 3 + log1p(log1p(z - 3)).
_LINEAR_REACH = 3.0
# A code is held by 5% of the rows, and lies twice the range of 10 other values from them.
_CODE_SHARE = 0.05
_CODE_RANGES = 2
_FEW_VALUES = 10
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
        row_weights: Array,
        n_levels: int,
        weight: float = 1.0,
        bounded: bool = False,
        local: Array | None = None,
    ) -> Self:
        """All rows must have a weight. Dates come with their ``local`` times."""
        is_known = ~np.isnan(values)
        known, shares = (
            values[is_known],
            row_weights[is_known] / row_weights[is_known].sum(),
        )
        center, spread = (0.0, 1.0) if n_levels else _center_and_spread(known, shares)
        scaling = cls(n_levels, center, spread, np.zeros(1), 1.0)
        if local is not None:
            latest = float(known.max() - center) / spread
            scaling = scaling._replace(latest=latest, cycles=cycles_in(local))
        features = scaling.features(values, local)[is_known]
        means = shares @ features
        variance = np.einsum("n,nk,nk->", shares, features, features) - means @ means
        # Between more than two levels, a change moves two features.
        least = LEAST_FLAG_VARIANCE * min(features.shape[1], 2)
        return scaling._replace(
            means=means,
            factor=float(weight / max(variance, least)) ** 0.5,
            reach=_reach(known, center, spread) if bounded else None,
        )

    @classmethod
    def behind(cls, features: Array, weights: Array) -> Self | None:
        """Return the scaling of which a feature could be the result, if it has a tail.

        Compression spares the quantiles that set the scale, so they tell where it began.
        """
        center, spread = _center_and_spread(features, weights)
        reach = _reach(features, center, spread)
        if not _LINEAR_REACH < abs(reach).max() < _compressed(np.array(_MOST_RANGES)):
            return None
        return cls(0, center, spread, np.zeros(1), 1.0, _expanded(reach))

    def cut_off(self, features: Array) -> Array:
        """Return for a scaling `behind` some features what compression took off them."""
        z = (features - self.center) / self.spread
        return self.spread * (self._uncompressed(z) - z)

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
        return self.center + self.spread * self._uncompressed(z)

    def _uncompressed(self, z: Array) -> Array:
        ends = _compressed(np.asarray(self.reach))
        return _expanded(z.clip(*ends)) * (z / np.where(z < 0, *ends)).clip(1)


def _center_and_spread(values: Array, weights: Array) -> tuple[float, float]:
    real = ~np.isin(values, _codes(values, weights))
    values, weights = values[real], weights[real]
    low, center, high = weighted_quantiles(values, weights, [0.1, 0.5, 0.9]).tolist()
    if low < high and weights @ np.isin(values, [low, high]) < 0.8 * weights.sum():
        return center, (high - low) / _NORMAL_SPAN
    # A column that mostly has one value is measured by how far it goes otherwise.
    if not (moved := values != center).any():
        return center, 1.0
    moves, weights = np.abs(values[moved] - center), weights[moved]
    return center, float(np.quantile(moves, 0.75, method="inverted_cdf", weights=weights))


def _codes(values: Array, weights: Array) -> Array:
    """Return the ends that are frequent and far from all else, as -9999 or 9999-12-31."""
    distinct = np.unique(values)
    if len(distinct) <= _FEW_VALUES:
        return distinct[:0]
    ends, gaps = distinct[[0, -1]], np.diff(distinct)[[0, -1]]
    frequent = weights @ (values[:, None] == ends) > _CODE_SHARE * weights.sum()
    return ends[frequent & (gaps > _CODE_RANGES * (distinct[-2] - distinct[1]))]


def _reach(values: Array, center: float, spread: float) -> Array:
    low, high = (np.array([values.min(), values.max()]) - center) / spread
    return np.array([min(low, -_LINEAR_REACH), max(high, _LINEAR_REACH)])


def _compressed(z: Array) -> Array:
    linear = z.clip(-_LINEAR_REACH, _LINEAR_REACH)
    return linear + np.sign(z) * np.log1p(np.log1p(np.abs(z - linear)))


def _expanded(z: Array) -> Array:
    linear = z.clip(-_LINEAR_REACH, _LINEAR_REACH)
    return linear + np.sign(z) * np.expm1(np.expm1(np.abs(z - linear).clip(max=6)))
