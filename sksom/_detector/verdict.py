"""What a stream's regimes make of some rows: whose they are, and which are faults."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.regime import Regime, most_normal, window_scores

_NOVEL = 25  # a row is no false alarm if it is 25 times rarer than the threshold
# Page's CUSUM of the surprise -log p, tuned to a doubling of its recent mean.
_ALLOWANCE = 2 * np.log(2)
_EPISODE_LIMIT = 20.0
_LEAST_WINDOWS = 20
_LEAST_P = 1e-3  # so that three rows alone make no episode


class Verdict(NamedTuple):
    """Arrays have a value for each row. Scores and modes are those in its owner."""

    owners: Array  # the regime that each row belongs to
    scores: Array
    modes: Array
    flagged: Array  # by its owner
    alarms: Array  # flagged by every regime
    novel: Array  # and too rare for a false alarm
    surprise: Array
    cusum: Array
    in_episode: Array

    @property
    def n_decided(self) -> int:
        """The later rows may yet turn out to have begun an episode."""
        decided = np.r_[True, self.in_episode | (self.cusum == 0)]
        return int(np.flatnonzero(decided)[-1])

    @property
    def n_until_peak(self) -> int:
        """The later rows only let the last episode fade."""
        return int(np.flatnonzero(np.r_[True, self.cusum == _EPISODE_LIMIT])[-1])

    def first(self, count: int) -> "Verdict":
        return Verdict(*(field[:count] for field in self))


def judge(
    regimes: list[Regime], table: Table, n_known: int = 0, cusum: float = 0
) -> tuple[int, Verdict]:
    """Return the regime that the stream is in, and a verdict on the rows after ``n_known``.

    ``cusum`` is that of a running episode.
    """
    found = [regime.scorer.scores(regime.fitted, table) for regime in regimes]
    scores, modes = map(np.array, zip(*found, strict=True))
    rate, offsets = regimes[0].rate, [regime.offset for regime in regimes]
    # The p-values in units of the rate, so that 1 is each regime's threshold.
    rarity = np.array(
        [r.reference.p_values(s) for r, s in zip(regimes, scores, strict=True)]
    )
    rarity /= rate
    if regimes[0].windowing:  # it sees what no single row shows, such as a frozen sensor
        together = window_scores(regimes, table, *most_normal(scores, offsets))
        rarity[together < [[_novel_window(regime)] for regime in regimes]] = 0
    scores, modes, rarity = (values[:, n_known:] for values in (scores, modes, rarity))
    flags, novel = rarity < 1, rarity.max(axis=0) < 1 / _NOVEL

    # Stay with the first regime, unless it flags most rows and another fewer.
    flagged_shares = flags.mean(axis=1)
    present = int(flagged_shares.argmin()) if flagged_shares[0] > 0.5 else 0
    # A regime nearby accepts some false alarms, which does not show that it has returned.
    visited = np.any((rarity[present] < _NOVEL**-2) & (rarity > 1 / _NOVEL), axis=1)
    visited[present] = True
    owners = np.where(novel, present, np.where(visited[:, None], rarity, -1).argmax(axis=0))
    own = owners, np.arange(len(owners))
    surprise = -np.log(np.where(novel, 0, rate * rarity.max(axis=0)).clip(_LEAST_P))
    # A regime of few rows is not sure of its p-values: allow three standard errors.
    usual = regimes[present].surprise + 3 / regimes[present].n_rows ** 0.5
    episodes = _episodes(surprise - _ALLOWANCE * usual, cusum)
    alarms = flags.min(axis=0)
    return present, Verdict(
        owners, scores[own], modes[own], flags[own], alarms, novel, surprise, *episodes
    )


def _novel_window(regime: Regime) -> float:
    """Return the score below which a window is no false alarm.

    A young regime has seen too few windows to tell, and must be free to learn more.
    """
    window, young = regime.windowing, regime.first_rows is not None
    if not window or (young and regime.n_rows_calibrated < _LEAST_WINDOWS * window.size):
        return -np.inf
    return window.reference.quantile(regime.rate / _NOVEL)


def _episodes(steps: Array, start: float) -> tuple[Array, Array]:
    """Return the CUSUM, and the rows of those of its excursions that reach the limit."""

    def add(total: float, step: float) -> float:
        return min(max(total + step, 0.0), _EPISODE_LIMIT)

    sums = np.array([*accumulate(steps.tolist(), add, initial=start)])
    excursions = np.cumsum(sums[:-1] == 0)
    reaching = np.r_[0, excursions[sums[1:] == _EPISODE_LIMIT]]
    return sums[1:], np.isin(excursions, reaching)
