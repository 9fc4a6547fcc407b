"""From the scores of held-out rows to a threshold, on clean and on dirty data alike."""

from typing import NamedTuple, Self

import numpy as np
from scipy.stats.mstats import hdquantiles

from sksom._core.types import Array

# Remoteness is counted in spreads: the range from the 10% to the 90% quantiles.
_CEILING_MARGIN = 0.6
_EXTREME = 2.0
# Rows on a shell are all about equally far out, and small differences mean nothing.
_LEAST_SPREAD = 0.25
_LONGEST_RUN = 100


def calibration_folds(n_rows: int, n_folds: int, seed: int) -> Array:
    """Deal the rows out to the folds in runs.

    In a time series, or with repeated rows, a row held out alone would leave its twin in
    the training set. Runs stay short, so that a fold of sorted rows misses no class.
    """
    runs = np.arange(n_rows) // np.clip(n_rows // (3 * n_folds), 1, _LONGEST_RUN)
    return np.random.default_rng(seed).permutation(runs[-1] + 1)[runs] % n_folds


def is_extreme(squared: Array, reference: Array) -> Array:
    """Tell which rows are so far from the centre that they should get no unit."""
    softening, center, spread = _log_scale(reference)
    return np.log(squared + softening) > center + _EXTREME * spread


class DensityCeiling(NamedTuple):
    """The highest log-density that rows far from the centre are credited with.

    Outliers that come in a group support each other, and have a fine density among
    themselves. They give themselves away by lying far from everything else.
    """

    softening: float
    start: float  # the log of the squared distance at which the ceiling is ``level``
    level: float
    slope: float

    @classmethod
    def from_reference(cls, log_densities: Array, squared: Array) -> Self:
        softening, center, spread = _log_scale(squared)
        low, level, high = np.quantile(log_densities, [0.1, 0.5, 0.9]).tolist()
        start = center + _CEILING_MARGIN * spread
        return cls(softening, start, level, max(high - low, 1.0) / spread)

    def at(self, squared: Array) -> Array:
        return self.level - self.slope * (np.log(squared + self.softening) - self.start)


def _log_scale(squared: Array) -> tuple[float, float, float]:
    """Return what to add to squared distances, and their logarithms' median and spread."""
    # Rows close to the centre are all equally central.
    softening = float(0.1 * (np.median(squared) or squared.mean()) or 1.0)
    low, median, high = np.quantile(np.log(squared + softening), [0.1, 0.5, 0.9]).tolist()
    return softening, median, max(high - low, _LEAST_SPREAD)


def alarm_threshold(scores: Array, false_alarm_rate: float) -> float:
    """Return the score that this share of fresh normal rows falls below."""
    scores = np.sort(scores)
    # Rows below a gap wider than the bulk are outliers, and no sample of normal rows.
    tail = scores[: len(scores) // 10 + 1]
    bulk_width = np.quantile(scores, 0.9) - tail[-1]
    gaps = np.flatnonzero(np.diff(tail) > (bulk_width or np.inf))
    normal = scores[gaps[-1] + 1 :] if len(gaps) else scores
    if normal[0] == normal[-1]:
        return float(normal[0])
    # Harrell and Davis' weighted quantile varies less between samples than a single rank.
    return float(hdquantiles(normal, [false_alarm_rate])[0])
