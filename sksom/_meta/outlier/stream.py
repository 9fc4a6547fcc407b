"""A detector in a stream: follow drift, leave faults alone, and take up new regimes."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from sksom._backends.devices import on_host
from sksom._core.table import Table
from sksom._core.types import Array
from sksom._input.tabular import pick_rows
from sksom._meta.outlier.regime import Regime, sparseness
from sksom._meta.unwrap import unwrap, with_map
from sksom._restmap.fitted_map import FittedMap

# An episode is a stretch of this many rows with far more alarms than were asked for.
_EPISODE_ROWS, _LEAST_EXCESS = 50, 0.2
# A unit learns nothing while more than this share of its recent rows are flagged. The rest
# are then the mildest of a recurring fault, and would lead the map on to the others.
_TROUBLED, _UNIT_MEMORY_ROWS, _UNIT_PRIOR_ROWS = 0.4, 2000, 2
# A row is novel, and no false alarm, if it is this many times rarer than the threshold.
_NOVEL = 25
# Each mode's level follows the median of about this many scores.
_LEVEL_ROWS = 1000
# A regime needs so many rows to judge others. While it is young it takes up novel rows that
# come singly. It is fitted anew whenever its rows have doubled, until it is mature.
_LEAST_ROWS, _YOUNG_ROWS, MATURE_ROWS = 20, 200, 2000
# A regime is dropped once the stream has stayed away for as many rows as it had learned,
# and at least so many.
_LEAST_ROWS_AWAY, _MOST_REGIMES = 10_000, 8

# Fits a regime on rows as the map receives them, behind the first one's preprocessing.
Refit = Callable[[Any], Regime]


class Stream(NamedTuple):
    regimes: list[Regime]  # the present one first
    alarms: Array  # of the latest rows
    episode: Any = None  # the latest rows of an episode, if patience may run out
    n_episode_rows: int = 0
    confirmed: Any = None  # novel rows that are still too few for a regime


class Batch(NamedTuple):
    Xt: Any  # after the preprocessing
    table: Table


class _Verdict(NamedTuple):
    """What the present regime makes of a batch. Arrays have a value for each row."""

    scores: Array
    modes: Array
    flagged: Array
    novel: Array  # flagged by every regime, and too rare for a false alarm
    in_episode: Array
    alarming: bool  # the batch as a whole has an episode's share of alarms
    lasting: bool  # and so had the rows before it


def advance(
    stream: Stream,
    batch: Batch,
    refit: Refit,
    *,
    confirmed: bool,
    patience: int | None,
) -> Stream:
    """Return the stream after one more batch."""
    stream, verdict = _judge(stream, batch.table)
    regime, every_row = stream.regimes[0], np.ones(len(verdict.scores), bool)
    if _n_first_rows(regime) < _LEAST_ROWS:
        stream = Stream(stream.regimes, np.zeros(0, bool))
        return _take_up(stream, batch, refit, every_row, every_row)

    if confirmed:
        stream = _with_confirmed(stream, batch.table, verdict)
        if stream.confirmed is not None and stream.confirmed.shape[0] >= _LEAST_ROWS:
            return _with_new_regime(stream.confirmed, stream.regimes, refit)
        return _take_up(stream, batch, refit, every_row, every_row)

    stream = stream._replace(confirmed=stream.confirmed if verdict.alarming else None)
    if patience is not None:
        stream = _with_episode(stream, batch.table, verdict.in_episode)
        if verdict.alarming and stream.n_episode_rows >= max(patience, _LEAST_ROWS):
            return _with_new_regime(stream.episode, stream.regimes, refit)
    return _follow_drift(stream, batch, verdict, refit)


def _judge(stream: Stream, table: Table) -> tuple[Stream, _Verdict]:
    """Score a batch, note its alarms, and put the regime that it is in first."""
    regimes = stream.regimes
    found = [regime.scorer.scores(regime.fitted, table) for regime in regimes]
    flags = np.array([s < r.offset for (s, _), r in zip(found, regimes, strict=True)])
    present = _present_regime(regimes, flags)
    regime, (scores, modes), flagged = regimes[present], found[present], flags[present]
    others = [
        replace(r, n_rows_away=0 if np.any(flagged & ~own) else r.n_rows_away + len(own))
        for r, own in zip(regimes, flags, strict=True)
        if r is not regime
    ]
    others = [r for r in others if r.n_rows_away < max(r.n_rows, _LEAST_ROWS_AWAY)]

    new_alarms, share = flags.all(axis=0), _episode_share(regime)
    alarms = np.r_[stream.alarms, new_alarms]
    verdict = _Verdict(
        scores,
        modes,
        flagged,
        novel=new_alarms & (regime.reference.p_values(scores) < regime.rate / _NOVEL),
        in_episode=_recent_share(alarms, len(scores)) > share,
        alarming=new_alarms.mean() > share,
        lasting=stream.alarms.sum() > _EPISODE_ROWS * share,
    )
    regimes = [replace(regime, n_rows_away=0), *others]
    return stream._replace(regimes=regimes, alarms=alarms[-_EPISODE_ROWS:]), verdict


def _with_confirmed(stream: Stream, table: Table, verdict: _Verdict) -> Stream:
    """Collect the confirmed rows that the present regime cannot account for."""
    novel = verdict.novel
    moved = verdict.alarming and (verdict.lasting or novel.mean() > 0.5)
    if not moved and novel.mean() <= stream.regimes[0].rate:
        return stream
    rows = on_host(table.take(novel | moved).values)
    return stream._replace(confirmed=_stacked(stream.confirmed, rows))


def _follow_drift(stream: Stream, batch: Batch, verdict: _Verdict, refit: Refit) -> Stream:
    """Learn from rows that nobody has vouched for."""
    scores, modes, flagged, novel, in_episode, alarming, _ = verdict
    regime, troubled = _with_alarms(stream.regimes[0], batch.table, flagged, ~in_episode)
    # While a sensor is out, the map would fit the others too closely.
    usual = ~in_episode & (sparseness(batch.table) <= regime.sparsest)
    regime = _follow_levels(regime, scores[usual & ~flagged], modes[usual & ~flagged])
    # A calibration needs the false alarms too.
    young = _n_first_rows(regime) < _YOUNG_ROWS
    kept = ~(novel & (alarming | in_episode)) if young else usual & ~novel
    stream = stream._replace(regimes=[regime, *stream.regimes[1:]])
    return _take_up(stream, batch, refit, kept, usual & ~flagged & ~troubled)


def _take_up(
    stream: Stream, batch: Batch, refit: Refit, kept: Array, learned: Array
) -> Stream:
    """Add some rows to a new regime's first ones, and let the map learn some."""
    regime, *others = stream.regimes
    if regime.first_rows is not None and kept.any():
        rows = _stacked(regime.first_rows, on_host(batch.table.take(kept).values))
        if _is_due(regime, rows.shape[0]):
            return stream._replace(regimes=[begun(refit(rows), rows), *others])
        regime = replace(regime, first_rows=rows)
    if learned.any():
        regime = _learn(regime, batch, learned)
    return stream._replace(regimes=[regime, *others])


