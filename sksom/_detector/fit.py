"""Fit a regime: a map without the odd rows, calibrated on rows that it has not seen."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone

from sksom._base.callbacks import Watch
from sksom._base.sampling import by_weight, spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.calibration import Reference, lowest_usual
from sksom._detector.held_out import forward_edges, forward_scores, held_out_scores
from sksom._detector.regime import Regime, Scorer, Settings, sparsest
from sksom._detector.remoteness import CenterGuard, is_remote
from sksom._detector.residuals import column_medians, squared_from_center
from sksom._detector.trends import find_clocks
from sksom._detector.window import Window
from sksom._input.containers import indexable_rows, like_frame, pick_rows
from sksom._restmap.observations import (
    N_FOLDS,
    Observations,
)
from sksom._wrapping.folds import runs_in_turn, with_every_column
from sksom._wrapping.unwrap import (
    fit_weighted,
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
_LEAST_FORWARD_ROWS = 50  # fewer calibrate worse than the other folds do
_CHECKED_ROWS = 2**14


def fit_regime(
    template: BaseEstimator, X: Any, weights: Array | None, settings: Settings, watch: Watch
) -> Regime:
    """Callbacks follow the fit of the map that stays."""

    def weights_of(rows: Array) -> Array | None:
        return None if weights is None else weights[rows]

    if weights is not None:
        X, weights = pick_rows(X, weights > 0), weights[weights > 0]
    n_rows, deep = X.shape[0], learns_an_encoder(template)
    aside = _set_aside(n_rows, settings) if deep else np.zeros(n_rows, bool)
    estimator, is_final = clone(template), deep or is_frozen(template)
    with watch.delegating(estimator) if is_final else nullcontext():
        fitted = fitted_map(
            fit_weighted(estimator, pick_rows(X, ~aside), weights_of(~aside))
        )
    table = fitted.read(pick_rows(X, aside) if aside.any() else X)
    weights = weights_of(aside) if aside.any() else weights
    refits = not is_final and table.has_values.sum() >= 3
    clocks = find_clocks(table) if settings.in_time and fitted.keeps_columns else None
    scorer = Scorer(settings.criterion, np.zeros(1), clocks=clocks)
    table = scorer.stopped(table)

    def without(odd: Array) -> BaseEstimator:
        if is_final:
            return estimator
        normal = with_every_column(table, table.has_values & ~(odd & refits))
        rows, som = indexable_rows(preprocess(estimator, X)), clone(last_step(estimator))
        rows = rows if clocks is None else like_frame(table.values, rows)
        with watch.delegating(som):
            fit_weighted(som, pick_rows(rows, normal), weights_of(normal))
        return with_map(estimator, som)

    if settings.dirty:
        drawn = _drawn_by_weight(table, weights)
        squared = squared_from_center(
            fitted, table, column_medians(fitted, table.take(drawn))
        )
        farthest = squared > np.quantile(squared[drawn], 1 - settings.rate)
        odd = is_remote(squared, squared[drawn]) | farthest
        return _dirty_regime(without(odd), scorer, table, weights, drawn, settings, odd)
    som = unwrap(estimator)[1]
    if clocks is not None and refits:
        som = fit_weighted(clone(som), table.values, weights)
    regime = _clean_regime(
        som, scorer, table, weights_of(table.has_values), settings, refits, without
    )
    return replace(regime, n_rows=n_rows)


def calibrated(regime: Regime, table: Table, rate: float) -> Regime:
    """Return the regime with the distribution of some normal rows' scores."""
    scores = regime.scorer.scores(regime.fitted, table)[0]
    usual = table.has_values & (scores >= lowest_usual(scores[table.has_values]))
    if window := regime.windowing:
        sensors = np.where(usual[:, None], regime.sensors(table), np.nan)
        together = window.scores(usual * window.standardized(scores), sensors)
        window = window._replace(
            reference=Reference.from_series(together[usual], window.size)
        )
    reference = Reference.from_scores(scores[usual])
    # Fitting a young regime anew would undo this.
    regime = replace(regime, reference=reference, windowing=window, first_rows=None)
    return replace(regime, surprise=1.0).recalibrated(rate)


