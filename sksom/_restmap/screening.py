"""Inspect the columns before training: extreme values, and the steps between values."""

from typing import NamedTuple

import numpy as np

from sksom._backends import Rows
from sksom._backends.stored_rows import cells_beyond
from sksom._base.sampling import Sampler
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._model.extremes import (
    extreme_limits,
    fences_of_range,
    fences_of_sample,
    mode_rows,
    suspect_limits,
)
from sksom._restmap.train_config import sample_size

# The sample in which the columns are inspected.
_INSPECTED_VALUES = 2**18
_LEAST_INSPECTED_ROWS = 32
# Fewer rows do not tell what is extreme.
_LEAST_SCREENED_ROWS = 20
# In a stream, extreme rows make a mode if enough of them fall in one window.
_STREAM_WINDOW = 1000


class StreamPast(NamedTuple):
    bounds: Array
    n_rows: int
    n_recent_extremes: float


class Screening(NamedTuple):
    limits: Array | None = None  # of the values that are not extreme
    weights: Array | None = None  # with 0 for the extreme rows, if there are any
    n_recent_extremes: float = 0.0


def screen(
    table: Table, sampler: Sampler, bounds: Array, ordered: Array, past: StreamPast | None
) -> Screening:
    """Find the rows that have an extreme value."""
    n_rows = sampler.n_rows
    recent = past.n_recent_extremes * (1 - 1 / _STREAM_WINDOW) ** n_rows if past else 0.0
    if past and past.n_rows >= _LEAST_SCREENED_ROWS:
        fences = fences_of_range(past.bounds)
        enough = max(mode_rows(max(n_rows, _STREAM_WINDOW)) - recent, 1)
    elif n_rows >= _LEAST_SCREENED_ROWS:
        fences, enough = fences_of_sample(ordered), mode_rows(n_rows)
    else:
        return Screening()
    if not exceed(bounds, fences):
        return Screening(fences, None, recent)

    weights = np.ones(n_rows) if sampler.weights is None else sampler.weights.copy()
    suspects = cells_beyond(table.values, suspect_limits(fences), weights)
    counts = weights[suspects.rows] * (n_rows / sampler.total_weight)
    limits = extreme_limits(fences, suspects, counts, n_rows, enough)
    weights[suspects.rows_beyond(limits)] = 0
    recent += len(suspects.rows_beyond(fences))
    return Screening(limits, weights if exceed(bounds, limits) else None, recent)


def sorted_sample(rows: Rows, sampler: Sampler, n_features: int) -> Array:
    """Return some rows with each column sorted. The fit's random numbers stay unused."""
    size = max(_INSPECTED_VALUES // n_features, _LEAST_INSPECTED_ROWS)
    indices = sampler.spread_evenly(min(size, sample_size(sampler.n_rows)))
    return np.sort(rows.take(indices).to_numpy(), axis=0)


def least_steps(ordered: Array, ends: Array) -> Array:
    values = np.sort(np.vstack([ordered, np.where(np.isinf(ends), np.nan, ends)]), axis=0)
    steps = np.diff(values, axis=0)
    rounding = 16 * np.finfo(values.dtype).eps * np.abs(values[1:])
    return np.where(steps > rounding, steps, np.inf).min(axis=0).astype(np.float64)


def exceed(bounds: Array, limits: Array) -> bool:
    return bool(np.any((bounds[0] < limits[0]) | (bounds[1] > limits[1])))
