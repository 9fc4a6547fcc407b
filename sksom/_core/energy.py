"""The energy of one training step, and the sums over rows that raise it.

With d the distance from row n to unit i, and g the neighbourhood with rows of sum 1::

    c[n, i] = sum_j g[i, j] * (o[j] - s[j] * d[n, j])
    energy  = mean_n <c[n], softmax(beta * c[n])>,  or mean_n max(c[n]) without beta
"""

from typing import NamedTuple

from sksom._core.activities import Moments
from sksom._core.grid import Neighborhood
from sksom._core.types import Array

# The derivative of each distance towards x is (x - p) times this (and over d, for
# the Euclidean distance). Between unit vectors, 1 - cosine is half the squared gap.
METRIC_SLOPES = {"euclidean": 1.0, "sqeuclidean": 2.0, "cosine": 1.0}


class Objective(NamedTuple):
    """Everything in the energy except the rows and the prototypes."""

    neighborhood: Neighborhood
    selectivities: Array
    offsets: Array
    beta: float | None = None
    # Shorter Euclidean distances count as this, so 1 / d stays finite.
    floor: float = 0.0


class Sums(NamedTuple):
    """What a batch asks of each unit, as weighted means over its rows.

    Row n pulls on unit i with the strength W[n, i] = g[winner of n, i], which the
    Euclidean metric divides by d[n, i].
    """

    pull: Array  # of W * (x - p); times s and the metric's slope, the gradient
    mass: Array  # of W; pull / mass leads to where the batch wants the prototype
    support: Array  # of g[winner of n, i]: the unit's share of the rows
    moments: Moments
    energy: float