def _n_first_rows(regime: Regime) -> int:
    return MATURE_ROWS if regime.first_rows is None else regime.n_rows_calibrated


def begun(regime: Regime, rows: Any) -> Regime:
    """Return a regime that was fitted on a stream's first rows, and may have too few."""
    if rows.shape[0] >= MATURE_ROWS:
        return regime
    return replace(regime, first_rows=rows.copy(), n_rows_calibrated=rows.shape[0])


def _present_regime(regimes: list[Regime], flags: Array) -> int:
    """Stay with the first regime, unless it flags much of the batch and another less."""
    shares = flags.mean(axis=1)
    return int(shares.argmin()) if shares[0] > _episode_share(regimes[0]) else 0


def _episode_share(regime: Regime) -> float:
    deviation = math.sqrt(regime.rate * (1 - regime.rate) / _EPISODE_ROWS)
    return regime.rate + max(_LEAST_EXCESS, 4 * deviation)


def _recent_share(alarms: Array, n_new: int) -> Array:
    """Return the share of alarms around each of the last rows, a stretch at a time."""
    totals, shares = np.r_[0, alarms.cumsum()], np.empty(n_new)
    for part in gen_batches(n_new, _EPISODE_ROWS):
        end = len(alarms) - n_new + part.stop
        shares[part] = (totals[end] - totals[max(end - _EPISODE_ROWS, 0)]) / _EPISODE_ROWS
    return shares


