"""Rows as blends of their nearest units."""

from typing import NamedTuple

import numpy as np

from sksom._base.types import Array


class Blend(NamedTuple):
    """Each row's nearest units, and how much each of them counts."""

    units: Array
    weights: Array

    @classmethod
    def by_distance(cls, units: Array, lengths: Array) -> "Blend":
        """A unit's weight falls to 0 as it stops being among the nearest, so none jumps."""
        lengths = np.nan_to_num(lengths.astype(np.float64))
        closeness = (lengths.max(axis=1, keepdims=True) - lengths) ** 2
        closeness[~closeness.any(axis=1)] = 1
        return cls(units, closeness / closeness.sum(axis=1, keepdims=True))

    def mean(self, values: Array) -> Array:
        """Return each row's mean of values that have a row for each unit."""
        ranks = zip(self.units.T, self.weights.T, strict=True)
        return sum(
            (weights[:, None] * values[units] for units, weights in ranks), np.zeros(1)
        )
