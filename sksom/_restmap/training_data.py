"""Open the rows of a fit, in memory or in Dask, and set the extreme ones aside."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sksom._backends import Rows, TrainingRows
from sksom._backends.engine import Engine
from sksom._backends.stored_rows import stays_sparse
from sksom._base.estimator import is_auto
from sksom._base.sampling import Sampler
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._input.checks import check_grid_shape, check_total_weight
from sksom._input.dask import check_chunk
from sksom._restmap.initialization import automatic_size
from sksom._restmap.screening import (
    Screening,
    StreamPast,
    exceed,
    least_steps,
    screen,
    sorted_sample,
)

_SAMPLE_ROWS = 16_384
_SAMPLE_ROWS_PER_UNIT = 40
_LEAST_SAMPLE_ROWS = 1024


class TrainingData(NamedTuple):
    rows: Rows  # what batches are drawn from
    sampler: Sampler
    whole: TrainingRows  # the same, unless those are a sample
    n_rows: int  # that count: with a value, a weight and no extreme value
    sparse: bool
    bounds: Array  # the least and greatest value of each column
    steps: Array  # the least difference between a column's values, or infinity
    screening: Screening
    engine: Engine


def count_units(grid_shape: Any, n_rows: int, n_features: int) -> int:
    """Return about how many units the map will have."""
    if is_auto(grid_shape):
        return round(automatic_size(n_rows))
    return math.prod(check_grid_shape(grid_shape, n_features))


@contextmanager
def data_in_memory(
    table: Table,
    weights: Array | None,
    engine: Engine,
    rng: np.random.Generator,
    past: StreamPast | None = None,
) -> Iterator[TrainingData]:
    n_rows, n_features = table.values.shape
    sampler = Sampler(n_rows, table.training_weights(weights), rng)
    check_total_weight(sampler.total_weight)
    with engine.open(table, sampler.weights) as rows:
        bounds, ordered = rows.bounds(), sorted_sample(rows, sampler, n_features)
        found = Screening()
        if not engine.metric.spherical:  # rows of length 1 have no extreme values
            found = screen(table, sampler, bounds, ordered, past)
        if found.weights is not None:
            sampler, rows = (
                Sampler(n_rows, found.weights, rng),
                rows.reweighted(found.weights),
            )
            bounds = rows.bounds()
        steps = least_steps(ordered, np.vstack([bounds, past.bounds]) if past else bounds)
        sparse = stays_sparse(table.values)
        yield TrainingData(
            rows, sampler, rows, sampler.n_rows, sparse, bounds, steps, found, engine
        )


@contextmanager
def data_in_dask(
    X: Any,
    weights: Any,
    engine: Callable[[int, int], Engine],
    rng: np.random.Generator,
    grid_shape: Any,
) -> Iterator[TrainingData]:
    from sksom._backends.dask import DaskRows

    count_units(grid_shape, 0, X.shape[1])  # refuses a bad shape before any pass
    # However small its chunks, the whole is taken to be large.
    large = partial(engine, sys.maxsize, sys.maxsize)
    here, whole = large(), DaskRows(X, weights, large, check_chunk)
    check_total_weight(whole.total_weight)
    n_units = count_units(grid_shape, whole.n_rows, X.shape[1])
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_UNIT * n_units)
    sample, shares = whole.sample(
        min(size, max(whole.n_rows // 4, _LEAST_SAMPLE_ROWS)), rng
    )
    with data_in_memory(check_chunk(sample), shares, here, rng) as data:
        limits = data.screening.limits
        if limits is not None and exceed(whole.bounds(), limits):
            whole = DaskRows(X, weights, large, check_chunk, limits)
        yield data._replace(whole=whole, n_rows=whole.n_rows, bounds=whole.bounds())
