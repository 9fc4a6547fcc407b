"""One call of fit or partial_fit: from rows and an earlier state to a fitted state."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from sksom._backends import Rows, TrainingRows
from sksom._backends.engine import Engine
from sksom._backends.stored_rows import stays_sparse
from sksom._base import is_auto
from sksom._core.activities import Moments
from sksom._core.density import prior_variance
from sksom._core.grid import Grid
from sksom._core.initialization import (
    automatic_shape,
    automatic_size,
    initial_prototypes,
    mean_imputed,
)
from sksom._core.metric import METRICS
from sksom._core.sampling import Sampler
from sksom._core.table import Table
from sksom._core.train_config import Progress, Step, sample_size
from sksom._core.types import Array
from sksom._core.unit_stats import UnitStats
from sksom._input.checks import (
    check_bounds,
    check_grid_shape,
    check_initial_prototypes,
    check_total_weight,
)
from sksom._input.dask import check_chunk
from sksom._restmap.loop import MapState, train
from sksom._restmap.params import make_config

_STREAM_HISTORY_STEPS = 10_000
# A Dask fit takes its early steps on a sample, and so many last ones on every row.
_WHOLE_STEPS = 2
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_UNIT, _LEAST_SAMPLE_ROWS = 16_384, 40, 1024


class TrainingData(NamedTuple):
    rows: Rows  # what batches are drawn from
    sampler: Sampler
    whole: TrainingRows  # the same, unless those are a sample
    n_rows: int
    sparse: bool


@contextmanager
def data_in_memory(
    table: Table, weights: Array | None, engine: Engine, rng: np.random.Generator
) -> Iterator[TrainingData]:
    sampler = Sampler(table.values.shape[0], table.training_weights(weights), rng)
    check_total_weight(sampler.total_weight)
    with engine.open(table, sampler.weights) as rows:
        yield TrainingData(rows, sampler, rows, sampler.n_rows, stays_sparse(table.values))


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
    sample, weights = whole.sample(
        min(size, max(whole.n_rows // 4, _LEAST_SAMPLE_ROWS)), rng
    )
    with data_in_memory(check_chunk(sample), weights, engine, rng) as data:
        yield data._replace(whole=whole, n_rows=whole.n_rows)


class Fit:
    """``known`` has the estimator's attributes; with ``resume``, those of a fitted map."""

    def __init__(
        self, known: dict[str, Any], data: TrainingData, *, resume: bool, stream: bool
    ) -> None:
        self._known, self._data, self._stream = known, data, stream
        self._streamed = resume and stream
        self._rows_before = known["_rows_seen"] if self._streamed else 0
        self._geometry = {name: known[name] for name in ("topology", "boundary", "metric")}
        self._grid, self._state = self._resume() if resume else self._start()
        self._steps_before = len(self._state.progress.radii)
        self.config = make_config(known, self._grid, warm=resume and not stream)
        if data.whole is not data.rows:
            self.config = replace(self.config, whole_steps=_WHOLE_STEPS)
        too_few = data.n_rows < self.config.stream_ordering_rows
        self.follows_stream = stream and (resume or too_few)

    def steps(self) -> Iterable[Step]:
        sampler, progress = self._data.sampler, self._state.progress
        if self.follows_stream:
            return self.config.stream_steps(sampler, progress, self._rows_before)
        steps = self.config.fit_steps(sampler, progress)
        return tqdm(
            steps, "ReSTMap", self.config.max_iter, disable=not self._known["verbose"]
        )

    def take(self, steps: Iterable[Step]) -> None:
        train(self._state, self._data.rows, self._data.whole, steps, self.config)

    def result(self) -> dict[str, Any]:
        """Return the fitted attributes, as if training ended here."""
        state, config, stats = self._state, self.config, self._earlier_stats()
        assignment = self._data.whole.summarize(self._on_metric(state.prototypes), stats)
        moments = state.moments if self._streamed and state.moments else assignment.moments
        scaled = moments.pooled() if config.self_adaptation == "never" else moments
        selectivities, offsets = scaled.scaling(
            config.activity_median, config.activity_spread
        )
        kept = slice(-_STREAM_HISTORY_STEPS if self._stream else None, None)
        new_steps = len(state.progress.radii) - self._steps_before
        return {
            "prototypes_": state.prototypes,
            "grid_shape_": (self._grid.rows, self._grid.cols),
            "unit_coordinates_": self._grid.coordinates(),
            "labels_": assignment.labels,
            "selectivities_": selectivities,
            "activity_offsets_": offsets,
            "history_": {
                "energy": np.array(state.progress.energies[kept]),
                "radius": np.array(state.progress.radii[kept]),
            },
            "n_iter_": new_steps + (self._known["n_iter_"] if self._streamed else 0),
            "_geometry": self._geometry,
            "_rows_seen": self._rows_before + self._data.n_rows,
            "_bounds": state.bounds,
            "_moments": np.array(moments),
            "_solver_memory": dict(state.solver_memory),
            "_cells": stats._asdict(),
            "_prior_variance": prior_variance(stats, state.prototypes, self._grid),
        }

    def _start(self) -> tuple[Grid, MapState]:
        rows, sampler, init = self._data.rows, self._data.sampler, self._known["init"]
        shape, n_features = self._known["grid_shape"], self._known["n_features_in_"]
        if not is_auto(shape):
            check_grid_shape(shape, n_features)
        bounds = self._data.whole.bounds()
        check_bounds(bounds, self._known.get("feature_names_in_"), self._stream)
        indices, weights = sampler.draw(sample_size(sampler.n_rows))
        sample = mean_imputed(rows.take(indices, weights).to_matrix(), weights, bounds)
        if is_auto(shape):
            shape = automatic_shape(self._data.n_rows, sample, weights)
        shape = check_grid_shape(shape, n_features)
        grid = Grid.named(shape, self._geometry)
        if isinstance(init, str):
            start = initial_prototypes(init, grid, sample, weights, sampler.rng)
            start = np.clip(start, *bounds).astype(rows.dtype, copy=False)
        else:
            start = check_initial_prototypes(init, shape, n_features, rows.dtype)
        start = self._on_metric(start)
        return grid, MapState(start, _spanning(bounds, start))

    def _resume(self) -> tuple[Grid, MapState]:
        known, shape = self._known, self._known["grid_shape_"]
        same_shape = is_auto(known["grid_shape"]) or shape == check_grid_shape(
            known["grid_shape"], known["n_features_in_"]
        )
        if not same_shape or known["_geometry"] != self._geometry:
            raise ValueError(
                "grid_shape, topology, boundary and metric cannot change while a map "
                "goes on learning. Call fit with warm_start=False for a new map."
            )
        prototypes = known["prototypes_"].astype(self._data.rows.dtype, copy=False)
        bounds = _spanning(self._data.whole.bounds(), known["_bounds"])
        state = MapState(self._on_metric(prototypes), bounds)
        if self._stream:
            history = known["history_"]
            state.progress = Progress(
                history["radius"].tolist(), history["energy"].tolist()
            )
            state.moments = Moments(*known["_moments"])
            state.solver_memory = dict(known["_solver_memory"])
        return Grid.named(shape, self._geometry), state

    def _on_metric(self, prototypes: Array) -> Array:
        return METRICS[self._known["metric"]].prepare_prototypes(prototypes)

    def _earlier_stats(self) -> UnitStats:
        prototypes, new_rows = self._state.prototypes, self._data.n_rows
        if not self._streamed:
            return UnitStats.empty(prototypes, self._data.sparse)
        retention = self.config.stream_retention(new_rows, self._rows_before + new_rows)
        return UnitStats(**self._known["_cells"]).faded(retention, prototypes.dtype)


def _spanning(bounds: Array, points: Array) -> Array:
    return np.stack(
        [
            np.minimum(bounds[0], points.min(axis=0)),
            np.maximum(bounds[1], points.max(axis=0)),
        ]
    )
