"""ReSTMap's parameters: the values each may take, and what "auto" stands for."""

from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from sksom._base import is_auto
from sksom._core.grid import Grid
from sksom._core.metric import METRICS
from sksom._core.schedule import Schedule
from sksom._core.solvers import SOLVERS
from sksom._core.train_config import TrainConfig
from sksom._input.checks import check_phases
from sksom._sklearn_compat import Interval, StrOptions

Value = TypeVar("Value")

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
    "max_iter": [AUTO, COUNT],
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


def make_config(params: dict[str, Any], grid: Grid, *, warm: bool) -> TrainConfig:
    """Resolve the parameters for a grid. A warm map is already ordered."""

    # Small NumPy types would overflow in the arithmetic on steps and rows.
    params = {name: int(v) if isinstance(v, Integral) else v for name, v in params.items()}

    def chosen(name: str, automatic: Value) -> Value:
        return automatic if is_auto(params[name]) else params[name]

    # A larger map has more room to fold, and needs more stiffness to stay ordered.
    usual_end = float(np.interp(grid.n_units**0.5, [10, 30, 100], [0.58, 0.63, 0.9]))
    end = float(chosen("radius_end", min(usual_end, chosen("radius_start", usual_end))))
    widest = end if warm else max(max(grid.rows, grid.cols) / 4, 1.0, end)
    start = float(chosen("radius_start", widest))
    if start < end:
        raise ValueError(f"radius_start={start} must not be less than radius_end={end}.")

    batch = params["solver"] == "batch"
    max_iter = 40 if batch else 1000
    if params["schedule"] == "energy":
        max_iter *= 10  # only a cap: the run ends soon after the radius has arrived
    return TrainConfig(
        grid=grid,
        metric=METRICS[params["metric"]],
        solver=params["solver"],
        schedule=Schedule(
            params["schedule"],
            start,
            end,
            plateau_tol=params["plateau_tol"],
            plateau_window=chosen("plateau_window", 1 if batch else 20),
            decay=params["radius_decay"],
        ),
        self_adaptation=params["self_adaptation"],
        activity_median=params["activity_median"],
        activity_spread=params["activity_spread"],
        softmax_beta=params["softmax_beta"],
        adaptation_rate=chosen("adaptation_rate", None),
        learning_rate=chosen("learning_rate", None),
        forgetting_rate=chosen(
            "forgetting_rate",
            1 / (_STREAM_MEMORY_ROWS_PER_UNIT * max(grid.n_units, 100)),
        ),
        phases=check_phases(
            chosen("phases", (0, 0, 0.75) if batch else (0.01, 0.05, 0.75))
        ),
        max_iter=chosen("max_iter", max_iter),
        batch_size=chosen("batch_size", None),
        tol=params["tol"],
    )