def _set_aside(n_rows: int, settings: Settings) -> Array:
    """An encoder is too slow to refit, so some rows are held out of it for good."""
    aside, most = np.zeros(n_rows, bool), round(_CALIBRATION_ALARMS / settings.rate)
    if settings.dirty or n_rows < 2 * N_FOLDS:
        return aside
    if settings.in_time:
        aside[-min(n_rows // N_FOLDS, most) :] = True
    else:
        fold = np.flatnonzero(runs_in_turn(n_rows) == N_FOLDS // 2)
        aside[fold[spread_evenly(len(fold), most)]] = True
    return aside


def _drawn_by_weight(table: Table, weights: Array | None) -> Array:
    """Return rows of equal weight that stand for all, however those were repeated."""
    seen = Observations.of(table, weights)
    return seen.first_rows[by_weight(seen.weights, len(seen.weights))]


def _clean_regime(
    som: BaseEstimator,
    scorer: Scorer,
    table: Table,
    weights: Array | None,
    settings: Settings,
    refits: bool,
    without: Callable[[Array], BaseEstimator],
) -> Regime:
    """``som`` has seen all rows if it ``refits``, and ``without`` fits the final map."""
    rows, odd = table.take(table.has_values), np.zeros(len(table.has_values), bool)
    seen = Observations.of(rows, weights)
    scorer, scores = held_out_scores(som, scorer, rows, seen, settings, refits)
    # However low it scores, a row that recurs is no outlier. The energy ranks rows badly.
    usual = (scores >= lowest_usual(scores)) | seen.recurring
    share = min(_ODD_SHARE, settings.rate) if settings.criterion == "density" else 0
    lowest = (scores < np.quantile(scores, share)) & ~seen.recurring
    odd[table.has_values] = (lowest | ~usual)[seen.of_rows]
    final = without(odd)
    scorer, normal = scorer.moved(fitted_map(som), fitted_map(final)), usual[seen.of_rows]

    held_out = _evened(scores[usual], seen.weights[usual])
    by_row = np.where(usual, scores, np.nan)[seen.of_rows]
    if settings.in_time and refits:
        forward = forward_scores(unwrap(final)[1], scorer, rows, weights, normal)
        if np.sum(scored := ~np.isnan(forward)) >= _LEAST_FORWARD_ROWS:
            by_row = forward
            held_out = _evened(
                forward[scored], None if weights is None else weights[scored]
            )
    reference = Reference.from_scores(held_out)
    if refits:
        count = min(usual.sum(), _CHECKED_ROWS)
        chosen = seen.first_rows[usual][by_weight(seen.weights[usual], count)]
        own = scorer.scores(fitted_map(final), rows.take(chosen))[0]
        reference = reference.flagging_at_most(settings.rate, own)
    if settings.criterion == "density" and rows.squared_from_center is not None:
        # An encoder hides how far out a row is.
        guard = CenterGuard.beyond(scores[usual], rows.squared_from_center)
        scorer = scorer._replace(guard=guard)
    offset = reference.quantile(settings.rate)
    regime = Regime(
        final, scorer, reference, settings.rate, offset, len(normal), sparsest(table)
    )
    return replace(regime, windowing=_window(regime, rows, by_row, normal, settings))


def _evened(scores: Array, weights: Array | None, count: int | None = None) -> Array:
    """Return scores of equal weight that have the same distribution; by default as many."""
    order, weights = scores.argsort(), np.ones(len(scores)) if weights is None else weights
    return scores[order[by_weight(weights[order], count or len(order))]]


def _window(
    regime: Regime, table: Table, scores: Array, normal: Array, settings: Settings
) -> Window | None:
    if settings.window is None:
        return None
    charted = regime.fitted.keeps_columns and not issparse(table.values)
    sensors = regime.scorer.sensors(table) if charted else np.empty((len(scores), 0))
    sensors[~normal] = np.nan
    edges = forward_edges(len(scores))
    window = Window.fit(settings.window, scores, sensors, edges, settings.rate)
    if (wander := regime.scorer.wander) and charted:  # their levels are free to move
        window.limits.deviations[wander.columns] = np.inf
    return window


def _dirty_regime(
    estimator: BaseEstimator,
    scorer: Scorer,
    table: Table,
    weights: Array | None,
    drawn: Array,
    settings: Settings,
    odd: Array,
) -> Regime:
    """The threshold cuts off a share of the training rows themselves."""
    fitted = fitted_map(estimator)
    scores = scorer.map_scores(fitted, table)
    if settings.criterion == "density":
        center = column_medians(fitted, table.take(drawn))
        squared = squared_from_center(fitted, table, center)
        guard = CenterGuard.from_reference(scores[drawn], squared[drawn], center)
        scorer, scores = scorer._replace(guard=guard), guard.applied(scores, squared)
    rate = settings.rate
    reference, offset = _cutting_off(_evened(scores, weights, len(drawn)), rate)
    regime = Regime(estimator, scorer, reference, rate, offset, len(odd), sparsest(table))
    if window := _window(regime, table, scores, ~odd, settings):
        regime = replace(regime, windowing=window)
        scores = window.scores(window.standardized(scores), regime.sensors(table))
        reference, offset = _cutting_off(_evened(scores, weights, len(drawn)), rate)
        window = window._replace(reference=reference, offset=offset)
    return replace(regime, windowing=window)


def _cutting_off(scores: Array, share: float) -> tuple[Reference, float]:
    offset = float(np.quantile(scores, share))
    return Reference.from_scores(scores).through(offset, share), offset
