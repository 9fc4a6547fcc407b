"""Open the rows of a fit, in memory or in Dask, and set the extreme ones aside."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from sksom._backends import Rows, TrainingRows
from sksom._backends.engine import Engine
from sksom._backends.stored_rows import cells_beyond, stays_sparse
from sksom._base import is_auto
from sksom._core.extremes import (
    extreme_limits,
    fences_of_range,
    fences_of_sample,
    mode_rows,
    suspect_limits,
)
from sksom._core.initialization import automatic_size
from sksom._core.sampling import Sampler
from sksom._core.table import Table
from sksom._core.train_config import sample_size
from sksom._core.types import Array
from sksom._input.checks import check_grid_shape, check_total_weight
from sksom._input.dask import check_chunk

_SAMPLE_ROWS, _SAMPLE_ROWS_PER_UNIT, _LEAST_SAMPLE_ROWS = 16_384, 40, 1024
# The columns are inspected in a sample of about this many values.
_INSPECTED_VALUES, _LEAST_INSPECTED_ROWS = 2**18, 32
# Fewer rows do not tell what is extreme.
_LEAST_SCREENED_ROWS = 20
# In a stream, extreme rows make a mode if enough of them come within so many rows.
_STREAM_WINDOW = 1000


class StreamPast(NamedTuple):
    bounds: Array
    n_rows: int
    n_recent_extremes: float


class TrainingData(NamedTuple):
    rows: Rows  # what batches are drawn from
    sampler: Sampler
    whole: TrainingRows  # the same, unless those are a sample
    n_rows: int  # that count: with a value, a weight and no extreme value
    sparse: bool
    bounds: Array  # the least and greatest value of each column
    steps: Array  # the least difference between a column's values, or infinity
    n_recent_extremes: float


@contextmanager
def data_in_memory(
    table: Table,
    weights: Array | None,
    engine: Engine,
    rng: np.random.Generator,
    past: StreamPast | None = None,
) -> Iterator[TrainingData]:
    with _screened(table, weights, engine, rng, past) as (data, _):
        yield data


@contextmanager
def data_in_dask(
    X: Any, weights: Any, engine: Engine, rng: np.random.Generator, grid_shape: Any
) -> Iterator[TrainingData]:
    from sksom._backends.dask import DaskRows

    shape = None if is_auto(grid_shape) else check_grid_shape(grid_shape, X.shape[1])
    whole = DaskRows(X, weights, engine, check_chunk)
    check_total_weight(whole.total_weight)
    n_units = automatic_size(whole.n_rows) if shape is None else shape[0] * shape[1]
    size = max(_SAMPLE_ROWS, round(_SAMPLE_ROWS_PER_UNIT * n_units))
    sample, shares = whole.sample(
        min(size, max(whole.n_rows // 4, _LEAST_SAMPLE_ROWS)), rng
    )
    with _screened(check_chunk(sample), shares, engine, rng, None) as (data, limits):
        if limits is not None and _exceed(whole.bounds(), limits):
            whole = DaskRows(X, weights, engine, check_chunk, limits)
        yield data._replace(whole=whole, n_rows=whole.n_rows, bounds=whole.bounds())


@contextmanager
def _screened(
    table: Table,
    weights: Array | None,
    engine: Engine,
    rng: np.random.Generator,
    past: StreamPast | None,
) -> Iterator[tuple[TrainingData, Array | None]]:
    """Yield the data with a weight of 0 for extreme rows, and the limits of the others."""
    n_rows = table.values.shape[0]
    sampler = Sampler(n_rows, table.training_weights(weights), rng)
    check_total_weight(sampler.total_weight)
    recent = past.n_recent_extremes * (1 - 1 / _STREAM_WINDOW) ** n_rows if past else 0.0
    with engine.open(table, sampler.weights) as rows:
        bounds, ordered = (
            rows.bounds(),
            _sorted_sample(rows, sampler, table.values.shape[1]),
        )
        limits, enough = None, mode_rows(sampler.n_rows)
        if engine.metric.spherical:  # rows of length 1 have no extreme values
            pass
        elif past and past.n_rows >= _LEAST_SCREENED_ROWS:
            limits = fences_of_range(past.bounds)
            enough = max(mode_rows(max(sampler.n_rows, _STREAM_WINDOW)) - recent, 1)
        elif sampler.n_rows >= _LEAST_SCREENED_ROWS:
            limits = fences_of_sample(ordered)
        if limits is not None and _exceed(bounds, limits):
            weights = np.ones(n_rows) if sampler.weights is None else sampler.weights.copy()
            suspects = cells_beyond(table.values, suspect_limits(limits), weights)
            recent += len(suspects.rows_beyond(limits))
            counts = weights[suspects.rows] * (sampler.n_rows / sampler.total_weight)
            limits = extreme_limits(limits, suspects, counts, sampler.n_rows, enough)
            if _exceed(bounds, limits):
                weights[suspects.rows_beyond(limits)] = 0
                sampler, rows = Sampler(n_rows, weights, rng), rows.reweighted(weights)
                bounds = rows.bounds()
        steps = _least_steps(
            ordered, bounds if past is None else np.vstack([bounds, past.bounds])
        )
        sparse = stays_sparse(table.values)
        yield (
            TrainingData(
                rows, sampler, rows, sampler.n_rows, sparse, bounds, steps, recent
            ),
            limits,
        )


def _sorted_sample(rows: Rows, sampler: Sampler, n_features: int) -> Array:
    """Return some rows with each column sorted. The fit's random numbers stay unused."""
    size = max(_INSPECTED_VALUES // n_features, _LEAST_INSPECTED_ROWS)
    indices = sampler.spread_evenly(min(size, sample_size(sampler.n_rows)))
    return np.sort(rows.take(indices).to_numpy(), axis=0)


def _least_steps(ordered: Array, ends: Array) -> Array:
    values = np.sort(np.vstack([ordered, np.where(np.isinf(ends), np.nan, ends)]), axis=0)
    steps = np.diff(values, axis=0)
    rounding = 16 * np.finfo(values.dtype).eps * np.abs(values[1:])
    return np.where(steps > rounding, steps, np.inf).min(axis=0).astype(np.float64)


def _exceed(bounds: Array, limits: Array) -> bool:
    return bool(np.any((bounds[0] < limits[0]) | (bounds[1] > limits[1])))
