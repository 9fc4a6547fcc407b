"""Score rows with maps that have not seen them."""

from itertools import pairwise

import numpy as np
from sklearn.base import BaseEstimator, clone

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.calibration import quantile_slope
from sksom._detector.modes import LEAST_MODE_ROWS, find_modes, mode_levels
from sksom._detector.regime import Scorer, Settings, sparseness, sparsest
from sksom._detector.trends import slow_directions
from sksom._wrapping.folds import MODE_ROWS, Observations, with_every_column
from sksom._wrapping.unwrap import fitted_map

_MISSING_QUANTILE = 0.1  # of the scores, at which incomplete rows are aligned with others
_FORWARD_FOLDS = 2  # in the second half of a series


def held_out_scores(
    som: BaseEstimator,
    scorer: Scorer,
    table: Table,
    seen: Observations,
    settings: Settings,
    refits: bool,
) -> tuple[Scorer, Array]:
    """Return a scorer that treats all normal rows alike, and the observations' scores."""
    fitted = fitted_map(som)
    units, by_density = fitted.labels(table), settings.criterion == "density"
    if by_density and fitted.keeps_columns:
        wander = slow_directions(fitted, table) if settings.drift else None
        scorer = scorer._replace(unit_modes=find_modes(fitted, table, units), wander=wander)
    if refits and np.ptp(folds := _deal_folds(seen, units)):
        scores = _cross_scores(som, scorer, table, folds)
    else:
        scores = scorer.map_scores(fitted, scorer.steadied(fitted, table))
    scores, units, lacking = (
        a[seen.first_rows] for a in (scores, units, sparseness(table))
    )
    if (unit_modes := scorer.unit_modes) is not None:
        levels = mode_levels(scores, unit_modes[units], unit_modes.max() + 1)
        scores -= levels[unit_modes[units]]
        scorer = scorer._replace(levels=levels)
        scorer = scorer._replace(levels=levels - scorer.log_shares(fitted))
    lacking = lacking.clip(max=sparsest(table))
    slope = quantile_slope(lacking, scores, _MISSING_QUANTILE) if by_density else 0.0
    scorer = scorer._replace(missing_slope=slope, most_sparseness=float(lacking.max()))
    return scorer, scores - slope * lacking


def _deal_folds(seen: Observations, units: Array) -> Array:
    """Return each row's fold, given its BMU.

    A few strays on one unit would vouch for each other, so they are held out together.
    """
    own = units[seen.first_rows]
    hits = np.bincount(own)
    small = hits < min(MODE_ROWS, len(own) / np.count_nonzero(hits) / 2)
    together, folds = small[own] & ~seen.recurring, seen.folds(own)
    return np.where(together, small.cumsum()[own] % seen.n_folds, folds)[seen.of_rows]


def _cross_scores(som: BaseEstimator, scorer: Scorer, table: Table, folds: Array) -> Array:
    """Refit a map without one fold after another, and return the scores of those."""
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        training = with_every_column(table, folds != fold)
        fitted = fitted_map(clone(som).fit(table.take(training).values, None))
        rows = scorer.steadied(fitted, table.take(folds == fold))
        scores[folds == fold] = scorer.map_scores(fitted, rows)
    return scores


def forward_edges(n_rows: int) -> Array:
    """Return where the forward folds of a series start, and where the last one ends."""
    shares = np.linspace(0.5, 1, _FORWARD_FOLDS + 1)
    return np.unique(np.ceil(shares * n_rows).astype(np.intp))


def forward_scores(
    som: BaseEstimator, scorer: Scorer, table: Table, normal: Array
) -> Array:
    """Score each forward fold by a map of the ``normal`` rows before it; others get NaN.

    So do the rows of a mode that had not yet come up: the final map knows it.
    """
    fitted = fitted_map(som)
    places, scores = np.arange(len(normal)), np.full(len(normal), np.nan)
    modes = scorer.modes(fitted, table)
    for start, stop in pairwise(forward_edges(len(normal))):
        earlier = normal & (places < start)
        hits = np.bincount(modes[earlier], minlength=len(scorer.levels))
        known = hits[modes] >= max(min(LEAST_MODE_ROWS, hits.max()), 1)
        if (fold := normal & known & (places >= start) & (places < stop)).any():
            rows = table.take(with_every_column(table, earlier)).values
            past = fitted_map(clone(som).fit(rows, None))
            scores[fold] = scorer.scores(fitted, table.take(fold), past)[0]
    return scores
