"""Keep the density of a large map of wide rows in a sixth of the space.

Its directions are rounded to small integers. The units' own factors, which only a stream
needs, are kept as far as they lie along those directions.
"""

from typing import NamedTuple

import numpy as np

from sksom._base.arrays import Arrays, diagonals_of
from sksom._base.types import Array
from sksom._density.low_rank import EXACT_SIZE
from sksom._density.mixture import Mixture
from sksom._density.unit_stats import PART_VALUES, UnitStats

# Fewer numbers in all directions are not worth rounding.
_LEAST_VALUES = 2**20
# Rounding may move this share of a unit's noise from its directions into the others.
_MOST_LEAK = 0.01


class Packed(NamedTuple):
    """Integers, and the steps that those of one row count in."""

    codes: Array  # (units, rank, features) from which `directions_of` gets the mixture's
    # Each unit's own factors, as sums of its directions.
    loadings: Array
    loading_steps: Array
    # The roots of its rows' deviations, in units of the mixture's scales.
    spreads: Array
    spread_steps: Array

    def restored(self, stats: UnitStats, mixture: Mixture) -> UnitStats:
        """Fill in the statistics that `pack` has emptied."""
        factors = (self.loadings * self.loading_steps) @ mixture.directions
        factors *= mixture.scales.astype(factors.dtype)
        variances = (self.spreads * self.spread_steps) ** 4 * mixture.scales**2
        return stats._replace(means=mixture.means, variances=variances, factors=factors)


def pack(
    stats: UnitStats, mixture: Mixture, host: Arrays
) -> tuple[UnitStats, Packed | None]:
    """Round the mixture's directions in place, and return what is left of ``stats``."""
    directions = mixture.directions
    n_units, rank, n_features = directions.shape
    if n_features <= EXACT_SIZE or directions.size < _LEAST_VALUES:
        return stats, None
    size = _part_units(directions)
    peaks = np.vstack(
        [*host.map(lambda units: abs(directions[units]).max(2), n_units, size)]
    )
    # The error of rounding has a variance of a twelfth of a squared step.
    leak = np.max(np.sum(mixture.variances * peaks**2, axis=1) / mixture.noise) / 12
    kinds = [k for k in (np.int8, np.int16) if leak <= _MOST_LEAK * np.iinfo(k).max ** 2]
    if not kinds:
        return stats, None
    codes = np.empty(directions.shape, kinds[0])
    loadings = np.empty((n_units, rank, rank), directions.dtype)
    scaling = (1 / mixture.scales).astype(directions.dtype)

    def task(units: slice) -> None:
        codes[units] = _rounded(directions[units], kinds[0])[0]
        directions[units] = _orthonormal(codes[units])
        loadings[units] = (stats.factors[units] * scaling) @ directions[units].mT

    list(host.map(task, n_units, size))
    spreads = np.sqrt(np.sqrt(stats.variances) / mixture.scales)
    packed = Packed(codes, *_rounded(loadings, kinds[0]), *_rounded(spreads, np.uint8))
    return stats._replace(
        **dict.fromkeys(["means", "variances", "factors"], np.zeros(0))
    ), packed


def _rounded(values: Array, kind: type[np.integer]) -> tuple[Array, Array]:
    steps = abs(values).max(axis=-1, keepdims=True) / np.iinfo(kind).max
    return np.rint(values / np.where(steps > 0, steps, 1)).astype(kind), steps


def directions_of(codes: Array, dtype: np.dtype) -> Array:
    directions, size = np.empty(codes.shape, dtype), _part_units(codes)
    for start in range(0, len(codes), size):
        directions[start : start + size] = _orthonormal(codes[start : start + size])
    return directions


def _orthonormal(codes: Array) -> Array:
    """Gram and Schmidt's method, in which zero rows stay. Stored models depend on it."""
    rows = codes.astype(np.float64)
    gram = rows @ rows.mT
    diagonals = diagonals_of(gram)
    diagonals += diagonals == 0
    return np.linalg.inv(np.linalg.cholesky(gram)) @ rows


def _part_units(directions: Array) -> int:
    return max(PART_VALUES // 2 // directions[0].size, 1)
