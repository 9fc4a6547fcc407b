"""The one training step, for every solver, schedule and back end."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sksom._backends import Rows, TrainingRows
from sksom._base.arrays import Arrays, Values, module_of
from sksom._model.activities import Moments
from sksom._model.energy import Objective
from sksom._model.grid import Grid
from sksom._model.metric import Metric
from sksom._restmap.solvers import SOLVERS, Pace
from sksom._restmap.train_config import Progress, Step, TrainConfig

_MOMENT_ROWS = 1000  # the memory of the moments' moving average, if adaptation_rate="auto"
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
    rows: Rows,
    whole: TrainingRows,
    step: Step,
    config: TrainConfig,
    place: Arrays,
) -> None:
    """The batch comes from ``rows``, which may be a sample of ``whole``.

    The state's large arrays are in ``place``, and stay there.
    """
    state.resample(config.grid.coarsened(step.coarseness), place)
    drawn = rows.take(step.indices, step.weights)
    batch = whole if step.whole else drawn
    moments = state.moments or drawn.assign(state.prototypes).moments
    typical = moments.typical_distance
    objective = Objective(
        state.grid.neighborhood(step.radius / step.coarseness),
        *(moments if config.self_adaptation == "always" else moments.pooled()).scaling(
            config.activity_median, config.activity_spread
        ),
        beta=config.softmax_beta,
        floor=_DISTANCE_FLOOR * typical,
        approximate=step.approximate,
    )
    measure = batch.ordering_sums if step.ordering else batch.energy_sums
    sums = measure(state.prototypes, objective)

    if step.learning:
        pace = Pace(
            batch_weight=step.weights.sum(),
            retention=step.retention,
            learning_rate=config.learning_rate,
            gradient_scale=state.metric.slope * objective.selectivities,
            length=float(state.metric.as_length(typical)),
        )
        move = SOLVERS[config.solver](sums, pace, state.solver_memory)
        if step.radius <= config.schedule.end:  # only there can training end early
            (longest,) = place.fetch(abs(move).max())
            state.progress.movement = float(longest) / pace.length
        _apply(move, state)

    rate = config.adaptation_rate
    if rate is None:
        rate = min(len(step.indices) / min(step.rows_known, _MOMENT_ROWS), 1)
    state.moments = moments.blend(sums.moments, rate)
    state.progress.radius = step.radius
    state.progress.radii.append(step.radius)
    state.progress.energies.append(sums.energy)


def _apply(move: Values, state: MapState) -> None:
    """Move the prototypes, within the data's range. ``move`` is used up."""
    module, (low, high) = module_of(move), state.bounds
    move += state.prototypes
    module.minimum(module.maximum(move, low, out=move), high, out=move)
    state.prototypes = state.metric.prepare_prototypes(move)
