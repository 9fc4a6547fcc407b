"""Group rows by their units, and sum up many units at once."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sksom._base.centering import centered
from sksom._base.copies import row_keys
from sksom._base.indexing import group_by_unit
from sksom._base.jit import kernel, read_only
from sksom._base.types import Array
from sksom._density.low_rank import EXACT_SIZE, sketched
from sksom._density.unit_stats import RowGroup, UnitStats

_SCRAMBLE = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


class Padded(NamedTuple):
    """Some units' rows, as (units, rows). Copies without a share even out their numbers."""

    units: Array
    weights: Array  # of each unit's rows together
    rows: Array
    shares: Array


class Spread(NamedTuple):
    """How each unit's rows lie around the first, in units of the columns' ranges."""

    origins: Array  # from there, a large offset costs no precision
    shifts: Array  # to the mean
    variances: Array
    lacking: Array  # the share of each column that is missing
    keys: Array  # from `row_keys`


class Members:
    """The rows of each unit, but for those without weight."""

    def __init__(self, labels: Array, weights: Array | None, n_units: int) -> None:
        if weights is not None:
            labels = np.where(weights > 0, labels, n_units)
        self._order, starts = group_by_unit(labels, n_units + 1)
        self._starts, self._sizes, self._weights = starts, np.diff(starts[:-1]), weights

    def parts(self, stats: UnitStats, n_rows: int) -> list[Array]:
        """Return sets of units of like size, of about ``n_rows`` rows and factors."""
        units = np.flatnonzero(self._sizes)
        units = units[self._sizes[units].argsort(kind="stable")]
        sizes, (_, rank, n_features) = self._sizes[units], stats.factors.shape
        kinds = (sizes + rank).cumsum() // max(n_rows, 1) + np.floor(
            2 * np.log2(sizes + rank)
        )
        if rank < n_features:  # padding must not change how a unit's rows are compressed
            kinds += np.searchsorted([rank, EXACT_SIZE], sizes)
        return np.split(units, 1 + np.flatnonzero(np.diff(kinds))) if len(units) else []

    def padded(self, units: Array, most: int) -> Iterator[Padded]:
        """Yield the units' rows, up to ``most`` of each at a time."""
        for first in range(0, self._sizes[units[-1]], most):
            units = units[self._sizes[units] > first]
            places = np.arange(first, min(first + most, self._sizes[units[-1]]))
            real = places < self._sizes[units, None]
            rows = self._order[self._starts[units, None] + np.where(real, places, first)]
            weights = real if self._weights is None else real * self._weights[rows]
            totals = weights.sum(axis=1, dtype=np.float64)
            yield Padded(units, totals, rows, weights / totals[:, None])


def row_groups(batch: Padded, spread: Spread, factors: Array, ranges: Array) -> RowGroup:
    counts = np.empty(len(batch.units))
    _count(np.ascontiguousarray(spread.keys).view(np.uint64), batch.shares, counts)
    return RowGroup(
        counts,
        batch.weights,
        spread.origins + spread.shifts * ranges,
        spread.variances.astype(np.float64, copy=False),
        factors,
        1 - spread.lacking if spread.lacking.any() else None,
    )


def dense_row_groups(
    batch: Padded, rows: Array, prototypes: Array, ranges: Array, has_missing: bool
) -> RowGroup:
    """``rows`` is used up. Missing values are taken from the units' prototypes."""
    filled = np.where(np.isnan(rows), prototypes[:, None], rows) if has_missing else rows
    origins = filled[:, 0].copy()
    shifts, variances, lacking = np.zeros((3, *origins.shape))
    spread = Spread(origins, shifts, variances, lacking, row_keys(filled))
    _standardize(rows, batch.shares, read_only(prototypes), 1 / ranges, spread)
    return row_groups(batch, spread, rows, ranges)


def sparse_row_group(batch: Padded, rows: Any, lacking: Array, ranges: Array) -> RowGroup:
    """Do the same for one unit's CSR rows, in which missing values have been filled."""
    scaled, shares = rows @ sparse.diags_array(1 / ranges), batch.shares[0]
    keys, mean = row_keys(rows), shares @ scaled
    variances = np.maximum(shares @ scaled.multiply(scaled) - mean**2, 0)
    roots = np.sqrt(shares).astype(rows.dtype)
    factors = sketched(centered(scaled, mean.astype(rows.dtype), roots))
    fields = shares @ rows, np.zeros_like(mean), variances, lacking, keys
    return row_groups(batch, Spread(*(f[None] for f in fields)), factors[None], ranges)


@kernel
def _standardize(
    rows: Array,
    shares: Array,
    prototypes: Array,
    scaling: Array,
    spread: Spread,
) -> None:
    """Turn rows into factors, and fill in all of ``spread`` but its origins and keys."""
    (n_units, n_rows, n_features), origins = rows.shape, spread.origins
    shifts, variances, lacking = spread.shifts, spread.variances, spread.lacking
    for unit in range(n_units):
        for row in range(n_rows):
            share = shares[unit, row]
            for k in range(n_features):
                value, known = rows[unit, row, k], not math.isnan(rows[unit, row, k])
                lacking[unit, k] += 0.0 if known else share
                value = (value if known else prototypes[unit, k]) - origins[unit, k]
                rows[unit, row, k] = value * scaling[k]
            for k in range(n_features):
                shifts[unit, k] += share * rows[unit, row, k]
        for row in range(n_rows):
            root = math.sqrt(shares[unit, row])
            for k in range(n_features):
                factor = root * (rows[unit, row, k] - shifts[unit, k])
                rows[unit, row, k] = factor
                variances[unit, k] += factor * factor


@kernel
def _count(keys: Array, shares: Array, counts: Array) -> None:
    """Fill in Kish's effective sample sizes, with equal rows merged into one."""
    size = 2 * keys.shape[1] + 1
    # A hash table of the keys, and the sum of each one's shares.
    found, merged = np.empty(size, np.uint64), np.empty(size)
    for unit in range(len(keys)):
        for slot in range(size):
            merged[slot] = 0
        for at in range(keys.shape[1]):
            key = keys[unit, at]
            slot = (
                int(np.intp((key * np.uint64(_SCRAMBLE)) >> np.uint64(32))) * size
            ) >> 32
            while merged[slot] > 0 and found[slot] != key:
                slot = slot + 1 if slot + 1 < size else 0
            found[slot] = key
            merged[slot] += shares[unit, at]
        total = 0.0
        for slot in range(size):
            total += merged[slot] * merged[slot]
        counts[unit] = 1 / total
