"""Calibration folds, in which no held-out row leaves a twin among the training rows."""

import numpy as np

from sksom._base.types import Array

N_FOLDS = 10
# Rows are held out in runs: long ones if a row says much about the next.
_LONG_RUN, _SHORT_RUN = 100, 10
_SMOOTH_GROWTH = 1.2
# A row with this many times the usual number of copies is a mode, which will come again.
_MODE_COPIES = 4


def deal_folds(originals: Array, modes: Array, smooth: bool, seed: int) -> Array:
    """Return each row's fold. Copies go with their original, and each mode is dealt out."""
    rng, folds = np.random.default_rng(seed), np.zeros(len(modes), np.intp)
    is_original = originals == np.arange(len(modes))
    for mode in np.unique(modes[is_original]):
        rows = np.flatnonzero(is_original & (modes == mode))
        length = np.clip(len(rows) // (3 * N_FOLDS), 1, _LONG_RUN if smooth else _SHORT_RUN)
        runs = np.arange(len(rows)) // length
        folds[rows] = rng.permutation(runs[-1] + 1)[runs] % N_FOLDS
    return folds[originals]


def find_originals(keys: Array, sample: Array) -> Array:
    """Return the position of each row's first copy, given keys that equal rows share.

    Rows that are equal by chance are no copies: fresh rows will equal them as well.
    """
    _, first, kind, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    own = np.arange(len(keys))
    if len(first) == len(keys):
        return own
    usual = np.median(counts)
    if len(keys) * _chance_of_a_tie(sample) >= max(usual - 1, 1) / 10:
        return own
    return np.where(counts[kind] <= _MODE_COPIES * usual, first[kind], own)


def is_smooth(series: Array) -> bool:
    """Tell whether rows two steps apart differ clearly more than successive ones."""
    if len(series) < 3:
        return False
    one, two = (np.median(np.sum((series[n:] - series[:-n]) ** 2, axis=1)) for n in (1, 2))
    return bool(two > _SMOOTH_GROWTH * one)


def _chance_of_a_tie(sample: Array) -> float:
    """Return the chance that two rows are equal, if the columns are independent."""
    chance = 1.0
    for column in sample.T:
        chance *= np.sum((np.unique(column, return_counts=True)[1] / len(column)) ** 2)
        if chance < 1e-12:
            break
    return chance
