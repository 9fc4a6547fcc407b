"""Where training starts: a new map, or an earlier one."""

from typing import Any

import numpy as np

from sksom._backends import Rows
from sksom._base.estimator import is_auto
from sksom._base.sampling import Sampler
from sksom._base.types import Array
from sksom._input.checks import check_grid_shape, check_initial_prototypes
from sksom._model.grid import Grid
from sksom._model.metric import METRICS, Metric
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.initialization import automatic_shape, initial_prototypes, mean_imputed
from sksom._restmap.loop import MapState
from sksom._restmap.params import MapParams
from sksom._restmap.train_config import sample_size
from sksom._restmap.training_data import TrainingData


def grid_for(params: MapParams, data: TrainingData, earlier: FittedMap | None) -> Grid:
    shape = params.grid_shape
    if is_auto(shape) and earlier:
        shape = earlier.grid.shape
    elif is_auto(shape):
        shape = automatic_shape(data.n_rows, *_drawn(data.rows, data.sampler, data.bounds))
    shape = check_grid_shape(shape, data.bounds.shape[1])
    grid = Grid.named(shape, params.topology, params.boundary)
    if earlier and (grid, METRICS[params.metric]) != (earlier.grid, earlier.metric):
        raise ValueError(
            "grid_shape, topology, boundary and metric cannot change while a map "
            "goes on learning. Call fit with warm_start=False for a new map."
        )
    return grid


def first_state(
    params: MapParams,
    grid: Grid,
    metric: Metric,
    rows: Rows,
    sampler: Sampler,
    bounds: Array,
) -> MapState:
    if isinstance(params.init, str):
        start = initial_prototypes(
            params.init, grid, *_drawn(rows, sampler, bounds), sampler.rng
        )
        start = np.clip(start, *bounds).astype(rows.dtype, copy=False)
    else:
        start = check_initial_prototypes(
            params.init, grid.shape, bounds.shape[1], rows.dtype
        )
    codebook = metric.prepare_prototypes(start)
    return MapState(
        grid, metric, start if keeps_init(params) else codebook, spanning(bounds, codebook)
    )


def keeps_init(params: MapParams) -> bool:
    return params.max_iter == 0 and not isinstance(params.init, str)


def spanning(bounds: Array, points: Array) -> Array:
    low, high = points.min(axis=0), points.max(axis=0)
    return np.stack([np.minimum(bounds[0], low), np.maximum(bounds[1], high)])


def _drawn(rows: Rows, sampler: Sampler, bounds: Array) -> tuple[Any, Array]:
    indices, weights = sampler.draw(sample_size(sampler.n_rows))
    return mean_imputed(rows.take(indices, weights).to_matrix(), weights, bounds), weights
