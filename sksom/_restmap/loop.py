"""The one training step, for every solver, schedule and back end."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import cast

import numpy as np

from sksom._backends import Rows, TrainingRows
from sksom._base.arrays import Arrays, Values, in_double, module_of
from sksom._model.activities import Moments
from sksom._model.energy import Objective
from sksom._model.grid import Grid
from sksom._model.metric import Metric
from sksom._restmap.solvers import SOLVERS, Pace
from sksom._restmap.train_config import Progress, Step, TrainConfig

_MOMENT_ROWS = 1000  # the memory of the moments' moving average, if adaptation_rate="auto"
_STAGED_STEPS = 15  # between which a device's precision is chosen
_DISTANCE_FLOOR = 1e-3  # Weiszfeld's weight is 1 / max(d, floor * the typical distance)


@dataclass
class MapState:
    """All that training changes. Its arrays are replaced, never written into."""

    grid: Grid  # which is coarser than the map's, while the radius is wide
    metric: Metric
    prototypes: Values
    bounds: Values  # the least and greatest value met in each column
    moments: Moments | None = None  # of the distances, as a moving average
    solver_memory: dict[str, Values] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    # For each step that the host has not waited for, its weight in the moments and what it
    # measured: those, the energy and perhaps the longest move.
    unread: tuple[tuple[float, list[Values]], ...] = ()

    def catch_up(self, config: TrainConfig, place: Arrays) -> None:
        """Bring the unread steps' measurements to the host, in one transfer."""
        if not self.unread:
            return
        fetched = iter(place.fetch(*(part for _, parts in self.unread for part in parts)))
        for rate, parts in self.unread:
            mean, mean_square, energy, *longest = islice(fetched, len(parts))
            before = cast(Moments, self.moments)
            if config.shares_scaling:
                selectivities, offsets = config.scaling(before)
                energy = offsets[0] + selectivities[0] * float(energy)
            if longest:
                length = self.metric.as_length(before.typical_distance)
                self.progress.movement = float(longest[0] / length)
            self.moments = before.blend(
                Moments(in_double(mean), in_double(mean_square)), rate
            )
            self.progress.energies.append(float(energy))
        self.unread = ()

    def resample(self, grid: Grid, place: Arrays) -> None:
        """Interpolate the state onto another grid."""
        if grid == self.grid:
            return

        def resampled(values: Values, rows: Values, cols: Values) -> Values:
            lines = rows @ values.reshape(self.grid.rows, -1)
            return (cols @ lines.reshape(grid.rows, self.grid.cols, -1)).reshape(
                grid.n_units, -1
            )

        matrices = grid.interpolation(self.grid)
        if self.moments:
            self.moments = Moments(*(resampled(m, *matrices)[:, 0] for m in self.moments))
        (placed,) = place.send(matrix.astype(place.dtype) for matrix in matrices)
        # From one of them, so that a large offset costs no precision.
        origin = self.prototypes[0]
        self.prototypes = self.metric.prepare_prototypes(
            origin + resampled(self.prototypes - origin, *placed)
        )
        self.grid, self.solver_memory = grid, {}

    def moved(self, move: Callable[..., list[Values]]) -> "MapState":
        """Return the state with its large arrays sent to a device, or fetched from it."""
        large = {name: part for name, part in self.solver_memory.items() if part.ndim}
        prototypes, bounds, *parts = move(self.prototypes, self.bounds, *large.values())
        memory = self.solver_memory | dict(zip(large, parts, strict=True))
        return replace(self, prototypes=prototypes, bounds=bounds, solver_memory=memory)


def take_step(
    state: MapState,
    batch: Rows,
    whole: TrainingRows,
    step: Step,
    config: TrainConfig,
    place: Arrays,
) -> None:
    """The state's large arrays are in ``place``, and stay there.

    ``batch`` stands in for ``whole`` unless the step says otherwise.
    """
    if (grid := config.grid.coarsened(step.coarseness)) != state.grid:
        state.catch_up(config, place)
        state.resample(grid, place)
    moments = state.moments = state.moments or batch.assign(state.prototypes).moments
    typical, (selectivities, offsets) = moments.typical_distance, config.scaling(moments)
    objective = Objective(
        config.neighborhood(step),
        # If all units share s and o, those decide no BMU, and can wait for the host.
        np.ones(grid.n_units) if config.shares_scaling else selectivities,
        np.zeros(grid.n_units) if config.shares_scaling else offsets,
        beta=config.softmax_beta,
        floor=_DISTANCE_FLOOR * typical,
        approximate=step.approximate,
    )
    rows = whole if step.whole else batch
    measure = rows.ordering_sums if step.ordering else rows.energy_sums
    sums, longest = measure(state.prototypes, objective), []

    if step.learning:
        pace = Pace(
            batch_weight=float(step.weights.sum()),
            retention=step.retention,
            learning_rate=config.learning_rate,
            gradient_scale=state.metric.slope * selectivities,
            length=float(state.metric.as_length(typical)),
        )
        move = SOLVERS[config.solver](sums, pace, state.solver_memory)
        if step.radius <= config.schedule.end:  # only there can training end early
            longest = [abs(move).max()]
        _apply(move, state)

    rate = config.adaptation_rate
    if rate is None:
        rate = min(len(step.indices) / min(step.rows_known, _MOMENT_ROWS), 1)
    state.unread = (*state.unread, (rate, [*sums.moments, sums.energy, *longest]))
    state.progress.radius = step.radius
    state.progress.radii.append(step.radius)
    if step.awaited:
        state.catch_up(config, place)


def staged(
    steps: Iterator[Step], rows: Rows, config: TrainConfig, prototypes: Callable[[], Values]
) -> Iterator[Step]:
    """Send several steps' batches to a device at once, and wait only for the last."""
    while some := list(islice(steps, _STAGED_STEPS)):
        batches = rows.staged(
            prototypes(),
            [rows.take(step.indices, step.weights) for step in some],
            [config.neighborhood(step) for step in some],
        )
        for step, batch in zip(some, batches, strict=True):
            yield step._replace(staged=batch, awaited=step is some[-1])


def _apply(move: Values, state: MapState) -> None:
    """Move the prototypes, within the data's range. ``move`` is used up."""
    move += state.prototypes
    module_of(move).clip(move, *state.bounds, out=move)
    state.prototypes = state.metric.prepare_prototypes(move)
