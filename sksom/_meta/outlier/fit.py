"""Fit a regime: a map without the strays, calibrated on rows that it has not seen."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, issparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import gen_batches

from sksom._backends.devices import on_host
from sksom._core.calibration import Reference, quantile_slope, without_outliers
from sksom._core.folds import N_FOLDS, deal_folds, find_originals, is_smooth
from sksom._core.grouping import separate_pieces
from sksom._core.remoteness import CenterGuard, is_remote, is_stray, least_mode_rows
from sksom._core.table import Table
from sksom._core.types import Array
from sksom._core.wander import Wander, find_wander
from sksom._input.tabular import as_checked, pick_rows
from sksom._meta.outlier.regime import Regime, Scorer, sparseness
from sksom._meta.outlier.residuals import column_medians, squared_from_center
from sksom._meta.unwrap import fitted_map, is_frozen, learns_an_encoder, unwrap
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.unit_graph import unit_graph

# Calibration holds out enough rows to expect this many false alarms among them, and this
# many rows of every mode.
_CALIBRATION_ALARMS, _MODE_CALIBRATION_ROWS = 100, 30
_MOST_SET_ASIDE = 0.2
_CHECKED_ROWS = 5000
# A mode has this share of the rows, and none within so many unit radii of another.
_LEAST_MODE_SHARE, _MODE_REACH = 0.01, 3
# Modes, and rows with missing values, are aligned at these quantiles of their scores.
_MODE_QUANTILES, _MISSING_QUANTILE = (0.05, 0.2, 0.95), 0.1
# Where 5% of the largest mode lie below the threshold, at least this much of another do.
_FEWEST_ALARMS = 0.005
# So many held-out rows are scored again, with up to this share of their values hidden.
_MASKED_ROWS, _MOST_MASKED, _WIDEST_MASKED = 1500, 0.7, 64
# In wide data the last tenth of the rows still moves the scores' level. So many folds
# measure what the tenth before it did.
_TREND_FOLDS = 4
# Order and ties are judged on samples of this many values.
_SAMPLE_VALUES = 2**21


class Settings(NamedTuple):
    criterion: str
    rate: float  # of false alarms, or of outliers in dirty data
    dirty: bool
    seed: int


class _HeldOut(NamedTuple):
    """The map's own scores of rows that it has not seen."""

    scores: Array
    sparseness: Array
    modes: Array
    masked: Array  # which of them are copies with more values hidden


def fit_regime(
    template: BaseEstimator, X: Any, settings: Settings, fit: Callable[[Any, Any], Any]
) -> Regime:
    """``fit(estimator, X)`` trains the first map, under the callbacks."""
    n_rows, deep = X.shape[0], learns_an_encoder(template)
    # An encoder fits its rows too closely to calibrate on them, and is slow to refit.
    aside = np.zeros(n_rows, bool)
    if deep and not settings.dirty and n_rows >= N_FOLDS:
        share = min(_CALIBRATION_ALARMS / settings.rate / n_rows, _MOST_SET_ASIDE)
        folds = deal_folds(np.arange(n_rows), np.zeros(n_rows), True, settings.seed)
        aside = folds < N_FOLDS * share
    estimator = fit(clone(template), pick_rows(X, ~aside))
    table = fitted_map(estimator).read(pick_rows(X, aside) if aside.any() else X)
    refits = not (deep or is_frozen(template) or table.has_values.sum() < 3)

    normal = table.has_values
    if refits:
        normal = _with_every_column(table, normal & ~_outliers(estimator, table, settings))
        if not np.array_equal(normal, table.has_values):
            estimator = clone(template).fit(pick_rows(X, normal), None)
            table = fitted_map(estimator).read(X)
    if settings.dirty:
        return _dirty_regime(estimator, table, settings)
    table = table.take(normal)
    scorer, scores = _calibrate(estimator, table, settings, refits)
    scores = without_outliers(scores)
    if refits:
        # In discrete data many rows share a score, which the final map may put below the
        # folds' threshold. So its own training rows set an upper limit to that.
        own = scorer.scores(fitted_map(estimator), table.thinned(_CHECKED_ROWS))[0]
        share = max(settings.rate, 0.05)
        scores += min(
            np.quantile(without_outliers(own), share) - np.quantile(scores, share), 0
        )
    if table.squared_from_center is not None and settings.criterion == "density":
        guard = CenterGuard.beyond(scores, table.squared_from_center)
        scorer = scorer._replace(guard=guard)  # an encoder hides how far out a row is
    reference = Reference.from_scores(scores)
    offset = reference.quantile(settings.rate)
    return Regime(estimator, scorer, reference, settings.rate, offset, n_rows)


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
    reference, offset = Reference.from_scores(scores), np.quantile(scores, settings.rate)
    return Regime(estimator, scorer, reference, settings.rate, float(offset), len(scores))


