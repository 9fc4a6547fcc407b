"""From the scores of held-out rows to a threshold, on clean and on dirty data alike."""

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


def remoteness(squared: Array, reference: Array) -> Array:
    """Return how unusually far from the centre rows lie; the median row has 0."""
    # Rows close to the centre are all equally central.
    softening = 0.1 * (np.median(reference) or reference.mean()) or 1.0
    low, median, high = np.quantile(np.log(reference + softening), [0.1, 0.5, 0.9])
    return (np.log(squared + softening) - median) / max(high - low, _LEAST_SPREAD)


def is_extreme(remote: Array) -> Array:
    """Tell which rows are so remote that a map should not spend units on them."""
    return remote > _EXTREME


def density_ceiling(remote: Array, reference_densities: Array) -> Array:
    """Return the highest log-density that rows this remote are credited with.

    Outliers that come in a group support each other, and have a fine density among
    themselves. They give themselves away by lying far from everything else.
    """
    low, median, high = np.quantile(reference_densities, [0.1, 0.5, 0.9])
    return median - max(high - low, 1.0) * (remote - _CEILING_MARGIN)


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
