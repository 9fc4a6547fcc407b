"""One call of fit or partial_fit: from rows, and perhaps an earlier map, to a map."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from sksom._backends import Assignment
from sksom._backends.array.host import NumpyArrays
from sksom._base.estimator import is_auto
from sksom._base.types import Array
from sksom._input.checks import check_bounds, check_grid_shape, check_initial_prototypes
from sksom._model.activities import Moments
from sksom._model.grid import Grid
from sksom._model.metric import METRICS
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.initialization import automatic_shape, initial_prototypes, mean_imputed
from sksom._restmap.loop import MapState, train
from sksom._restmap.params import MapParams, make_config
from sksom._restmap.row_sample import RowSample
from sksom._restmap.separation import separated
from sksom._restmap.summary import Summarizer, Summary
from sksom._restmap.train_config import Progress, Step, sample_size
from sksom._restmap.training_data import TrainingData

_STREAM_HISTORY_STEPS = 10_000
# A Dask fit takes its early steps on a sample, and the last ones on every row.
_WHOLE_STEPS = 2


class Checkpoint(NamedTuple):
    """A fitted map, and all that it takes to go on learning."""

    fitted: FittedMap
    summary: Summary
    moments: Moments
    solver_memory: dict[str, Array]
    n_rows_seen: int
    n_recent_extremes: float


class Fit:
    """Trains a new map, or goes on from ``earlier``: as a stream, or as a warm start."""

    def __init__(
        self,
        params: MapParams,
        data: TrainingData,
        earlier: Checkpoint | None,
        *,
        stream: bool,
        feature_names: Array | None,
    ) -> None:
        self._params, self._data, self._stream = params, data, stream
        self._metric = METRICS[params.metric]
        self._keeps_init = params.max_iter == 0 and not isinstance(params.init, str)
        # A warm start takes over the prototypes alone.
        self._past = earlier if stream else None
        self._rows_before = self._past.n_rows_seen if self._past else 0
        self._state = self._resume(earlier) if earlier else self._start(feature_names)
        self._grid = self._state.grid
        # The steps of a Dask fit end with sums that come to the host.
        self._place = data.rows.place
        if data.whole is not data.rows:
            self._place = NumpyArrays(data.rows.dtype, data.rows.workers)
        self._state = self._state.moved(lambda *parts: self._place.send(parts)[0])
        self._steps_before = len(self._state.progress.radii)
        self.config = make_config(params, self._grid, warm=bool(earlier) and not stream)
        if data.whole is not data.rows:
            self.config = replace(self.config, whole_steps=_WHOLE_STEPS)
        too_few = data.n_rows < self.config.stream_ordering_rows and not self._keeps_init
        self.follows_stream = stream and (bool(earlier) or too_few)

    def steps(self) -> Iterable[Step]:
        sampler, progress = self._data.sampler, self._state.progress
        if self.follows_stream:
            return self.config.stream_steps(sampler, progress, self._rows_before)
        steps = self.config.fit_steps(sampler, progress)
        return tqdm(
            steps, "ReSTMap", self.config.max_iter, disable=not self._params.verbose
        )

    def take(self, steps: Iterable[Step]) -> None:
        train(
            self._state, self._data.rows, self._data.whole, steps, self.config, self._place
        )

    def result(self) -> tuple[Checkpoint, Array]:
        """Return the map as if training ended here, and the rows' BMUs."""
        state, config = replace(self._state), self.config
        state.resample(self._grid, self._metric, self._place)
        state = state.moved(self._place.fetch)
        summary, (labels, moments) = (
            self._streamed(state, self._past) if self._past else self._summarized(state)
        )
        scaled = moments.pooled() if config.self_adaptation == "never" else moments
        selectivities, offsets = scaled.scaling(
            config.activity_median, config.activity_spread
        )
        radii, energies = state.progress.radii, state.progress.energies
        kept = slice(-_STREAM_HISTORY_STEPS if self._stream else None, None)
        n_iter = len(radii) - self._steps_before
        fitted = FittedMap(
            grid=self._grid,
            metric=self._metric,
            prototypes=state.prototypes,
            selectivities=selectivities,
            activity_offsets=offsets,
            activity_median=config.activity_median,
            activity_spread=config.activity_spread,
            final_radius=radii[-1] if radii else config.schedule.end,
            mixture=summary.mixture,
            hits=summary.hits,
            bounds=state.bounds,
            history={"energy": np.array(energies[kept]), "radius": np.array(radii[kept])},
            n_iter=n_iter + (self._past.fitted.n_iter if self._past else 0),
        )
        n_rows = self._rows_before + self._data.n_rows
        memory, extremes = dict(state.solver_memory), self._data.screening.n_recent_extremes
        return Checkpoint(fitted, summary, moments, memory, n_rows, extremes), labels

    @cached_property
    def _sample(self) -> RowSample:
        return RowSample(self._data, self._grid.n_units)

    def _summarized(self, state: MapState) -> tuple[Summary, Assignment]:
        codebook = self._metric.prepare_prototypes(state.prototypes)
        rows, bmus = self._sample.dense(codebook)
        if state.progress.radii:  # prototypes that took no step stay as they were given
            moved = separated(codebook, self._grid, self._metric, rows, bmus)
            if moved is not codebook:
                codebook = state.prototypes = moved
                rows, bmus = self._sample.dense(codebook)
        summarizer = Summarizer(self._data, self._metric, codebook, state.bounds)
        return summarizer.anew(self._sample.leading, rows, bmus.units[:, 0])

    def _streamed(self, state: MapState, past: Checkpoint) -> tuple[Summary, Assignment]:
        codebook = self._metric.prepare_prototypes(state.prototypes)
        summarizer = Summarizer(self._data, self._metric, codebook, state.bounds)
        n_rows = self._data.n_rows
        retention = self.config.stream_retention(n_rows, self._rows_before + n_rows)
        summary, labels = summarizer.added_to(
            past.summary.faded(retention, self._data.steps),
            same_density=past.summary.outlasts(self._rows_before, n_rows)
            and past.fitted.prototypes.dtype == codebook.dtype
            and np.array_equal(state.bounds, past.fitted.bounds),
        )
        return summary, Assignment(labels, state.moments or past.moments)

    def _start(self, feature_names: Array | None) -> MapState:
        rows, sampler, init = self._data.rows, self._data.sampler, self._params.init
        shape, n_features = self._params.grid_shape, self._data.bounds.shape[1]
        if not is_auto(shape):
            check_grid_shape(shape, n_features)
        bounds = self._data.bounds
        check_bounds(bounds, feature_names, self._stream)
        indices, weights = sampler.draw(sample_size(sampler.n_rows))
        sample = mean_imputed(rows.take(indices, weights).to_matrix(), weights, bounds)
        if is_auto(shape):
            shape = automatic_shape(self._data.n_rows, sample, weights)
        grid = self._grid_of(shape)
        if isinstance(init, str):
            start = initial_prototypes(init, grid, sample, weights, sampler.rng)
            start = np.clip(start, *bounds).astype(rows.dtype, copy=False)
        else:
            start = check_initial_prototypes(init, grid.shape, n_features, rows.dtype)
        codebook = self._metric.prepare_prototypes(start)
        return MapState(
            grid, start if self._keeps_init else codebook, _spanning(bounds, codebook)
        )

    def _resume(self, earlier: Checkpoint) -> MapState:
        fitted, shape = earlier.fitted, self._params.grid_shape
        grid = self._grid_of(fitted.grid.shape if is_auto(shape) else shape)
        if (grid, self._metric) != (fitted.grid, fitted.metric):
            raise ValueError(
                "grid_shape, topology, boundary and metric cannot change while a map "
                "goes on learning. Call fit with warm_start=False for a new map."
            )
        dtype = self._data.rows.dtype
        as_given = self._params.max_iter == 0 and not self._stream
        start = fitted.prototypes.astype(dtype) if as_given else fitted.codebook(dtype)
        state = MapState(grid, start, _spanning(self._data.bounds, fitted.bounds))
        if self._stream:
            state.progress = Progress(
                fitted.history["radius"].tolist(),
                fitted.history["energy"].tolist(),
                fitted.final_radius,
            )
            state.moments, state.solver_memory = (
                earlier.moments,
                dict(earlier.solver_memory),
            )
        return state

    def _grid_of(self, shape: object) -> Grid:
        shape = check_grid_shape(shape, self._data.bounds.shape[1])
        return Grid.named(shape, self._params.topology, self._params.boundary)


def _spanning(bounds: Array, points: Array) -> Array:
    return np.stack(
        [
            np.minimum(bounds[0], points.min(axis=0)),
            np.maximum(bounds[1], points.max(axis=0)),
        ]
    )