def _with_episode(stream: Stream, table: Table, in_episode: Array) -> Stream:
    """Count and keep the rows of the episode that the batch ends in."""
    start = np.flatnonzero(np.r_[True, ~in_episode])[-1]
    if start == len(in_episode):
        return stream._replace(episode=None, n_episode_rows=0)
    earlier, count = (None, 0) if start else (stream.episode, stream.n_episode_rows)
    rows = _stacked(earlier, on_host(table.values)[start:])[-MATURE_ROWS:]
    return stream._replace(episode=rows, n_episode_rows=count + len(in_episode) - start)


def _with_new_regime(rows: Any, regimes: list[Regime], refit: Refit) -> Stream:
    rows = _with_dead_columns_filled(rows, regimes[0].fitted)
    regimes = [begun(refit(rows), rows), *regimes]
    return Stream(regimes[:_MOST_REGIMES], np.zeros(0, bool))


def _with_dead_columns_filled(rows: Any, fitted: FittedMap) -> Any:
    """A column without any value is taken to vary as it did in the earlier regime."""
    dead = np.flatnonzero(np.ravel((rows != rows).sum(axis=0)) == rows.shape[0])
    if not len(dead):
        return rows
    rows, mixture, rng = rows.copy(), fitted.mixture, np.random.default_rng(0)
    units = rng.choice(len(mixture.weights), rows.shape[0], p=mixture.weights)
    rows[:, dead] = rng.normal(mixture.means[np.ix_(units, dead)], mixture.scales[dead])
    return rows


def _with_alarms(
    regime: Regime, table: Table, flagged: Array, counted: Array
) -> tuple[Regime, Array]:
    """Count the alarms on each unit, and tell which rows fall on a troubled one."""
    fitted = regime.fitted
    units = fitted.find_bmus(table).units[:, 0]
    tally = np.array(
        [np.bincount(units, w, fitted.grid.n_units) for w in (flagged & counted, counted)]
    )
    if regime.unit_alarms is not None:
        tally += regime.unit_alarms * (1 - 1 / _UNIT_MEMORY_ROWS) ** counted.sum()
    troubled = tally[0] > _TROUBLED * (tally[1] + _UNIT_PRIOR_ROWS)
    return replace(regime, unit_alarms=tally), troubled[units]


def _follow_levels(regime: Regime, scores: Array, modes: Array) -> Regime:
    """Move each mode's level so that its unflagged rows keep their median score.

    Those rows are the same whether or not the user passes the flagged ones too.
    """
    quantile, n_modes = regime.reference.quantile, len(regime.scorer.levels)
    target, width = quantile((1 + regime.rate) / 2), quantile(0.75) - quantile(0.25)
    excess = np.bincount(modes, np.sign(scores - target), n_modes)
    steps = width * excess / (np.bincount(modes, minlength=n_modes) + _LEVEL_ROWS)
    return _with_levels(regime, regime.scorer.levels + steps)


def _is_due(regime: Regime, n_rows: int) -> bool:
    """Tell whether a regime's first rows have grown enough to fit it anew."""
    before = regime.n_rows_calibrated
    return n_rows >= min(2 * before, _YOUNG_ROWS if before < _YOUNG_ROWS else MATURE_ROWS)


def _learn(regime: Regime, batch: Batch, chosen: Array) -> Regime:
    # A copy learns, so that an interruption leaves the map as it was too.
    som: Any = copy.copy(unwrap(regime.estimator)[1])
    estimator = with_map(regime.estimator, som.partial_fit(pick_rows(batch.Xt, chosen)))
    after = replace(regime, estimator=estimator, n_rows=regime.n_rows + int(chosen.sum()))
    if after.fitted.mixture.version == regime.fitted.mixture.version:
        return after
    # A stored map has just been given today's density, which has another level.
    rows = batch.table.take(chosen)
    old, new = (r.scorer.map_scores(r.fitted, rows) for r in (regime, after))
    return _with_levels(after, after.scorer.levels + np.median(new - old))


def _with_levels(regime: Regime, levels: Array) -> Regime:
    return replace(regime, scorer=regime.scorer._replace(levels=levels))


def _stacked(earlier: Any, rows: Any) -> Any:
    if earlier is None:
        return rows.copy()
    if sparse.issparse(earlier) or sparse.issparse(rows):
        return sparse.vstack(
            [sparse.csr_array(earlier), sparse.csr_array(rows)], format="csr"
        )
    return np.vstack([earlier, rows])
