"""Update rules: each turns a batch's sums into a move of the prototypes.

A rule keeps what it must remember in ``memory``, a dictionary of plain arrays. It
replaces them and never writes into them, so a failed step leaves a model as it was.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sksom._core.energy import Sums
from sksom._core.types import Array

# A column that few of a unit's rows have moves only part of the way that they ask.
_LEAST_COVERAGE = 0.05


class Pace(NamedTuple):
    """How far one step should go."""

    batch_weight: float
    retention: float  # the share of the earlier rows' influence that is kept
    learning_rate: float | None  # None: follow the retention
    gradient_scale: Array  # for each unit, gradient / pull
    length: float  # a typical distance between a row and a prototype


Solver = Callable[[Sums, Pace, dict[str, Array]], Array]


def batch_move(sums: Sums, pace: Pace, memory: dict[str, Array]) -> Array:
    """Go to the batch's optimum (a Weiszfeld step), averaged with earlier batches."""
    fresh = pace.batch_weight * sums.support
    memory["support"] = pace.retention * memory.get("support", 0.0) + fresh
    return _scaled(_evened(sums), _ratio(_ratio(fresh, memory["support"]), sums.mass))


def sgd_move(sums: Sums, pace: Pace, memory: dict[str, Array]) -> Array:
    """Climb the gradient (eq. 20 and 22)."""
    if pace.learning_rate is not None:
        return _scaled(sums.pull, pace.learning_rate * pace.gradient_scale)
    # The average unit goes this share of the way to the optimum, and none overshoots.
    share = min(1 - pace.retention, 0.5)
    rates = share * pace.gradient_scale / np.mean(pace.gradient_scale * sums.mass)
    return _scaled(_evened(sums), rates / np.maximum(rates * sums.mass, 1))


def adam_move(sums: Sums, pace: Pace, memory: dict[str, Array]) -> Array:
    """Climb the gradient with Adam, at its authors' decay rates."""
    gradient = sums.pull * pace.gradient_scale[:, None]
    count = memory["count"] = np.asarray(memory.get("count", 0) + 1)
    memory["first"] = 0.9 * memory.get("first", 0.0) + 0.1 * gradient
    memory["second"] = 0.999 * memory.get("second", 0.0) + 0.001 * gradient**2
    first = memory["first"] / (1 - 0.9**count)
    second = memory["second"] / (1 - 0.999**count)
    rate = pace.learning_rate
    if rate is None:
        per_feature = pace.length / np.sqrt(gradient.shape[1])
        rate = 0.15 * min(1 - pace.retention, 0.5) * per_feature
    move = rate * first / (np.sqrt(second) + 1e-8 / pace.length)
    return move.astype(sums.pull.dtype)


SOLVERS: dict[str, Solver] = {"batch": batch_move, "sgd": sgd_move, "adam": adam_move}


def _evened(sums: Sums) -> Array:
    """Return the pull as if each column had the unit's mass."""
    if sums.column_mass is None:
        return sums.pull
    coverage = _ratio(abs(sums.column_mass), sums.mass[:, None]).astype(sums.pull.dtype)
    return sums.pull / np.maximum(coverage, _LEAST_COVERAGE)


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 for the units that no row pulls on."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _scaled(pull: Array, factors: Array) -> Array:
    largest = np.finfo(pull.dtype).max
    return pull * np.minimum(factors, largest).astype(pull.dtype)[:, None]
