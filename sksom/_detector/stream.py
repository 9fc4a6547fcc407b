"""A detector in a stream: which rows each regime learns, and when a new one begins."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sksom._base.devices import on_host
from sksom._base.table import Table
from sksom._base.threads import one_limit
from sksom._base.types import Array
from sksom._detector.drift import follow_levels, follow_surprise, learn
from sksom._detector.regime import Regime, sparseness
from sksom._detector.verdict import Verdict, judge
from sksom._input.tabular import as_checked
from sksom._restmap.fitted_map import FittedMap

_BLOCK_ROWS = 10  # single rows are judged and learned together, which saves most time
_LEAST_ROWS = 20  # for a regime to judge others
_OPEN_ROWS = 50  # until which it may have missed a mode, and takes up single novel rows
# It is fitted anew whenever its rows have doubled, and at these two sizes.
_YOUNG_ROWS = 200
MATURE_ROWS = 2000
_LEAST_ROWS_AWAY = 10_000  # a regime is dropped after max(its own rows, these)
_MOST_REGIMES = 8
_NOVEL_SHARE = 0.2  # of confirmed alarms; among false ones it is 1 / 25
_WAITING_ROWS = 1000  # after which confirmed rows that are too few for a regime are dropped

# Fits a regime on rows as the map receives them, behind the first one's preprocessing.
Refit = Callable[[Any], Regime]


class Stream(NamedTuple):
    regimes: list[Regime]  # the present one first
    latest: Any = None  # the rows that a window needs, and then those that wait
    n_waiting: int = 0  # for a verdict
    cusum: float = 0.0  # of an episode that runs up to those
    episode: Any = None  # its latest rows, if patience may run out
    n_episode_rows: int = 0
    confirmed: Any = None  # rows of a change that are still too few for a regime
    n_rows_waited: int = 0  # since the last of those came

    @property
    def window_size(self) -> int:
        return window.size if (window := self.regimes[0].windowing) else 0

    def after_context(self, table: Table) -> Table:
        """Return the rows after the latest ones, which their windows reach back to."""
        if self.latest is None or not self.window_size:
            return table
        rows = _stacked(self.latest[-self.window_size :], _values(table))
        return as_checked(rows, training=False)

    def forgetting(self, n_waiting: int) -> "Stream":
        """Keep only some waiting rows, and those that their windows need."""
        count = n_waiting + self.window_size
        latest = self.latest[-count:].copy() if count else None
        return self._replace(latest=latest, n_waiting=n_waiting)


def started(regime: Regime, table: Table) -> Stream:
    """Return a stream whose first rows a regime was fitted on."""
    rows = _values(table)
    return Stream([begun(regime, rows)], rows).forgetting(0)


def advance(
    stream: Stream, table: Table, refit: Refit, *, confirmed: bool, patience: int | None
) -> Stream:
    """Return the stream after some more rows."""
    if confirmed and stream.n_waiting:
        stream = _decided(stream, refit, False, patience).forgetting(0)
    before, rows = stream.n_waiting, _stacked(stream.latest, _values(table))
    stream = stream._replace(latest=rows, n_waiting=before + table.values.shape[0])
    due = stream.n_waiting > before + 1 or stream.n_waiting % _BLOCK_ROWS == 0
    if due or confirmed or _is_newborn(stream.regimes[0]):
        return _decided(stream, refit, confirmed, patience)
    return stream


def _decided(stream: Stream, refit: Refit, confirmed: bool, patience: int | None) -> Stream:
    """Judge the waiting rows, and act on those whose verdict is final."""
    table = as_checked(stream.latest, training=False)
    n_known = table.values.shape[0] - stream.n_waiting
    with one_limit():
        present, verdict = judge(stream.regimes, table, n_known, stream.cusum)
        newborn = _is_newborn(stream.regimes[present])
        if not (count := stream.n_waiting if confirmed or newborn else verdict.n_decided):
            return stream
        places, verdict = np.arange(table.values.shape[0]) - n_known, verdict.first(count)
        table, stream = (
            table.take((places >= 0) & (places < count)),
            stream.forgetting(stream.n_waiting - count),
        )
        if not newborn:
            stream = stream._replace(
                cusum=float(verdict.cusum[-1] * verdict.in_episode[-1])
            )
            stream, rows = _changed(stream, table, verdict, confirmed, patience)
            if rows is not None:
                return _with_new_regime(stream, rows, present, refit)
        regimes = [
            _take_up(r, verdict.owners == at, table, verdict, refit, confirmed or newborn)
            for at, r in enumerate(stream.regimes)
        ]
    first, *others = _first(regimes, present)
    others = [r for r in others if r.n_rows_away < max(r.n_rows, _LEAST_ROWS_AWAY)]
    return stream._replace(regimes=[first, *others])


def _changed(
    stream: Stream, table: Table, verdict: Verdict, confirmed: bool, patience: int | None
) -> tuple[Stream, Any]:
    """Follow a lasting change. Once it is accepted, return its rows too."""
    stream = _with_confirmed(stream, table, verdict, confirmed)
    if stream.confirmed is not None and stream.confirmed.shape[0] >= _LEAST_ROWS:
        return stream, stream.confirmed
    if patience is None:
        return stream, None
    stream = _with_episode(stream, table, verdict.in_episode & (not confirmed))
    lasted = stream.n_episode_rows - (len(verdict.cusum) - verdict.n_until_peak)
    accepted = verdict.n_until_peak and lasted >= max(patience, _LEAST_ROWS)
    return stream, stream.episode if accepted else None


def _is_newborn(regime: Regime) -> bool:
    return regime.first_rows is not None and regime.n_rows_calibrated < _LEAST_ROWS


def _values(table: Table) -> Any:
    return on_host(table.values).astype(table.dtype, copy=False)


def begun(regime: Regime, rows: Any) -> Regime:
    """Return a regime that was fitted on a stream's first rows, and may have too few."""
    if rows.shape[0] >= MATURE_ROWS:
        return regime
    return replace(regime, first_rows=rows.copy(), n_rows_calibrated=rows.shape[0])


