"""A detector in a stream: which rows each regime learns, and when a new one begins."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sksom._base.devices import on_host
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.drift import count_alarms, follow_levels, learn
from sksom._detector.regime import Regime, sparseness
from sksom._detector.verdict import EPISODE_ROWS, Verdict, judge
from sksom._input.containers import pick_rows
from sksom._input.tabular import as_checked
from sksom._restmap.fitted_map import FittedMap

# A regime needs so many rows to judge others. Until it has the second number it may have
# missed a mode, and takes up novel rows that come singly.
_LEAST_ROWS, _OPEN_ROWS = 20, 50
# It is fitted anew whenever its rows have doubled, and at these two sizes.
_YOUNG_ROWS, MATURE_ROWS = 200, 2000
# A regime is dropped once the stream has stayed away for as many rows as it had learned,
# and at least so many.
_LEAST_ROWS_AWAY, _MOST_REGIMES = 10_000, 8
# Confirmed rows make a regime if this share of their alarms are novel; among false alarms
# it is a fifth of that. While they are too few they wait, until so many rows bring no more.
_NOVEL_SHARE, _WAITING_ROWS = 0.2, 1000

# Fits a regime on rows as the map receives them, behind the first one's preprocessing.
Refit = Callable[[Any], Regime]


class Stream(NamedTuple):
    regimes: list[Regime]  # the present one first
    alarms: Array  # of the latest rows
    episode: Any = None  # the latest rows of an episode, if patience may run out
    n_episode_rows: int = 0
    confirmed: Any = None  # novel rows that are still too few for a regime
    n_rows_waited: int = 0  # since the last of those came


class Batch(NamedTuple):
    Xt: Any  # after the preprocessing
    table: Table


def advance(
    stream: Stream,
    batch: Batch,
    refit: Refit,
    *,
    confirmed: bool,
    patience: int | None,
) -> Stream:
    """Return the stream after one more batch."""
    verdict = judge(stream.regimes, batch.table, stream.alarms)
    trusted = confirmed
    present = stream.regimes[verdict.present]
    if present.first_rows is not None and present.n_rows_calibrated < _LEAST_ROWS:
        stream, trusted = Stream(stream.regimes, np.zeros(0, bool)), True
    else:
        stream = stream._replace(
            alarms=np.r_[stream.alarms, verdict.alarms][-EPISODE_ROWS:]
        )
        stream = _with_confirmed(stream, batch.table, verdict, confirmed)
        if stream.confirmed is not None and stream.confirmed.shape[0] >= _LEAST_ROWS:
            return _with_new_regime(stream.confirmed, stream.regimes, verdict, refit)
        if patience is not None:
            stream = _with_episode(
                stream, batch.table, verdict.in_episode & (not confirmed)
            )
            if verdict.alarming and stream.n_episode_rows >= max(patience, _LEAST_ROWS):
                return _with_new_regime(stream.episode, stream.regimes, verdict, refit)

    regimes = [
        _take_up(regime, verdict.owners == at, batch, verdict, refit, trusted)
        for at, regime in enumerate(stream.regimes)
    ]
    present, *others = _present_first(regimes, verdict)
    others = [r for r in others if r.n_rows_away < max(r.n_rows, _LEAST_ROWS_AWAY)]
    return stream._replace(regimes=[present, *others])


def begun(regime: Regime, rows: Any) -> Regime:
    """Return a regime that was fitted on a stream's first rows, and may have too few."""
    if rows.shape[0] >= MATURE_ROWS:
        return regime
    return replace(regime, first_rows=rows.copy(), n_rows_calibrated=rows.shape[0])


