"""The statistics of one unit's rows, for all back ends."""

import functools
import math
from typing import Any

import numpy as np
from scipy import sparse

from sksom._backends.jit import kernel
from sksom._core.centering import centered
from sksom._core.low_rank import EXACT_SIZE, factors_of, sketched
from sksom._core.types import Array
from sksom._core.unit_stats import RowGroup

_SCRAMBLE = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio


def row_group(rows: Any, weights: Array, ranges: Array) -> RowGroup:
    """Summarise complete rows of positive weight. ``rows`` is used up."""
    weight = weights.sum()
    shares, multipliers = weights / weight, key_multipliers(len(ranges))
    if sparse.issparse(rows) and len(weights) > EXACT_SIZE:
        scaled = rows @ sparse.diags_array(1 / ranges)
        keys, mean = scaled @ multipliers, shares @ scaled
        variances = np.maximum(shares @ scaled.multiply(scaled) - mean**2, 0)
        roots = np.sqrt(shares).astype(rows.dtype)
        factors = sketched(centered(scaled, mean.astype(rows.dtype), roots))
        mean = shares @ rows
    else:
        factors = rows.toarray() if sparse.issparse(rows) else rows
        # Sums are taken from the first row, so that a large offset costs no precision.
        origin, keys = factors[0].copy(), np.empty(len(shares))
        shift, variances = np.zeros((2, len(ranges)))
        _standardize(
            factors, shares, origin, 1 / ranges, multipliers, keys, shift, variances
        )
        mean = origin + shift * ranges
    return RowGroup(_count(keys, shares), weight, mean, variances, factors)


def row_groups(rows: Array, weights: Array, starts: Array, ranges: Array) -> RowGroup:
    """Do the same for consecutive runs of narrow rows, with a factor for each feature."""
    n_groups, n_features = len(starts) - 1, len(ranges)
    origins, totals = rows[starts[:-1]], np.add.reduceat(weights, starts[:-1])
    shares, counts = weights / totals.repeat(np.diff(starts)), np.empty(n_groups)
    shifts, variances = np.zeros((2, n_groups, n_features))
    factors = np.zeros((n_groups, n_features, n_features))
    constants = origins, 1 / ranges, key_multipliers(n_features)
    _summarize_runs(rows, shares, starts, *constants, counts, shifts, variances, factors)
    # Runs with more rows than features have left their covariances there.
    long = np.diff(starts) > n_features
    factors[long] = factors_of(factors[long])
    return RowGroup(counts, totals, origins + shifts * ranges, variances, factors)


@kernel
def _summarize_runs(
    rows: Array,
    shares: Array,
    starts: Array,
    origins: Array,
    scaling: Array,
    multipliers: Array,
    counts: Array,
    shifts: Array,
    variances: Array,
    matrices: Array,
) -> None:
    n_features = rows.shape[1]
    for run in range(len(counts)):
        own, own_shares = (
            rows[starts[run] : starts[run + 1]],
            shares[starts[run] : starts[run + 1]],
        )
        keys = np.empty(len(own))
        _standardize(
            own,
            own_shares,
            origins[run],
            scaling,
            multipliers,
            keys,
            shifts[run],
            variances[run],
        )
        counts[run] = _count(keys, own_shares)
        factors = np.empty(own.shape) if len(own) > n_features else matrices[run]
        for row in range(len(own)):
            for k in range(n_features):
                factors[row, k] = own[row, k]
        if len(own) > n_features:
            np.dot(factors.T, factors, matrices[run])


@kernel
def _standardize(
    rows: Array,
    shares: Array,
    origin: Array,
    scaling: Array,
    multipliers: Array,
    keys: Array,
    shift: Array,
    variances: Array,
) -> None:
    """Turn rows into factors, and fill in the last three. Equal rows get equal keys."""
    n_rows, n_features = rows.shape
    for row in range(n_rows):
        key, share = 0.0, shares[row]
        for k in range(n_features):
            value = (rows[row, k] - origin[k]) * scaling[k]
            rows[row, k] = value
            key += value * multipliers[k]
            shift[k] += share * value
        keys[row] = key
    for row in range(n_rows):
        root = math.sqrt(shares[row])
        for k in range(n_features):
            factor = root * (rows[row, k] - shift[k])
            rows[row, k] = factor
            variances[k] += factor * factor


@kernel
def _count(keys: Array, shares: Array) -> float:
    """Return Kish's effective sample size, with equal rows merged into one."""
    size, bits, total = 2 * len(keys) + 1, keys.view(np.uint64), 0.0
    # A hash table of the keys, and the sum of each one's shares.
    found, merged = np.empty(size), np.empty(size)
    for slot in range(size):
        merged[slot] = 0
    for at in range(len(keys)):
        scrambled = (bits[at] * np.uint64(_SCRAMBLE)) >> np.uint64(32)
        slot = (int(np.intp(scrambled)) * size) >> 32
        while merged[slot] > 0 and found[slot] != keys[at]:
            slot = slot + 1 if slot + 1 < size else 0
        found[slot] = keys[at]
        merged[slot] += shares[at]
    for slot in range(size):
        total += merged[slot] * merged[slot]
    return 1 / total


@functools.lru_cache(maxsize=1)
def key_multipliers(n_features: int) -> Array:
    """Return what to multiply rows by, for keys that only equal rows share."""
    return np.random.default_rng(0).uniform(1, 2, n_features)