def _take_up(
    regime: Regime, own: Array, table: Table, verdict: Verdict, refit: Refit, trusted: bool
) -> Regime:
    """Let a regime learn from its own rows."""
    if not own.any():
        return replace(regime, n_rows_away=regime.n_rows_away + len(own))
    kept = learned = own & table.has_values
    if not trusted:
        calm = kept & ~verdict.in_episode
        # While a sensor is out, the map would fit the others too closely.
        usual = calm & (sparseness(table) <= regime.sparsest)
        learned = usual & ~verdict.flagged
        regime = follow_levels(regime, verdict.scores[learned], verdict.modes[learned])
        regime = follow_surprise(regime, verdict.surprise[calm])
        # A calibration needs the false alarms too.
        kept = usual & ~verdict.novel
        if regime.first_rows is not None:
            kept |= calm & (regime.first_rows.shape[0] + own.cumsum() <= _OPEN_ROWS)
    if regime.first_rows is not None and kept.any():
        rows = _stacked(regime.first_rows, table.take(kept).values)
        if _is_due(regime, rows.shape[0]):
            return begun(refit(rows), rows)
        regime = replace(regime, first_rows=rows)
    if learned.any():
        regime = learn(regime, table.take(learned))
    return replace(regime, n_rows_away=0)


def _with_confirmed(
    stream: Stream, table: Table, verdict: Verdict, confirmed: bool
) -> Stream:
    """Collect the confirmed rows that no regime can account for."""
    novel, rate = verdict.novel, stream.regimes[0].rate
    episode = verdict.in_episode & (np.arange(len(novel)) < verdict.n_until_peak)
    moved = episode.mean() > 0.5
    if not (confirmed and (moved or novel.mean() > rate)):
        waited = stream.n_rows_waited + len(novel)
        rows = stream.confirmed if waited < _WAITING_ROWS else None
        return stream._replace(confirmed=rows, n_rows_waited=waited)
    chosen = (novel | (moved & episode)) & table.has_values
    rows = _stacked(stream.confirmed, table.take(chosen).values)
    if rows.shape[0] >= _LEAST_ROWS and not _are_a_change(stream.regimes, rows):
        rows = None
    return stream._replace(confirmed=rows, n_rows_waited=0)


def _are_a_change(regimes: list[Regime], rows: Any) -> bool:
    """Confirmed rows may also be normal ones, or false alarms that were picked out."""
    verdict, rate = judge(regimes, as_checked(rows, training=False))[1], regimes[0].rate
    if verdict.novel.sum() > max(_NOVEL_SHARE * verdict.alarms.sum(), rate * rows.shape[0]):
        return True
    # A weak change has many alarms, but unlike picked ones many ordinary rows too.
    ordinary = np.mean(verdict.surprise < -np.log(2 * rate))
    return bool(verdict.alarms.mean() > 2 * rate and ordinary > _NOVEL_SHARE)


def _with_episode(stream: Stream, table: Table, in_episode: Array) -> Stream:
    """Count and keep the rows of the episode that the batch ends in."""
    start = np.flatnonzero(np.r_[True, ~in_episode])[-1]
    if start == len(in_episode):
        return stream._replace(episode=None, n_episode_rows=0)
    earlier, count = (None, 0) if start else (stream.episode, stream.n_episode_rows)
    rows = _stacked(earlier, table.values[start:])[-MATURE_ROWS:]
    return stream._replace(episode=rows, n_episode_rows=count + len(in_episode) - start)


def _with_new_regime(stream: Stream, rows: Any, present: int, refit: Refit) -> Stream:
    regimes = _first(stream.regimes, present)
    rows = _with_dead_columns_filled(rows, regimes[0].fitted)
    regimes = [begun(refit(rows), rows), *regimes]
    return Stream(regimes[:_MOST_REGIMES], stream.latest, stream.n_waiting)


def _first(regimes: list[Regime], at: int) -> list[Regime]:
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
