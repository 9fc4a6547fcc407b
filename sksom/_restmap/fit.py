"""One call of fit or partial_fit: from rows, and perhaps an earlier map, to a map."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from sksom._backends import Assignment
from sksom._backends.array.host import NumpyArrays
from sksom._base.types import Array
from sksom._input.checks import check_bounds
from sksom._model.activities import Moments
from sksom._model.metric import METRICS
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.loop import MapState, staged, take_step
from sksom._restmap.params import MapParams, make_config
from sksom._restmap.row_sample import RowSample
from sksom._restmap.separation import separated
from sksom._restmap.start import first_state, grid_for, keeps_init, spanning
from sksom._restmap.subspace import Subspace
from sksom._restmap.summary import Summarizer, Summary
from sksom._restmap.train_config import Progress, Step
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
        # A warm start takes over the prototypes alone.
        self._past = earlier if stream else None
        self._rows_before = self._past.fitted.n_rows_seen if self._past else 0
        if not earlier:
            check_bounds(data.bounds, feature_names, stream)
        self._grid = grid_for(params, data, earlier.fitted if earlier else None)
        self.config = make_config(params, self._grid, warm=bool(earlier) and not stream)
        too_few = data.n_rows < self.config.stream_ordering_rows and not keeps_init(params)
        self.follows_stream = stream and (bool(earlier) or too_few)
        self._rows, self._sampler, self._place = data.rows, data.sampler, data.rows.place
        if data.whole is not data.rows:
            self.config = replace(self.config, whole_steps=_WHOLE_STEPS)
            # The steps of a Dask fit end with sums that come to the host.
            self._place = NumpyArrays(data.rows.dtype, data.rows.workers)
        self._subspace = None
        from_scratch = isinstance(params.init, str) and self.config.max_iter > 0
        if from_scratch and self.config.may_order and not (earlier or self.follows_stream):
            self._subspace = Subspace.of(data, self._sample, self._grid.n_units)
        state = self._resume(earlier) if earlier else self._start()
        self._state = state.moved(lambda *parts: self._place.send(parts)[0])
        self._steps_before = len(state.progress.radii)

    def steps(self) -> Iterable[Step]:
        sampler, progress = self._sampler, self._state.progress
        if self.follows_stream:
            return self.config.stream_steps(sampler, progress, self._rows_before)
        steps = self.config.fit_steps(sampler, progress)
        if self._place.module is not np and self.config.is_planned(sampler.n_rows):
            steps = staged(steps, self._rows, self.config, lambda: self._state.prototypes)
        return tqdm(
            steps, "ReSTMap", self.config.max_iter, disable=not self._params.verbose
        )

    def take(self, steps: Iterable[Step]) -> None:
        for step in steps:
            subspace = self._subspace
            if subspace and not subspace.serves(step.radius, self.config.schedule.end):
                self._state, self._rows = self._in_full(self._state), subspace.full
                subspace = self._subspace = None
            rows = subspace.projected if subspace else self._rows
            batch = step.staged or rows.take(step.indices, step.weights)
            take_step(self._state, batch, self._data.whole, step, self.config, self._place)

    def result(self) -> tuple[Checkpoint, Array]:
        """Return the map as if training ended here, and the rows' BMUs."""
        self._state.catch_up(self.config, self._place)
        state, config = self._in_full(self._state).moved(self._place.fetch), self.config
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
            n_rows_seen=self._rows_before + self._data.n_rows,
            n_iter=n_iter + (self._past.fitted.n_iter if self._past else 0),
        )
        memory, extremes = dict(state.solver_memory), self._data.screening.n_recent_extremes
        return Checkpoint(fitted, summary, moments, memory, extremes), labels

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
        return summarizer.anew(self._sample.leading, rows, bmus[:, 0])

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

    def _in_full(self, state: MapState) -> MapState:
        """Return a copy with all units and all columns."""
        state = replace(state)
        state.resample(self._grid, self._place)
        if not self._subspace:
            return state
        radius, bounds = (
            min(state.progress.radius, self.config.schedule.start),
            self._data.bounds,
        )
        lifted = self._subspace.lifted(state.prototypes, self._grid, radius).clip(*bounds)
        codebook = self._metric.prepare_prototypes(lifted)
        bounds = spanning(bounds, codebook)
        return replace(
            state, metric=self._metric, prototypes=codebook, bounds=bounds, moments=None
        )

    def _start(self) -> MapState:
        metric, rows, bounds = self._metric, self._rows, self._data.bounds
        if subspace := self._subspace:
            metric, rows, self._sampler = (
                subspace.metric,
                subspace.projected,
                subspace.sampler,
            )
            bounds = rows.bounds()
        return first_state(self._params, self._grid, metric, rows, self._sampler, bounds)

    def _resume(self, earlier: Checkpoint) -> MapState:
        fitted = earlier.fitted
        dtype = self._data.rows.dtype
        as_given = self._params.max_iter == 0 and not self._stream
        start = fitted.prototypes.astype(dtype) if as_given else fitted.codebook(dtype)
        state = MapState(
            self._grid, self._metric, start, spanning(self._data.bounds, fitted.bounds)
        )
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
