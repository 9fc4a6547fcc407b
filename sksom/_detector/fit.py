"""Fit a regime: a map without the strays, calibrated on rows that it has not seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.calibration import Reference, quantile_slope, without_outliers
from sksom._detector.folds import N_FOLDS, deal_folds
from sksom._detector.held_out import (
    CALIBRATION_ALARMS,
    cross_scores,
    measure,
    with_every_column,
)
from sksom._detector.modes import find_modes, mode_levels
from sksom._detector.regime import Regime, Scorer, sparseness
from sksom._detector.remoteness import CenterGuard, is_remote, is_stray, least_mode_rows
from sksom._detector.residuals import column_medians, squared_from_center
from sksom._detector.wander import Wander, find_wander
from sksom._input.containers import pick_rows
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.unwrap import fitted_map, is_frozen, learns_an_encoder, unwrap

_MOST_SET_ASIDE = 0.2
_CHECKED_ROWS = 5000
# Rows with missing values are aligned with the others at this quantile of their scores.
_MISSING_QUANTILE = 0.1
# Wandering is judged on a sample of this many values.
_WANDER_VALUES, _LEAST_WANDER_ROWS = 2**21, 400


class Settings(NamedTuple):
    criterion: str
    rate: float  # of false alarms, or of outliers in dirty data
    dirty: bool
    seed: int


def fit_regime(
    template: BaseEstimator, X: Any, settings: Settings, fit: Callable[[Any, Any], Any]
) -> Regime:
    """``fit(estimator, X)`` trains the first map, under the callbacks."""
    n_rows, deep = X.shape[0], learns_an_encoder(template)
    # An encoder fits its rows too closely to calibrate on them, and is slow to refit.
    aside = np.zeros(n_rows, bool)
    if deep and not settings.dirty and n_rows >= N_FOLDS:
        share = min(CALIBRATION_ALARMS / settings.rate / n_rows, _MOST_SET_ASIDE)
        folds = deal_folds(np.arange(n_rows), np.zeros(n_rows), True, settings.seed)
        aside = folds < N_FOLDS * share
    estimator = fit(clone(template), pick_rows(X, ~aside))
    table = fitted_map(estimator).read(pick_rows(X, aside) if aside.any() else X)
    refits = not (deep or is_frozen(template) or table.has_values.sum() < 3)

    normal = table.has_values
    if refits:
        normal = with_every_column(table, normal & ~_outliers(estimator, table, settings))
        if not np.array_equal(normal, table.has_values):
            estimator = clone(template).fit(pick_rows(X, normal), None)
            table = fitted_map(estimator).read(X)
    if settings.dirty:
        return _dirty_regime(estimator, table, settings)
    scorer, scores = _calibrate(unwrap(estimator)[1], table.take(normal), settings, refits)
    reference = Reference.from_scores(scores)
    offset = reference.quantile(settings.rate)
    return Regime(
        estimator, scorer, reference, settings.rate, offset, n_rows, _sparsest(table)
    )


def _outliers(estimator: BaseEstimator, table: Table, settings: Settings) -> Array:
    """Tell which rows should get no unit: strays, or the remotest of dirty data."""
    fitted = fitted_map(estimator)
    center = column_medians(fitted, table) if settings.dirty else None
    squared = squared_from_center(fitted, table, center)
    remote = is_remote(squared)
    if settings.dirty:
        return remote | (squared > np.quantile(squared, 1 - settings.rate))
    if remote.any():
        # A mode may straddle the line, so rows short of it count as company too.
        outer = remote | (squared > squared[remote].min() / 3)
        with fitted.open(fitted.imputed(table.take(outer))) as rows:
            enough = least_mode_rows(len(remote))
            remote[outer] &= is_stray(rows.to_matrix(), squared[outer], enough)
    return remote


def _dirty_regime(estimator: BaseEstimator, table: Table, settings: Settings) -> Regime:
    """The threshold cuts off a share of the training rows themselves."""
    fitted = fitted_map(estimator)
    scorer = Scorer(settings.criterion, np.zeros(1))
    scores = scorer.map_scores(fitted, table)
    if settings.criterion == "density":
        center = column_medians(fitted, table)
        squared = squared_from_center(fitted, table, center)
        guard = CenterGuard.from_reference(scores, squared, center)
        scorer, scores = scorer._replace(guard=guard), guard.applied(scores, squared)
    offset = float(np.quantile(scores, settings.rate))
    reference = Reference.from_scores(scores).through(offset, settings.rate)
    return Regime(
        estimator,
        scorer,
        reference,
        settings.rate,
        offset,
        len(scores),
        _sparsest(table),
    )


def _calibrate(
    som: BaseEstimator, table: Table, settings: Settings, refits: bool
) -> tuple[Scorer, Array]:
    """Return a scorer that treats all normal rows alike, and its scores of unseen rows."""
    fitted, by_density = fitted_map(som), settings.criterion == "density"
    scorer = Scorer(settings.criterion, np.zeros(1))
    if by_density and fitted.keeps_columns:
        unit_modes = find_modes(fitted, table)
        levels = np.zeros(1 if unit_modes is None else unit_modes.max() + 1)
        scorer = Scorer("density", levels, unit_modes, wander=_wander(fitted, table))
    if refits:
        found = cross_scores(som, scorer, table, settings.rate, settings.seed)
    else:
        rng = np.random.default_rng(settings.seed)
        found = measure(scorer, fitted, table, scorer.modes(fitted, table), rng)

    slope, real = 0.0, ~found.masked
    for _ in range(2):  # the modes' levels and the slope each depend on the other
        scores = found.scores - slope * found.sparseness
        levels = mode_levels(scores[real], found.modes[real], len(scorer.levels))
        scores = found.scores - levels[found.modes]
        slope = quantile_slope(found.sparseness, scores, _MISSING_QUANTILE)
    scores = without_outliers((scores - slope * found.sparseness)[real])
    scorer = scorer._replace(levels=levels - scorer.log_shares(fitted), missing_slope=slope)

    if refits:
        # In discrete data many rows share a score, which the final map may put below the
        # folds' threshold. So its own training rows set an upper limit to that.
        own = without_outliers(scorer.scores(fitted, table.thinned(_CHECKED_ROWS))[0])
        share = max(settings.rate, 0.05)
        scores += min(np.quantile(own, share) - np.quantile(scores, share), 0)
    if by_density and table.squared_from_center is not None:
        # An encoder hides how far out a row is.
        scorer = scorer._replace(
            guard=CenterGuard.beyond(scores, table.squared_from_center)
        )
    return scorer, scores


def _sparsest(table: Table) -> float:
    return float(np.quantile(sparseness(table), 0.9, method="higher"))


def _wander(fitted: FittedMap, table: Table) -> Wander | None:
    if issparse(table.values) or fitted.metric.spherical:
        return None
    some = table.thinned(max(_WANDER_VALUES // fitted.n_features, _LEAST_WANDER_ROWS))
    return find_wander(fitted.dense(fitted.imputed(some)).astype(np.float64))
