"""Self-adaptation: the s and o that make each unit's activities log-normal."""

import math
from typing import NamedTuple

import numpy as np

from sksom._base.types import Array


class Moments(NamedTuple):
    """Each unit's mean distance and mean squared distance to the rows."""

    mean: Array
    mean_square: Array

    def blend(self, newer: "Moments", rate: float) -> "Moments":
        """Take one step of the moving average (eq. 14 and 15)."""
        return Moments(
            (1 - rate) * self.mean + rate * newer.mean,
            (1 - rate) * self.mean_square + rate * newer.mean_square,
        )

    def pooled(self) -> "Moments":
        """Give every unit the moments of all units together."""
        return Moments(
            np.full_like(self.mean, self.mean.mean()),
            np.full_like(self.mean, self.mean_square.mean()),
        )

    @property
    def typical_distance(self) -> float:
        """The mean distance, or 1 when all rows and prototypes coincide."""
        return float(self.mean.mean()) or 1.0

    def scaling(self, median: float, spread: float) -> tuple[Array, Array]:
        """Return the s and o of eq. 10 and 11 for these target activities."""
        # A unit equally far from all rows has no deviation to rescale.
        floor = 1e-6 * self.typical_distance
        deviation = np.sqrt(np.maximum(self.mean_square - self.mean**2, floor**2))
        selectivities = math.log(spread) / deviation
        return selectivities, math.log(median) + selectivities * self.mean
