"""Update rules: each turns a batch's sums into a move of the prototypes.

A rule keeps what it must remember in ``memory``, a dictionary of arrays in the
prototypes' place. It replaces them and never writes into them, so a failed step leaves a
model as it was.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sksom._base.arrays import Values, in_double, like, module_of
from sksom._base.types import Array
from sksom._model.energy import Sums

# A column that few of a unit's rows have moves only part of the way that they ask.
_LEAST_COVERAGE = 0.05


class Pace(NamedTuple):
    """How far one step should go."""

    batch_weight: float
    retention: float  # the share of the earlier rows' influence that is kept
    learning_rate: float | None  # None: follow the retention
    gradient_scale: Array  # for each unit, gradient / pull
    length: float  # a typical distance between a row and a prototype


Solver = Callable[[Sums, Pace, dict[str, Values]], Values]


def batch_move(sums: Sums, pace: Pace, memory: dict[str, Values]) -> Values:
    """Go to the batch's optimum (a Weiszfeld step), averaged with earlier batches."""
    fresh, mass = pace.batch_weight * in_double(sums.support), sums.mass
    earlier, memory["support"] = memory.get("support"), fresh
    if pace.retention and earlier is not None:
        memory["support"] = pace.retention * earlier + fresh
        mass = mass * memory["support"] / fresh.clip(1e-200)
    limits = module_of(mass).finfo(sums.pull.dtype)  # no pull is left where no mass is
    return _evened(sums) / like(mass.clip(limits.tiny, limits.max), sums.pull)[:, None]


def sgd_move(sums: Sums, pace: Pace, memory: dict[str, Values]) -> Values:
    """Climb the gradient (eq. 20 and 22)."""
    scale = like(pace.gradient_scale, in_double(sums.mass))
    if pace.learning_rate is not None:
        return _scaled(sums.pull, pace.learning_rate * scale)
    # The average unit goes `share` of the way to the optimum, and none overshoots.
    share = min(1 - pace.retention, 0.5)
    rates = share * scale / (scale * sums.mass).mean()
    return _scaled(_evened(sums), rates / (rates * sums.mass).clip(1))


def adam_move(sums: Sums, pace: Pace, memory: dict[str, Values]) -> Values:
    """Climb the gradient with Adam, at its authors' decay rates."""
    gradient = sums.pull * like(pace.gradient_scale, in_double(sums.mass))[:, None]
    count = int(memory.get("count", 0)) + 1
    memory["count"] = np.asarray(count)
    memory["first"] = 0.9 * memory.get("first", 0.0) + 0.1 * gradient
    memory["second"] = 0.999 * memory.get("second", 0.0) + 0.001 * gradient**2
    first = memory["first"] / (1 - 0.9**count)
    second = memory["second"] / (1 - 0.999**count)
    rate = pace.learning_rate
    if rate is None:
        per_feature = pace.length / gradient.shape[1] ** 0.5
        rate = 0.15 * min(1 - pace.retention, 0.5) * per_feature
    move = rate * first / (second**0.5 + 1e-8 / pace.length)
    return like(move, sums.pull)


SOLVERS: dict[str, Solver] = {"batch": batch_move, "sgd": sgd_move, "adam": adam_move}


def _evened(sums: Sums) -> Values:
    """Return the pull as if each column had the unit's mass."""
    if sums.column_mass is None:
        return sums.pull
    coverage = like(_ratio(abs(sums.column_mass), sums.mass[:, None]), sums.pull)
    return sums.pull / coverage.clip(_LEAST_COVERAGE)


def _ratio(numerator: Values, denominator: Values) -> Values:
    """Divide, with 0 for the units that no row pulls on."""
    return numerator / module_of(denominator).where(denominator > 0, denominator, np.inf)


def _scaled(pull: Values, factors: Values) -> Values:
    largest = module_of(pull).finfo(pull.dtype).max
    return pull * like(factors.clip(None, largest), pull)[:, None]