def _calibrate(
    estimator: BaseEstimator, table: Table, settings: Settings, refits: bool
) -> tuple[Scorer, Array]:
    """Return a scorer that treats all normal rows alike, and its held-out scores."""
    fitted = fitted_map(estimator)
    scorer = Scorer(settings.criterion, np.zeros(1))
    if settings.criterion == "density" and not fitted.encoder_input:
        unit_modes = _find_modes(fitted, table)
        levels = np.zeros(1 if unit_modes is None else unit_modes.max() + 1)
        scorer = Scorer("density", levels, unit_modes, wander=_wander(fitted, table))
    modes, rng = scorer.modes(fitted, table), np.random.default_rng(settings.seed)
    folds = _folds(fitted, table, modes, settings) if refits else np.full(len(modes), -1)

    def without(*left_out: int) -> FittedMap:
        training = _with_every_column(table, ~np.isin(folds, left_out))
        return fitted_map(
            clone(unwrap(estimator)[1]).fit(table.take(training).values, None)
        )

    parts, used, trends = [], np.unique(folds[folds >= 0]), []
    for at, fold in enumerate(used):
        rows, own_modes = table.take(folds == fold), modes[folds == fold]
        parts.append(
            _measure(scorer, without(fold), rows, own_modes, _MASKED_ROWS // len(used), rng)
        )
        if (
            fitted.n_features > _WIDEST_MASKED
            and len(used) == N_FOLDS
            and at < _TREND_FOLDS
        ):
            fewer = without(fold, used[at + 1])
            scores = scorer.map_scores(fewer, scorer.steadied(fewer, rows))
            trends.append(np.median(parts[-1].scores[: len(scores)] - scores))
    parts = parts or [_measure(scorer, fitted, table, modes, _MASKED_ROWS, rng)]
    found = _HeldOut._make(map(np.concatenate, zip(*parts, strict=True)))

    slope = 0.0
    for _ in range(2):  # the modes' levels and the slope each depend on the other
        levels = _levels(found.scores - slope * found.sparseness, found, len(scorer.levels))
        if settings.criterion == "density":
            centered = found.scores - levels[found.modes]
            slope = quantile_slope(found.sparseness, centered, _MISSING_QUANTILE)
    scores = found.scores - slope * found.sparseness - levels[found.modes]
    levels -= scorer.log_shares(fitted)
    return scorer._replace(levels=levels, missing_slope=slope), scores[~found.masked] + (
        np.mean(trends) if trends else 0
    )


def _find_modes(fitted: FittedMap, table: Table) -> Array | None:
    """Return each unit's mode, from the largest down. No rows lie between two modes."""
    graph = unit_graph(fitted, table, fitted.labels(table), _MODE_REACH)
    pieces = separate_pieces(graph)
    sizes, n_rows = np.bincount(pieces, graph.hits), graph.hits.sum()
    enough = max(
        least_mode_rows(n_rows), _MODE_CALIBRATION_ROWS, _LEAST_MODE_SHARE * n_rows
    )
    populated = np.argsort(-sizes, kind="stable")[: np.sum(sizes >= enough)]
    if len(populated) < 2:
        return None
    modes = np.full(len(sizes), -1)
    modes[populated] = np.arange(len(populated))
    inside = modes[pieces] >= 0
    prototypes = Table(fitted.prototypes, fitted.prototypes.dtype)
    nearest = fitted.find_bmus(prototypes, among=graph.units[inside]).units[:, 0]
    return modes[pieces][inside][nearest]


def _wander(fitted: FittedMap, table: Table) -> Wander | None:
    if issparse(table.values) or fitted.metric.spherical:
        return None
    some = table.thinned(max(_SAMPLE_VALUES // fitted.n_features, 400))
    return find_wander(fitted.dense(fitted.imputed(some)).astype(np.float64))


def _folds(fitted: FittedMap, table: Table, modes: Array, settings: Settings) -> Array:
    """Return each row's fold, or -1 for the rows that calibration does not need."""
    n_rows, size = len(modes), max(_SAMPLE_VALUES // fitted.n_features, 3)
    multipliers, keys = np.random.default_rng(0).uniform(1, 2, fitted.n_features), []
    with fitted.open(table) as rows:
        for batch in gen_batches(n_rows, size):
            part = rows.take(np.arange(batch.start, batch.stop)).to_matrix()
            if issparse(part):
                keys.append(part @ multipliers)
            else:  # BLAS could round equal rows differently
                keys.append(
                    np.einsum("ij,j->i", np.nan_to_num(part, nan=np.pi), multipliers)
                )
        some = rows.take(np.arange(0, n_rows, -(-n_rows // size))).to_numpy()
        originals = find_originals(np.concatenate(keys), some)
        first = np.flatnonzero(originals == np.arange(n_rows))[:size]
        smooth = is_smooth(
            np.nan_to_num(rows.take(first).to_numpy() / fitted.mixture.scales)
        )
    folds = deal_folds(originals, modes, smooth, settings.seed)
    if len(np.unique(folds)) < 2:
        return np.full(n_rows, -1)
    rarest = np.unique(modes, return_counts=True)[1].min()
    share = max(
        _CALIBRATION_ALARMS / settings.rate / n_rows, _MODE_CALIBRATION_ROWS / rarest
    )
    return np.where(folds < math.ceil(N_FOLDS * share), folds, -1)


def _measure(
    scorer: Scorer,
    fitted: FittedMap,
    table: Table,
    modes: Array,
    n_masked: int,
    rng: np.random.Generator,
) -> _HeldOut:
    parts = [(table, modes)]
    maskable = scorer.criterion == "density" and not fitted.encoder_input
    narrow = fitted.n_features <= _WIDEST_MASKED
    if maskable and (narrow or (table.has_missing and not issparse(table.values))):
        chosen = rng.permutation(len(modes)) < n_masked
        values = fitted.dense(table.take(chosen))
        values[rng.random(values.shape) < _MOST_MASKED * rng.random((len(values), 1))] = (
            np.nan
        )
        masked = as_checked(values, training=False)
        if masked.has_values.any():
            parts.append((masked.take(masked.has_values), modes[chosen][masked.has_values]))
    return _HeldOut(
        np.concatenate(
            [scorer.map_scores(fitted, scorer.steadied(fitted, t)) for t, _ in parts]
        ),
        np.concatenate([sparseness(t) for t, _ in parts]),
        np.concatenate([m for _, m in parts]),
        np.arange(sum(len(m) for _, m in parts)) >= len(modes),
    )


def _levels(scores: Array, found: _HeldOut, n_modes: int) -> Array:
    """Return how much higher each mode's rows score than the largest mode's."""
    by_mode = [scores[(found.modes == mode) & ~found.masked] for mode in range(n_modes)]
    by_mode = [own if len(own) else scores for own in by_mode]
    levels = np.array([np.quantile(own, _MODE_QUANTILES) for own in by_mode])
    levels = np.min(levels - levels[0], axis=1)
    # Lowering a dense mode to the full rate would cost the others their power. And a small
    # mode's level is uncertain, so it gets the benefit of a standard error.
    fewest, usual, median = np.quantile(by_mode[0], [_FEWEST_ALARMS, 0.05, 0.5])
    doubt = (median - usual) / np.sqrt([len(own) for own in by_mode])
    levels[1:] -= levels[1:].clip(0, usual - fewest) + doubt[1:]
    return levels


def _with_every_column(table: Table, chosen: Array) -> Array:
    """Return a choice of rows, widened until each column has a value among them."""
    if not table.has_missing:
        return chosen
    values, widened = on_host(table.values), chosen.copy()
    missing = csc_array(values != values)
    for column in np.flatnonzero(chosen.astype(np.intp) @ missing == chosen.sum()):
        widened[missing[:, [column]].toarray().argmin()] = True
    return widened
