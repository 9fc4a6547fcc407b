"""The energy of one training step, and the sums over rows that raise it.

With d the distance from row n to unit i, and g the neighbourhood with rows of sum 1::

    c[n, i] = sum_j g[i, j] * (o[j] - s[j] * d[n, j])
    energy  = mean_n <c[n], softmax(beta * c[n])>,  or mean_n max(c[n]) without beta
"""

from typing import Any, NamedTuple

from sksom._base.types import Array
from sksom._model.activities import Moments
from sksom._model.grid import Neighborhood
from sksom._model.metric import Metric


def variance_share(metric: Metric) -> float:
    """Return v, for which d² + v * variance ranks neighbourhoods by their mean distance.

    d is the distance to their mean prototype. Under a root, far neighbours count for less.
    """
    return 0.5 if metric.root else 1.0


class Objective(NamedTuple):
    """Everything in the energy except the rows and the prototypes."""

    neighborhood: Neighborhood
    selectivities: Array
    offsets: Array
    beta: float | None = None
    # Shorter distances count as this, so 1 / d stays finite. Columns share it evenly.
    floor: float = 0.0
    # Whether a back end may estimate the BMUs, the moments and the energy.
    approximate: bool = False


class Sums(NamedTuple):
    """What a batch asks of each unit, as weighted means over its rows.

    Row n pulls on unit i with the strength W[n, i] = g[BMU of n, i], which the
    Euclidean metric divides by d[n, i]. The Manhattan metric does so for ``mass``, and in
    each column divides by the distance in that column.
    """

    pull: Array  # of W * (x - p); times s and the metric's slope, the gradient
    mass: Array  # of W; pull / mass leads to where the batch wants the prototype
    support: Array  # of g[BMU of n, i]: the unit's share of the rows
    moments: Moments
    energy: Any
    # Where columns differ in their mass: under the Manhattan metric, and with missing
    # values, since only the rows that have a value there pull on a column.
    column_mass: Array | None = None

    def blend(self, other: "Sums", share: float) -> "Sums":
        """Return the sums of two batches, of whose weight the other has ``share``."""

        def mixed(ours: Any, theirs: Any) -> Any:
            return (1 - share) * ours + share * theirs

        column_mass = None
        if self.column_mass is not None or other.column_mass is not None:
            column_mass = mixed(self.mass_by_column, other.mass_by_column)
        return Sums(
            mixed(self.pull, other.pull),
            mixed(self.mass, other.mass),
            mixed(self.support, other.support),
            self.moments.blend(other.moments, share),
            mixed(self.energy, other.energy),
            column_mass,
        )

    @property
    def mass_by_column(self) -> Array:
        return self.mass[:, None] if self.column_mass is None else self.column_mass
