"""The statistics of one unit's rows, for all back ends."""

import functools
import math
from typing import Any

import numpy as np
from scipy import sparse

from sksom._backends.jit import kernel
from sksom._core.centering import centered
from sksom._core.low_rank import EXACT_SIZE, sketched
from sksom._core.types import Array
from sksom._core.unit_stats import RowGroup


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
    return RowGroup(_count(keys, keys.argsort(), shares), weight, mean, variances, factors)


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
def _count(keys: Array, order: Array, shares: Array) -> float:
    """Return Kish's effective sample size, with equal rows merged into one."""
    total = merged = 0.0
    for at in range(len(order)):
        if at and keys[order[at]] != keys[order[at - 1]]:
            total, merged = total + merged * merged, 0.0
        merged += shares[order[at]]
    return 1 / (total + merged * merged)


@functools.lru_cache(maxsize=1)
def key_multipliers(n_features: int) -> Array:
    """Return what to multiply rows by, for keys that only equal rows share."""
    return np.random.default_rng(0).uniform(1, 2, n_features)
