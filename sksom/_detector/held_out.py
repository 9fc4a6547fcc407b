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
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.observations import MODE_ROWS, Observations
from sksom._wrapping.folds import with_every_column
from sksom._wrapping.unwrap import fit_weighted, fitted_map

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
    fitted, by_density = fitted_map(som), settings.criterion == "density"
    if by_density and fitted.keeps_columns and settings.drift:
        scorer = scorer._replace(wander=slow_directions(fitted, table))
    table = table.take(seen.first_rows)
    units, lacking = fitted.labels(table), sparseness(table)
    if by_density and fitted.keeps_columns:
        scorer = scorer._replace(unit_modes=find_modes(fitted, table, units))
    if refits and np.ptp(folds := _deal_folds(seen, units)):
        scores = _cross_scores(som, scorer, table, seen.weights, folds)
    else:
        scores = scorer.map_scores(fitted, scorer.steadied(fitted, table))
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
    """Return each observation's fold, given its BMU.

    A few strays on one unit would vouch for each other, so they are held out together.
    """
    hits = np.bincount(units)
    small = hits < min(MODE_ROWS, len(units) / np.count_nonzero(hits) / 2)
    together, folds = small[units] & ~seen.recurring, seen.folds(units)
    return np.where(together, small.cumsum()[units] % seen.n_folds, folds)


def _cross_scores(
    som: BaseEstimator, scorer: Scorer, table: Table, weights: Array, folds: Array
) -> Array:
    """Refit a map without one fold after another, and return the scores of those."""
    scores = np.empty(len(folds))
    for fold in np.unique(folds):
        fitted = _refitted(som, table, weights, folds != fold)
        rows = scorer.steadied(fitted, table.take(folds == fold))
        scores[folds == fold] = scorer.map_scores(fitted, rows)
    return scores


def _refitted(
    som: BaseEstimator, table: Table, weights: Array | None, chosen: Array
) -> FittedMap:
    chosen = with_every_column(table, chosen)
    weights = weights[chosen] if weights is not None and np.ptp(weights) else None
    return fitted_map(fit_weighted(clone(som), table.take(chosen).values, weights))


def forward_edges(n_rows: int) -> Array:
    """Return where the forward folds of a series start, and where the last one ends."""
    shares = np.linspace(0.5, 1, _FORWARD_FOLDS + 1)
    return np.unique(np.ceil(shares * n_rows).astype(np.intp))


def forward_scores(
    som: BaseEstimator, scorer: Scorer, table: Table, weights: Array | None, normal: Array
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
            past = _refitted(som, table, weights, earlier)
            scores[fold] = scorer.scores(fitted, table.take(fold), past)[0]
    return scores
