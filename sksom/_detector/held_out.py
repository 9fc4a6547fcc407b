"""Score rows with maps that have not seen them."""

import numpy as np
from sklearn.base import BaseEstimator, clone

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.regime import Scorer
from sksom._wrapping.folds import MODE_ROWS, Observations, with_every_column
from sksom._wrapping.unwrap import fitted_map


def deal_folds(seen: Observations, units: Array, *, in_time: bool) -> Array:
    """Return each row's fold, given its BMU.

    A few strays on one unit would vouch for each other, so they are held out together.
    """
    own = units[seen.first_rows]
    hits = np.bincount(own)
    small = hits < min(MODE_ROWS, len(own) / np.count_nonzero(hits) / 2)
    together, folds = small[own] & ~seen.recurring, seen.folds(own, in_time=in_time)
    return np.where(together, small.cumsum()[own] % seen.n_folds, folds)[seen.of_rows]


def cross_scores(som: BaseEstimator, scorer: Scorer, table: Table, folds: Array) -> Array:
    """Refit a map without one fold after another, and return the scores of those."""
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        training = with_every_column(table, folds != fold)
        fitted = fitted_map(clone(som).fit(table.take(training).values, None))
        rows = scorer.steadied(fitted, table.take(folds == fold))
        scores[folds == fold] = scorer.map_scores(fitted, rows)
    return scores
