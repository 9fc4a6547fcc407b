"""Fit a regime: a map without the odd rows, calibrated on rows that it has not seen."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone

from sksom._base.callbacks import Watch
from sksom._base.sampling import spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.calibration import Reference, lowest_usual, quantile_slope
from sksom._detector.held_out import cross_scores, deal_folds
from sksom._detector.modes import find_modes, mode_levels
from sksom._detector.regime import Regime, Scorer, sparseness
from sksom._detector.remoteness import CenterGuard, is_remote
from sksom._detector.residuals import column_medians, squared_from_center
from sksom._detector.wander import Wander, find_wander
from sksom._input.containers import indexable_rows, pick_rows
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.folds import N_FOLDS, Observations, runs_in_turn, with_every_column
from sksom._wrapping.unwrap import (
    fitted_map,
    is_frozen,
    last_step,
    learns_an_encoder,
    preprocess,
    unwrap,
    with_map,
)

_ODD_SHARE = 0.015  # of the rows, by their held-out scores, which the final map leaves out
_CALIBRATION_ALARMS = 100  # to expect among the rows that a deep map is not trained on
_MISSING_QUANTILE = 0.1  # of the scores, at which incomplete rows are aligned with others
_CHECKED_ROWS = 2**14
_WANDER_VALUES = 2**21
_LEAST_WANDER_ROWS = 400


class Settings(NamedTuple):
    criterion: str
    rate: float  # of false alarms, or of outliers in dirty data
    dirty: bool
    drift: bool


def fit_regime(template: BaseEstimator, X: Any, settings: Settings, watch: Watch) -> Regime:
    """Callbacks follow the fit of the map that stays."""
    n_rows, deep = X.shape[0], learns_an_encoder(template)
    aside = np.zeros(n_rows, bool)
    if deep and not settings.dirty and n_rows >= 2 * N_FOLDS:
        # An encoder is too slow to refit, so one fold is set aside for good.
        fold = np.flatnonzero(runs_in_turn(n_rows) == N_FOLDS // 2)
        aside[
            fold[spread_evenly(len(fold), round(_CALIBRATION_ALARMS / settings.rate))]
        ] = True
    estimator, is_final = clone(template), deep or is_frozen(template)
    with watch.delegating(estimator) if is_final else nullcontext():
        fitted = fitted_map(estimator.fit(pick_rows(X, ~aside), None))
    table = fitted.read(pick_rows(X, aside) if aside.any() else X)
    refits = not is_final and table.has_values.sum() >= 3

    def without(odd: Array) -> BaseEstimator:
        if is_final:
            return estimator
        normal = with_every_column(table, table.has_values & ~(odd & refits))
        rows, som = indexable_rows(preprocess(estimator, X)), clone(last_step(estimator))
        with watch.delegating(som):
            return with_map(estimator, som.fit(pick_rows(rows, normal), None))

    if settings.dirty:
        squared = squared_from_center(fitted, table, column_medians(fitted, table))
        odd = is_remote(squared) | (squared > np.quantile(squared, 1 - settings.rate))
        return _dirty_regime(without(odd), table, settings)

    rows, odd = table.take(table.has_values), np.zeros(len(table.has_values), bool)
    seen = Observations.of(rows)
    scorer, scores = _held_out(unwrap(estimator)[1], rows, seen, settings, refits)
    # However low it scores, a row that recurs is no outlier. The energy ranks rows badly.
    usual = (scores >= lowest_usual(scores)) | seen.recurring
    share = min(_ODD_SHARE, settings.rate) if settings.criterion == "density" else 0
    lowest = (scores < np.quantile(scores, share)) & ~seen.recurring
    odd[table.has_values] = (lowest | ~usual)[seen.of_rows]
    final = without(odd)
    scorer = scorer.moved(fitted, fitted_map(final))
    reference = Reference.from_scores(scores[usual])
    if refits:
        chosen, first = np.zeros(len(seen.of_rows), bool), seen.first_rows[usual]
        chosen[first[spread_evenly(len(first), _CHECKED_ROWS)]] = True
        own = scorer.scores(fitted_map(final), rows.take(chosen))[0]
        reference = reference.flagging_at_most(settings.rate, own)
    if settings.criterion == "density" and rows.squared_from_center is not None:
        # An encoder hides how far out a row is.
        guard = CenterGuard.beyond(scores[usual], rows.squared_from_center)
        scorer = scorer._replace(guard=guard)
    offset = reference.quantile(settings.rate)
    return Regime(final, scorer, reference, settings.rate, offset, n_rows, _sparsest(table))


def _held_out(
    som: BaseEstimator, table: Table, seen: Observations, settings: Settings, refits: bool
) -> tuple[Scorer, Array]:
    """Return a scorer that treats all normal rows alike, and the observations' scores."""
    fitted, scorer = fitted_map(som), Scorer(settings.criterion, np.zeros(1))
    units, by_density = fitted.labels(table), settings.criterion == "density"
    if by_density and fitted.keeps_columns:
        wander = _wander(fitted, table) if settings.drift else None
        scorer = scorer._replace(unit_modes=find_modes(fitted, table, units), wander=wander)
    if refits and np.ptp(folds := deal_folds(seen, units, in_time=settings.drift)):
        scores = cross_scores(som, scorer, table, folds)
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
    lacking = lacking.clip(max=_sparsest(table))
    slope = quantile_slope(lacking, scores, _MISSING_QUANTILE) if by_density else 0.0
    scorer = scorer._replace(missing_slope=slope, most_sparseness=float(lacking.max()))
    return scorer, scores - slope * lacking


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


def _sparsest(table: Table) -> float:
    return float(np.quantile(sparseness(table), 0.9, method="higher"))


def _wander(fitted: FittedMap, table: Table) -> Wander | None:
    if issparse(table.values) or fitted.metric.spherical:
        return None
    some = table.thinned(max(_WANDER_VALUES // fitted.n_features, _LEAST_WANDER_ROWS))
    return find_wander(fitted.dense(fitted.imputed(some)).astype(np.float64))
