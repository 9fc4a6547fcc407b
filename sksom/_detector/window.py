"""Judge each row of a series together with those before it."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import iqr

from sksom._base.types import Array
from sksom._detector.calibration import Reference
from sksom._detector.control_limits import ControlLimits, moving_average

_SPIKE_SHARE = 0.001  # of normal rows, which score low enough to count alone too


class Window(NamedTuple):
    """A score is the moving average of the rows' own, less spikes and sensors' excess."""

    size: int
    median: float  # of normal rows' own scores
    deviation: float
    spike: float  # the standard score below which a row counts alone too
    limits: ControlLimits
    reference: Reference
    offset: float

    @classmethod
    def fit(
        cls, size: int, scores: Array, sensors: Array, edges: Array, rate: float
    ) -> Self:
        """``scores`` are NaN but for held-out rows. Forward folds lie between ``edges``."""
        held_out = ~np.isnan(scores)
        median = float(np.median(scores[held_out]))
        deviation = float(iqr(scores[held_out], scale="normal")) or 1.0
        standard = np.nan_to_num(np.arcsinh((scores - median) / deviation))
        spike = float(np.quantile(standard[held_out], _SPIKE_SHARE))
        excess = np.zeros(len(scores))
        for start, stop in pairwise(edges):
            limits = ControlLimits.of(sensors[:start], size)
            excess[start:stop] = limits.excess(sensors[:stop], size)[start:].sum(axis=1)
        found = _combined(standard, excess, spike, size)[held_out]
        limits, reference = (
            ControlLimits.of(sensors, size),
            Reference.from_series(found, size),
        )
        return cls(
            size, median, deviation, spike, limits, reference, reference.quantile(rate)
        )

    def standardized(self, scores: Array) -> Array:
        """The arcsinh keeps one gross row from outweighing all others."""
        return np.arcsinh((scores - self.median) / self.deviation)

    def scores(self, standard: Array, sensors: Array) -> Array:
        excess = self.limits.excess(sensors, self.size).sum(axis=1)
        return _combined(standard, excess, self.spike, self.size)

    def blame(self, standard: Array, sensors: Array, shares: Array) -> Array:
        """Return what each feature takes off the scores, given its ``shares`` by row."""
        blame = moving_average(shares * (-standard).clip(0)[:, None], self.size)
        blame += shares * (self.spike - standard).clip(0)[:, None]
        excess = self.limits.excess(sensors, self.size)
        blame[:, : excess.shape[1]] += excess
        return blame


def _combined(standard: Array, excess: Array, spike: float, size: int) -> Array:
    return moving_average(standard, size) - (spike - standard).clip(0) - excess
