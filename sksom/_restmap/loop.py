"""The one training loop, for every solver, schedule and back end."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sksom._backends import Rows, TrainingRows
from sksom._core.activities import Moments
from sksom._core.energy import Objective
from sksom._core.solvers import SOLVERS, Pace
from sksom._core.train_config import Progress, Step, TrainConfig
from sksom._core.types import Array

# With adaptation_rate="auto", the moments average over about this many rows.
_MOMENT_ROWS = 1000
# Weiszfeld's 1 / d is capped at this share of a typical distance.
_DISTANCE_FLOOR = 1e-3


@dataclass
class MapState:
    """All that training changes. Its arrays are replaced, never written into."""

    prototypes: Array
    bounds: Array  # the least and greatest value met in each column
    moments: Moments | None = None  # of the distances, as a moving average
    solver_memory: dict[str, Array] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)


def train(
    state: MapState,
    rows: Rows,
    whole: TrainingRows,
    steps: Iterable[Step],
    config: TrainConfig,
) -> None:
    """Take the steps. Batches come from ``rows``, which may be a sample of ``whole``."""
    for step in steps:
        drawn = rows.take(step.indices, step.weights)
        batch = whole if step.whole else drawn
        moments = state.moments or drawn.assign(state.prototypes).moments
        typical = moments.typical_distance
        objective = Objective(
            config.grid.neighborhood(step.radius),
            *(moments if step.per_unit else moments.pooled()).scaling(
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
                gradient_scale=config.metric.slope * objective.selectivities,
                length=float(config.metric.as_length(typical)),
            )
            move = SOLVERS[config.solver](sums, pace, state.solver_memory)
            if step.per_unit and config.self_adaptation == "late":
                _restrain(move)
            _apply(move, pace, state, config)

        rate = config.adaptation_rate
        if rate is None:
            rate = min(len(step.indices) / min(step.rows_known, _MOMENT_ROWS), 1)
        state.moments = moments.blend(sums.moments, rate)
        state.progress.radius = step.radius
        state.progress.radii.append(step.radius)
        state.progress.energies.append(sums.energy)


def _restrain(move: Array) -> None:
    """Shorten, in place, all moves that are longer than the median one.

    With its own s and o, a remote unit wins rows of the bulk, and would leave its cluster.
    """
    lengths = np.linalg.norm(move, axis=1)
    limit = np.median(lengths)
    move[lengths > limit] *= limit / lengths[lengths > limit, None]


def _apply(move: Array, pace: Pace, state: MapState, config: TrainConfig) -> None:
    """Move the prototypes, within the data's range. ``move`` is used up."""
    state.progress.movement = max(move.max(), -move.min()) / pace.length
    move += state.prototypes
    np.minimum(np.maximum(move, state.bounds[0], out=move), state.bounds[1], out=move)
    state.prototypes = config.metric.prepare_prototypes(move)
