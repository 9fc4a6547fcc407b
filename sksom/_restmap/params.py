"""ReSTMap's parameters: the values each may take, and what "auto" stands for."""

from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from sksom._base.estimator import unless_auto
from sksom._base.sklearn_compat import Interval, StrOptions
from sksom._input.checks import check_phases
from sksom._model.grid import Grid
from sksom._model.metric import METRICS
from sksom._model.schedule import Schedule
from sksom._restmap.solvers import SOLVERS
from sksom._restmap.train_config import TrainConfig

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
_RADIUS = Interval(Real, 0, 1e6, closed="both")

CONSTRAINTS: dict[str, list[Any]] = {
    "grid_shape": [AUTO, "array-like"],
    "topology": [StrOptions({"rectangular", "hexagonal"})],
    "boundary": [StrOptions({"zpc", "periodic"})],
    "metric": [StrOptions(set(METRICS))],
    "solver": [StrOptions(set(SOLVERS))],
    "schedule": [StrOptions({"exponential", "linear", "energy"})],
    "radius_start": [AUTO, _RADIUS],
    "radius_end": [AUTO, _RADIUS],
    "self_adaptation": [StrOptions({"late", "always", "never"})],
    "activity_median": [POSITIVE],
    "activity_spread": [Interval(Real, 1, None, closed="neither")],
    "init": [StrOptions({"pca", "sample", "random"}), "array-like"],
    "assign": [StrOptions({"nearest", "energy"})],
    "output": [StrOptions({"distances", "activities", "log_activities", "coordinates"})],
    "softmax_beta": [None, Interval(Real, 0, 1e9, closed="right")],
    "adaptation_rate": [AUTO, Interval(Real, 0, 1, closed="right")],
    "phases": [AUTO, "array-like"],
    "plateau_tol": [NON_NEGATIVE],
    "radius_decay": [Interval(Real, 0, 1, closed="neither")],
    "plateau_window": [AUTO, COUNT],
    "forgetting_rate": [AUTO, Interval(Real, 0, 1, closed="both")],
    "max_iter": [AUTO, Interval(Integral, 0, None, closed="left")],
    "batch_size": [AUTO, COUNT],
    "learning_rate": [AUTO, POSITIVE],
    "tol": [NON_NEGATIVE],
    "warm_start": ["boolean"],
    "backend": [StrOptions({"auto", "numba", "torch"})],
    "device": [str],
    "n_jobs": [None, COUNT, Interval(Integral, None, -1, closed="right")],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
}

_STREAM_MEMORY_ROWS_PER_UNIT = 20
_RADIUS_BY_SIDE = {2: 0.25, 10: 0.58, 30: 0.63, 100: 0.9}


class MapParams(Protocol):
    """The parameters that training reads. `ReSTMap` describes them."""

    grid_shape: tuple[int, int] | str
    topology: str
    boundary: str
    metric: str
    solver: str
    schedule: str
    radius_start: float | str
    radius_end: float | str
    self_adaptation: str
    activity_median: float
    activity_spread: float
    init: str | ArrayLike
    softmax_beta: float | None
    adaptation_rate: float | str
    phases: tuple[float, float, float] | str
    plateau_tol: float
    radius_decay: float
    plateau_window: int | str
    forgetting_rate: float | str
    max_iter: int | str
    batch_size: int | str
    learning_rate: float | str
    tol: float
    verbose: bool


def radius_range(
    start: float | str, end: float | str, usual_start: float, usual_end: float
) -> tuple[float, float]:
    """Resolve radius_start and radius_end. One that is "auto" gives way to the other."""
    last = float(unless_auto(end, min(usual_end, unless_auto(start, usual_end))))
    first = float(unless_auto(start, max(usual_start, last)))
    if first < last:
        raise ValueError(f"radius_start={first} must not be less than radius_end={last}.")
    return first, last


def make_config(params: MapParams, grid: Grid, *, warm: bool) -> TrainConfig:
    """Resolve the parameters for a grid. A warm map is already ordered."""
    usual_start = 0.0 if warm else max(max(grid.shape) / 4, 1.0)
    # A larger map has more room to fold, and needs more stiffness to stay ordered. In a
    # small one, neighbours lie far apart, and would pull each other to the middle.
    side = max(grid.n_units**0.5, min(max(grid.shape), 10))  # a long chain folds too
    usual_end = float(np.interp(side, [*_RADIUS_BY_SIDE], [*_RADIUS_BY_SIDE.values()]))
    batch = params.solver == "batch"
    max_iter, phases = (40, (0.0, 0.0, 0.75)) if batch else (1000, (0.01, 0.05, 0.75))
    if batch and params.metric == "manhattan":  # medians settle slowly
        max_iter, phases = 60, (0.0, 0.0, 0.5)
    if params.schedule == "energy":
        max_iter *= 10  # only a cap: the run ends soon after the radius has arrived
    memory = _STREAM_MEMORY_ROWS_PER_UNIT * max(grid.n_units, 100)
    return TrainConfig(
        grid=grid,
        metric=METRICS[params.metric],
        solver=params.solver,
        schedule=Schedule(
            params.schedule,
            *radius_range(params.radius_start, params.radius_end, usual_start, usual_end),
            plateau_tol=params.plateau_tol,
            plateau_window=unless_auto(params.plateau_window, 1 if batch else 20),
            decay=params.radius_decay,
        ),
        self_adaptation=params.self_adaptation,
        activity_median=params.activity_median,
        activity_spread=params.activity_spread,
        softmax_beta=None if params.softmax_beta is None else float(params.softmax_beta),
        adaptation_rate=unless_auto(params.adaptation_rate, None),
        learning_rate=unless_auto(params.learning_rate, None),
        forgetting_rate=unless_auto(params.forgetting_rate, 1 / memory),
        phases=check_phases(unless_auto(params.phases, phases)),
        max_iter=unless_auto(params.max_iter, max_iter),
        batch_size=unless_auto(params.batch_size, None),
        tol=params.tol,
    )
