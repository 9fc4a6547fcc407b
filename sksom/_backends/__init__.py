"""Back ends hold the rows, and compute distances and sums over them.

Arguments and results are NumPy arrays, except that prototypes in the rows' ``place`` get
their `Sums` there. No result needed for training grows with the number of rows. How rows
are stored (dense, sparse, with NaN, on a device, in a cluster) is therefore known to the
back end alone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from sksom._base.arrays import Arrays
from sksom._base.threads import Workers
from sksom._base.types import Array
from sksom._density.filling import Filler
from sksom._density.mixture import Mixture
from sksom._density.unit_stats import UnitStats
from sksom._model.activities import Moments
from sksom._model.energy import Objective, Sums
from sksom._model.grid import Neighborhood


class BMUs(NamedTuple):
    """Each row's best-matching units in order, and its distances to them."""

    units: Array
    distances: Array


class Assignment(NamedTuple):
    """The rows' BMUs, and the moments of their distances to all units."""

    labels: Array
    moments: Moments


class TrainingRows(Protocol):
    """What training needs of all rows. They may be on many machines."""

    def ordering_sums(self, prototypes: Array, objective: Objective) -> Sums:
        """Return the sums of a Kohonen step, with nearest units and squared distances.

        The energy, which that step does not need, may come from a part of the rows.
        """

    def energy_sums(self, prototypes: Array, objective: Objective) -> Sums:
        """Return the sums of the energy's gradient."""

    def bounds(self) -> Array:
        """Return the least and greatest value of each column, over weighted rows."""

    def summarize(self, prototypes: Array, stats: UnitStats, filler: Filler) -> Assignment:
        """Assign the rows, and add each to the statistics of its BMU."""


class Rows(TrainingRows, Protocol):
    """Weighted rows under one metric, which may scale them to length 1."""

    @property
    def n_rows(self) -> int: ...

    @property
    def row_size(self) -> int:
        """About how many numbers one row takes in memory."""

    @property
    def dtype(self) -> np.dtype:
        """The precision of all work, and of the prototypes that are passed in."""

    @property
    def has_missing(self) -> bool: ...

    @property
    def workers(self) -> Workers: ...

    @property
    def place(self) -> Arrays:
        """Where the solver's state is best kept, and the density worked out."""

    def take(self, indices: Array, weights: Array | None = None) -> Self:
        """Return a batch of these rows, with new weights."""

    def staged(
        self,
        prototypes: Any,
        batches: Sequence[Self],
        neighborhoods: Sequence[Neighborhood],
    ) -> list[Self]:
        """Send the batches of several steps to the device at once."""

    def reweighted(self, weights: Array) -> Self: ...

    def to_numpy(self) -> Array:
        """Return the rows themselves. Only small batches are asked."""

    def to_matrix(self) -> Any:
        """Do the same, but leave wide sparse rows sparse."""

    def find_bmus(self, prototypes: Array, count: int) -> BMUs:
        """Search for each row's ``count`` nearest units. A search may skip the others."""

    def assign(self, prototypes: Array) -> Assignment:
        """Find the BMUs and the moments, which may come from a sample of many rows."""

    def log_density(self, mixture: Mixture) -> Array:
        """Return the log-density of complete rows."""

    def energies(self, prototypes: Array, objective: Objective) -> tuple[Array, Array]:
        """Return argmax c and max c for each row."""

    def distances(self, prototypes: Array) -> Array:
        """Return the distance from every row to every unit."""