def _take_up(
    regime: Regime, own: Array, batch: Batch, verdict: Verdict, refit: Refit, trusted: bool
) -> Regime:
    """Let a regime learn from its own rows of the batch."""
    if not own.any():
        return replace(regime, n_rows_away=regime.n_rows_away + len(own))
    kept = learned = own
    if not trusted:
        calm, flagged = own & ~verdict.in_episode, verdict.flagged
        regime, troubled = count_alarms(regime, batch.table, flagged, calm)
        # While a sensor is out, the map would fit the others too closely.
        usual = calm & (sparseness(batch.table) <= regime.sparsest)
        passed = usual & ~flagged
        regime = follow_levels(regime, verdict.scores[passed], verdict.modes[passed])
        # A calibration needs the false alarms too.
        kept, learned = usual & ~verdict.novel, passed & ~troubled
        if regime.first_rows is not None and not verdict.alarming:
            kept |= calm & (regime.first_rows.shape[0] + own.cumsum() <= _OPEN_ROWS)
    if regime.first_rows is not None and kept.any():
        rows = _stacked(regime.first_rows, on_host(batch.table.take(kept).values))
        if _is_due(regime, rows.shape[0]):
            return begun(refit(rows), rows)
        regime = replace(regime, first_rows=rows)
    if learned.any():
        regime = learn(regime, pick_rows(batch.Xt, learned), batch.table.take(learned))
    return replace(regime, n_rows_away=0)


def _with_confirmed(
    stream: Stream, table: Table, verdict: Verdict, confirmed: bool
) -> Stream:
    """Collect the confirmed rows that no regime can account for."""
    novel = verdict.novel
    moved = verdict.alarming and (verdict.lasting or novel.mean() > 0.5)
    if not (confirmed and (moved or novel.mean() > stream.regimes[0].rate)):
        waited = stream.n_rows_waited + len(novel)
        rows = stream.confirmed if waited < _WAITING_ROWS else None
        return stream._replace(confirmed=rows, n_rows_waited=waited)
    chosen = novel | (moved & (verdict.owners == verdict.present))
    rows = _stacked(stream.confirmed, on_host(table.take(chosen).values))
    if rows.shape[0] >= _LEAST_ROWS:
        whole = judge(stream.regimes, as_checked(rows, training=False), stream.alarms)
        if whole.novel.sum() <= _NOVEL_SHARE * whole.alarms.sum():
            rows = None
    return stream._replace(confirmed=rows, n_rows_waited=0)


def _with_episode(stream: Stream, table: Table, in_episode: Array) -> Stream:
    """Count and keep the rows of the episode that the batch ends in."""
    start = np.flatnonzero(np.r_[True, ~in_episode])[-1]
    if start == len(in_episode):
        return stream._replace(episode=None, n_episode_rows=0)
    earlier, count = (None, 0) if start else (stream.episode, stream.n_episode_rows)
    rows = _stacked(earlier, on_host(table.values)[start:])[-MATURE_ROWS:]
    return stream._replace(episode=rows, n_episode_rows=count + len(in_episode) - start)


def _with_new_regime(
    rows: Any, regimes: list[Regime], verdict: Verdict, refit: Refit
) -> Stream:
    regimes = _present_first(regimes, verdict)
    rows = _with_dead_columns_filled(rows, regimes[0].fitted)
    regimes = [begun(refit(rows), rows), *regimes]
    return Stream(regimes[:_MOST_REGIMES], np.zeros(0, bool))


def _present_first(regimes: list[Regime], verdict: Verdict) -> list[Regime]:
    at = verdict.present
    return [regimes[at], *regimes[:at], *regimes[at + 1 :]]


def _with_dead_columns_filled(rows: Any, fitted: FittedMap) -> Any:
    """A column without any value is taken to vary as it did in the earlier regime."""
    dead = np.flatnonzero(np.ravel((rows != rows).sum(axis=0)) == rows.shape[0])
    if not len(dead):
        return rows
    rows, mixture, rng = rows.copy(), fitted.mixture, np.random.default_rng(0)
    units = rng.choice(len(mixture.weights), rows.shape[0], p=mixture.weights)
    rows[:, dead] = rng.normal(mixture.means[np.ix_(units, dead)], mixture.scales[dead])
    return rows


def _is_due(regime: Regime, n_rows: int) -> bool:
    """Tell whether a regime's first rows have grown enough to fit it anew."""
    before = regime.n_rows_calibrated
    return n_rows >= min(2 * before, _YOUNG_ROWS if before < _YOUNG_ROWS else MATURE_ROWS)


def _stacked(earlier: Any, rows: Any) -> Any:
    if earlier is None:
        return rows.copy()
    if sparse.issparse(earlier) or sparse.issparse(rows):
        return sparse.vstack(
            [sparse.csr_array(earlier), sparse.csr_array(rows)], format="csr"
        )
    return np.vstack([earlier, rows])
