"""Group rows by their units, and sum up many units at once."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sksom._base.arrays import Values, like
from sksom._base.centering import squared_from
from sksom._base.copies import row_keys
from sksom._base.indexing import group_by_unit
from sksom._base.jit import LEAST_COMPILED_VALUES, kernel
from sksom._base.types import Array
from sksom._density.low_rank import MOST_BATCHED, exact_size
from sksom._density.projection import projected
from sksom._density.unit_stats import RowGroup, UnitStats


class Padded(NamedTuple):
    """Some units' rows, as (units, rows). Copies without a share even out their numbers."""

    units: Array
    weights: Array  # of each unit's rows together
    rows: Array
    shares: Array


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
        if n_rows <= 1:
            kinds = np.arange(len(units))
        elif rank < n_features:  # padding must not change how a unit's rows are compressed
            kinds += np.searchsorted([rank, exact_size(rank)], sizes)
        kinds += np.arange(len(units)) // MOST_BATCHED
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


def distinct_rows(batch: Padded, keys: Array) -> Array:
    """Return Kish's effective sample sizes, with equal rows merged into one."""
    order = keys.argsort(axis=1) + np.arange(0, keys.size, keys.shape[1])[:, None]
    keys, is_first = keys.take(order), np.ones(keys.shape, bool)
    np.not_equal(keys[:, 1:], keys[:, :-1], out=is_first[:, 1:])
    firsts = np.flatnonzero(is_first)
    merged = np.add.reduceat(batch.shares.take(order.ravel()), firsts)
    return 1 / np.bincount(firsts // keys.shape[1], merged**2)


def dense_row_groups(batch: Padded, rows: Array, axes: Array) -> RowGroup:
    """Sum up complete rows, given as (units, rows, features). They are used up."""
    if rows.size < LEAST_COMPILED_VALUES:
        keys, means, traces, factors = array_row_groups(rows, batch.shares, axes, None)
        return RowGroup(
            distinct_rows(batch, keys), batch.weights, means, traces, like(factors, rows)
        )
    counts, origins = distinct_rows(batch, row_keys(rows)), rows[:, 0].copy()
    shifts, traces = np.zeros(origins.shape), np.zeros(len(rows))
    _center(rows, batch.shares, origins, shifts, traces)
    return RowGroup(counts, batch.weights, origins + shifts, traces, projected(rows, axes))


def array_row_groups(
    rows: Values, shares: Values, axes: Values, multipliers: Values
) -> tuple[Values, ...]:
    """Do the same in whole arrays, and return keys, means, traces and factors."""
    factors = rows - rows[:, :1]
    shifts = shares[:, None] @ factors
    factors = (factors - shifts) * shares[..., None] ** 0.5
    means = (rows[:, :1] + shifts)[:, 0]
    traces = (factors**2).sum(axis=(1, 2))
    return row_keys(rows, multipliers), means, traces, projected(factors, axes)


def sparse_row_group(batch: Padded, rows: Any, axes: Array) -> RowGroup:
    """Do the same for one unit's CSR rows."""
    shares, along = batch.shares[0], rows @ axes.T
    mean = shares @ rows
    factors = (np.sqrt(shares)[:, None] * (along - shares @ along)).astype(rows.dtype)
    trace, counts = (
        shares @ squared_from(mean, rows),
        distinct_rows(batch, row_keys(rows)[None]),
    )
    return RowGroup(counts, batch.weights, mean[None], trace[None], factors[None])


@kernel
def _center(
    rows: Array, shares: Array, origins: Array, shifts: Array, traces: Array
) -> None:
    """Turn rows into factors. From the origins, a large offset costs no precision."""
    n_units, n_rows, n_features = rows.shape
    for unit in range(n_units):
        for row in range(n_rows):
            for k in range(n_features):
                rows[unit, row, k] -= origins[unit, k]
            for k in range(n_features):
                shifts[unit, k] += shares[unit, row] * rows[unit, row, k]
        for row in range(n_rows):
            root, squared = math.sqrt(shares[unit, row]), 0.0
            for k in range(n_features):
                rows[unit, row, k] = root * (rows[unit, row, k] - shifts[unit, k])
            for k in range(n_features):
                squared += np.float64(rows[unit, row, k]) ** 2
            traces[unit] += squared
