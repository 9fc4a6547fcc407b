"""Which rows are copies of each other."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sksom._base.arrays import Values, module_of
from sksom._base.jit import LEAST_COMPILED_VALUES, kernel, read_only
from sksom._base.types import Array


def row_keys(rows: Any, multipliers: Values = None) -> Values:
    """Return 64 bits for each row of floats, which only equal rows share.

    This is multilinear hashing of the values' bits, so rounding plays no part. NaN equals
    NaN, and -0 equals 0. Rows on a device bring their `key_multipliers` along.
    """
    if multipliers is None:
        multipliers = key_multipliers(rows.shape[-1])
    if issparse(rows):
        terms = _terms(rows.data, multipliers[:, rows.indices])
        return np.diff(np.r_[0, terms.cumsum()][rows.indptr])
    if module_of(rows) is not np or rows.size < LEAST_COMPILED_VALUES:
        return _terms(rows, multipliers).sum(axis=-1)
    keys, integers = np.empty(rows.shape[:-1], np.int64), f"i{rows.itemsize}"
    bits = read_only(rows).reshape(-1, rows.shape[-1]).view(integers)
    infinity, nan = np.array([np.inf, np.nan], rows.dtype).view(integers)
    _fill_keys(bits, multipliers, np.iinfo(integers).max, infinity, nan, keys.reshape(-1))
    return keys


def along_a_line(rows: Any) -> Array:
    """Return the rows' places on a fixed line, on which near copies lie close together."""
    return rows @ np.sin(np.arange(1, rows.shape[1] + 1, dtype=rows.dtype))


@lru_cache(maxsize=1)
def key_multipliers(n_features: int) -> Array:
    """Return an odd number for each column's 64 bits, and one for their upper half."""
    return np.random.default_rng(0).integers(2**63, size=(2, n_features)) | 1


def _terms(values: Values, multipliers: Values) -> Values:
    module = module_of(values)
    plain = module.nan_to_num(values + 0.0, nan=np.nan)  # -0 + 0 is 0, and all NaN are one
    if values.itemsize == 4:
        return plain.view(module.int32) * multipliers[0]
    bits = plain.view(module.int64)
    return bits * multipliers[0] + (bits >> 32) * multipliers[1]


@kernel
def _fill_keys(
    bits: Array, multipliers: Array, unsigned: int, infinity: int, nan: int, keys: Array
) -> None:
    """Sum each row's `_terms`."""
    for row in range(len(bits)):
        key = 0
        for k in range(bits.shape[1]):
            size = bits[row, k] & unsigned
            plain = np.int64(nan if size > infinity else bits[row, k] * (size > 0))
            key += plain * multipliers[0, k]
            if bits.itemsize > 4:
                key += (plain >> 32) * multipliers[1, k]
        keys[row] = key
