"""Which rows are copies of each other."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import gen_batches

from sksom._base.arrays import Values, module_of
from sksom._base.devices import on_host
from sksom._base.jit import LEAST_COMPILED_VALUES, kernel, read_only
from sksom._base.types import Array

_BLOCK_VALUES = 2**21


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


class Distinct(NamedTuple):
    """Rows with their copies merged, in an order that their values alone decide."""

    first_rows: Array
    of_rows: Array  # each row's position among those
    weights: Array  # of the copies together

    @classmethod
    def of(cls, rows: Any, dtype: np.dtype, weights: Array | None = None) -> Self:
        """The rows are an array, a CSR matrix or a tensor."""
        n_rows, n_features = rows.shape
        size = n_rows if issparse(rows) else max(_BLOCK_VALUES // n_features, 1)
        keys, places = np.empty(n_rows, np.int64), np.empty(n_rows)
        for part in gen_batches(n_rows, size):
            block = on_host(rows[part]).astype(dtype, copy=False)
            keys[part], places[part] = row_keys(block), along_a_line(block)
        _, first, of_rows = np.unique(keys, return_index=True, return_inverse=True)
        # Unlike the keys, a projection hardly changes with rounding.
        order, ranks = places[first].argsort(), np.empty(len(first), np.intp)
        ranks[order] = np.arange(len(first))
        of_rows = ranks[of_rows]
        return cls(first[order], of_rows, np.bincount(of_rows, weights).astype(float))

    def by(self, targets: Array, weights: Array | None) -> Self:
        """Tell apart the equal rows whose targets differ."""
        if len(self.first_rows) == len(targets):
            return self
        ranks = np.unique(row_keys(targets.astype(float)), return_inverse=True)[1]
        _, first, of_rows = np.unique(
            self.of_rows * len(ranks) + ranks, return_index=True, return_inverse=True
        )
        return type(self)(first, of_rows, np.bincount(of_rows, weights).astype(float))


def along_a_line(rows: Any) -> Array:
    """Return the rows' places on a fixed line, on which near copies lie close together."""
    line = np.sin(np.arange(1, rows.shape[1] + 1, dtype=rows.dtype))
    if np.isnan(places := rows @ line).any():
        filled = rows.copy()
        np.nan_to_num(filled.data if issparse(filled) else filled, copy=False)
        return filled @ line
    return places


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
