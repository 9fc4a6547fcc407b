"""The settings of a training run, and the steps that follow from them."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sksom._base.sampling import Sampler
from sksom._base.types import Array
from sksom._model.activities import Moments
from sksom._model.grid import Grid, Neighborhood
from sksom._model.metric import Metric
from sksom._model.schedule import Schedule

# Data up to this size is never sampled, so its map does not depend on chance.
_SMALL_DATA_ROWS = 4096
_LEAST_BATCH_ROWS = 1024
# Larger maps estimate the energy's BMUs. Smaller ones would gain no time.
_LARGE_MAP_UNITS = 1600
# A wide radius orders a coarser grid. That has at least:
_COARSE_RADIUS = 1.0  # in its own steps
_COARSE_UNITS = 200
_COARSE_SIDE = 6
_GRADIENT_BATCH_ROWS = 100
_LEAST_SAMPLED_MOVE = 1e-3  # of the prototypes by a random batch, so a lower `tol` is moot
# At the final radius, the moving average covers 5 times the rows that place a prototype.
_SETTLING_MEMORY = 5
# The time over which a stream's radius falls: in rows, and in steps at the least.
_STREAM_ROWS_PER_UNIT = {"batch": 10, "sgd": 50, "adam": 50}
_STREAM_ORDERING_STEPS = 30


def sample_size(n_rows: int, needed: int = 0) -> int:
    """Return how many rows stand in for the data."""
    if n_rows <= _SMALL_DATA_ROWS:
        return n_rows
    # The cap keeps a huge map to a few passes; its steps then average over batches.
    return min(max(needed, _LEAST_BATCH_ROWS), max(n_rows // 10, 4 * _SMALL_DATA_ROWS))


class Step(NamedTuple):
    """One batch, and how to learn from it."""

    indices: Array
    weights: Array
    radius: float
    retention: float  # the share of the earlier rows' influence that is kept
    rows_known: int  # how many distinct rows the moments could draw on
    ordering: bool  # follow the nearest units, and not the energy
    learning: bool = True
    approximate: bool = False  # the batch is a random one anyway
    whole: bool = False  # the batch only stands for all rows, which the step is taken on
    coarseness: int = 1  # how many grid steps one step of the grid that learns may cover
    staged: Any = None  # the batch, if it has been sent to a device ahead of time
    awaited: bool = True  # whether the host reads the result before the next step


@dataclass
class Progress:
    """What training has done so far. The loop writes it, and the schedule reads it."""

    radii: list[float] = field(default_factory=list)
    energies: list[float] = field(default_factory=list)
    radius: float = math.inf  # the latest, which a map without steps has too
    movement: float = math.inf  # in the last step, relative to the data's spread


@dataclass(frozen=True)
class TrainConfig:
    """An estimator's parameters, with every "auto" resolved or turned into None."""

    grid: Grid
    metric: Metric
    solver: str
    schedule: Schedule
    self_adaptation: str
    activity_median: float
    activity_spread: float
    softmax_beta: float | None
    adaptation_rate: float | None
    learning_rate: float | None
    forgetting_rate: float
    phases: tuple[float, float, float]
    max_iter: int
    batch_size: int | None
    tol: float
    # Where batches come from a sample, the number of last steps on all rows.
    whole_steps: int = 0

    @property
    def stream_ordering_rows(self) -> int:
        return _STREAM_ROWS_PER_UNIT[self.solver] * max(self.grid.n_units, 100)

    @property
    def shares_scaling(self) -> bool:
        """Whether the steps do not depend on s and o, but for the size of a gradient."""
        return self.self_adaptation != "always" and self.softmax_beta is None

    def is_planned(self, n_rows: int) -> bool:
        """Tell whether the steps can be laid out beforehand, whatever they will measure."""
        fixed = self.may_order and self.shares_scaling and self.schedule.kind != "energy"
        return fixed and sample_size(n_rows) < n_rows and self.tol < _LEAST_SAMPLED_MOVE

    def scaling(self, moments: Moments) -> tuple[Array, Array]:
        """Return the s and o of a step."""
        moments = moments if self.self_adaptation == "always" else moments.pooled()
        return moments.scaling(self.activity_median, self.activity_spread)

    def neighborhood(self, step: Step) -> Neighborhood:
        return self.grid.coarsened(step.coarseness).neighborhood(
            step.radius / step.coarseness
        )

    def fit_steps(self, sampler: Sampler, progress: Progress) -> Iterator[Step]:
        """Go through Algorithm 1's phases on random batches."""
        t_adapt, t_start, t_end = (
            min(round(share * self.max_iter), self.max_iter - 1) for share in self.phases
        )
        t, t_stop, radius = 0, self.max_iter, self.schedule.end
        while t < t_stop:
            fallen = (t - t_start) / (t_end - t_start) if t_end > t_start else t >= t_end
            radius = self.schedule.radius(fallen, progress.radii, progress.energies)
            if radius == self.schedule.end and t > t_adapt:
                if self.schedule.kind == "energy":
                    t_stop = min(t_stop, t + self.max_iter - t_end)
                if progress.radius == radius and progress.movement < self.tol:
                    t_stop = min(t_stop, t + self.whole_steps)
            if t == t_stop:
                return
            indices, weights = sampler.draw(self._batch_rows(radius, sampler.n_rows))
            memory = min(self._memory_rows(radius), sampler.n_rows)
            whole = t >= t_stop - self.whole_steps
            if whole and self.solver == "batch":
                memory = len(indices)
            ordering = self.may_order and radius > self.schedule.end
            sampled = len(indices) < sampler.n_rows and self.may_order
            coarse = (
                sampled and ordering and t >= t_adapt and self.schedule.kind != "energy"
            )
            yield Step(
                indices,
                weights,
                radius,
                retention=max(1 - len(indices) / memory, 0),
                rows_known=sampler.n_rows,
                ordering=ordering,
                learning=t >= t_adapt,
                approximate=sampled
                and not self.metric.manhattan
                and (ordering or self.grid.n_units > _LARGE_MAP_UNITS),
                whole=whole,
                coarseness=self._coarseness(radius) if coarse else 1,
            )
            t += 1
        if radius > self.schedule.end:
            warnings.warn(
                f"The radius only fell to {radius:.3g}, not to radius_end="
                f"{self.schedule.end:.3g}. Raise max_iter or plateau_tol.",
                ConvergenceWarning,
                stacklevel=1,
            )

    def stream_steps(
        self, sampler: Sampler, progress: Progress, rows_seen: int
    ) -> Iterator[Step]:
        """Use each row once, with the number of rows seen as the schedule's clock."""
        indices, weights = sampler.draw(sampler.n_rows)
        waiting = sampler.rng.permutation(len(indices))
        while len(waiting):
            radius = self.schedule.end
            if progress.radius > radius:  # the map is not ordered yet
                fallen = rows_seen / self.stream_ordering_rows
                radius = self.schedule.radius(fallen, progress.radii, progress.energies)
                radius = min(radius, progress.radius)
            size = self._batch_rows(radius, len(waiting))
            if radius > self.schedule.end:
                size = min(size, self.stream_ordering_rows // _STREAM_ORDERING_STEPS)
            batch, waiting = np.sort(waiting[:size]), waiting[size:]
            rows_seen += len(batch)
            yield Step(
                indices[batch],
                weights[batch],
                radius,
                retention=self.stream_retention(len(batch), rows_seen, radius),
                rows_known=rows_seen,
                ordering=self.may_order,
            )

    def stream_retention(self, new_rows: int, rows_seen: int, radius: float = 0) -> float:
        """Return the share of the past that outlasts the last ``new_rows`` rows."""
        if radius > self.schedule.end:
            return (1 - 1 / self._memory_rows(radius)) ** new_rows
        # Early rows met a coarser map, so they fade faster than in a plain mean.
        return min((1 - self.forgetting_rate) ** new_rows, (1 - new_rows / rows_seen) ** 2)

    @property
    def may_order(self) -> bool:
        # The energy's BMU shuns units next to empty space, so at a wide radius, or once a
        # stream has moved on, they stay unused. The nearest unit does not, and costs less.
        return self.solver == "batch" and self.self_adaptation != "always"

    def _coarseness(self, radius: float) -> int:
        most = min(
            radius / _COARSE_RADIUS,
            math.sqrt(self.grid.n_units / _COARSE_UNITS),
            min(self.grid.shape) / _COARSE_SIDE,
        )
        return 2 ** int(math.log2(max(most, 1)))

    def _placing_rows(self, radius: float) -> int:
        """Return how many rows it takes to place the prototypes at this radius."""
        # A wider neighbourhood shares each row among more units.
        return max(round(2 * self.grid.n_units / max(radius, 0.5) ** 2), 100)

    def _memory_rows(self, radius: float) -> int:
        rows = self._placing_rows(radius)
        return rows if radius > self.schedule.end else _SETTLING_MEMORY * rows

    def _batch_rows(self, radius: float, n_rows: int) -> int:
        if self.batch_size is not None:
            return self.batch_size
        if self.solver != "batch":
            return _GRADIENT_BATCH_ROWS
        return sample_size(n_rows, self._placing_rows(radius))
