"""Keep the density of a large map of wide rows in a sixth of the space.

Its directions are rounded to small integers. The units' own factors, which only a stream
needs, are kept as their variances along those directions.
"""

from typing import NamedTuple

import numpy as np

from sksom._core.arrays import Arrays, diagonals_of
from sksom._core.density import Mixture
from sksom._core.low_rank import EXACT_SIZE
from sksom._core.types import Array
from sksom._core.unit_stats import PART_VALUES, UnitStats

# Fewer numbers in all directions are not worth rounding.
_LEAST_VALUES = 2**20
# Rounding may move this share of a unit's noise from its directions into the others.
_MOST_LEAK = 0.01


class Packed(NamedTuple):
    codes: Array  # (units, rank, features) from which `directions_of` gets the mixture's
    # Of each unit's own rows, in units of the mixture's scales:
    deviations: Array  # (units, features)
    along: Array  # (units, rank)

    def restored(self, stats: UnitStats, mixture: Mixture) -> UnitStats:
        """Fill in the statistics that `pack` has emptied."""
        factors = mixture.directions * self.along[:, :, None]
        factors *= mixture.scales.astype(factors.dtype)
        variances = (self.deviations * mixture.scales) ** 2
        return stats._replace(means=mixture.means, variances=variances, factors=factors)


def pack(
    stats: UnitStats, mixture: Mixture, host: Arrays
) -> tuple[UnitStats, Packed | None]:
    """Round the mixture's directions in place, and return what is left of ``stats``."""
    directions = mixture.directions
    n_units, rank, n_features = directions.shape
    if n_features <= EXACT_SIZE or directions.size < _LEAST_VALUES:
        return stats, None
    peaks, size = np.empty((n_units, rank), directions.dtype), _part_units(directions)

    def measure(units: slice) -> None:
        peaks[units] = np.abs(directions[units]).max(axis=2)

    list(host.map(measure, n_units, size))
    leak = np.max(np.sum(mixture.variances * peaks**2, axis=1) / mixture.noise) / 12
    kinds = [k for k in (np.int8, np.int16) if leak <= _MOST_LEAK * np.iinfo(k).max ** 2]
    if not kinds:
        return stats, None
    codes, along = np.empty(directions.shape, kinds[0]), np.empty_like(peaks)
    gains = np.iinfo(codes.dtype).max / np.where(peaks > 0, peaks, 1)
    scaling = (1 / mixture.scales).astype(directions.dtype)

    def task(units: slice) -> None:
        codes[units] = np.rint(directions[units] * gains[units, :, None])
        directions[units] = _orthonormal(codes[units])
        projected = (stats.factors[units] * scaling) @ directions[units].mT
        along[units] = np.linalg.norm(projected, axis=1)

    list(host.map(task, n_units, size))
    deviations = (np.sqrt(stats.variances) / mixture.scales).clip(
        0, np.finfo(np.float16).max
    )
    empty = dict.fromkeys(["means", "variances", "factors"], np.zeros(0))
    return stats._replace(**empty), Packed(codes, deviations.astype(np.float16), along)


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
