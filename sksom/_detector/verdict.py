"""What a stream's regimes make of a batch: whose rows they are, and which are faults."""

import math
from typing import NamedTuple

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.regime import Regime

# An episode is a stretch of this many rows with far more alarms than were asked for.
EPISODE_ROWS, _LEAST_EXCESS = 50, 0.2
# A row is novel, and no false alarm, if it is this many times rarer than the threshold.
_NOVEL = 25


class Verdict(NamedTuple):
    """Arrays have a value for each row. Scores and modes are those in its owner."""

    present: int  # the regime that the stream is in
    owners: Array  # the regime that each row belongs to
    scores: Array
    modes: Array
    flagged: Array  # by its owner
    alarms: Array  # flagged by every regime
    novel: Array  # and too rare for a false alarm
    in_episode: Array
    alarming: bool  # the end of the batch has an episode's share of alarms
    lasting: bool  # the rows before the batch had that


def judge(regimes: list[Regime], table: Table, earlier_alarms: Array) -> Verdict:
    found = [regime.scorer.scores(regime.fitted, table) for regime in regimes]
    scores, modes = map(np.array, zip(*found, strict=True))
    flags: Array = scores < [[regime.offset] for regime in regimes]
    # The p-values in units of the rate, so that 1 is each regime's threshold.
    rarity = np.array(
        [r.reference.p_values(own) / r.rate for r, own in zip(regimes, scores, strict=True)]
    )
    # Stay with the first regime, unless it flags much of the batch and another less.
    share, flagged_shares = _episode_share(regimes[0]), flags.mean(axis=1)
    present = int(flagged_shares.argmin()) if flagged_shares[0] > share else 0
    # A regime nearby accepts some false alarms, which does not show that it has returned.
    visited = np.any((rarity[present] < _NOVEL**-2) & (rarity > 1 / _NOVEL), axis=1)
    visited[present] = True
    owners = np.where(visited[:, None], rarity, -1).argmax(axis=0)
    alarms, novel = flags.min(axis=0), rarity.max(axis=0) < 1 / _NOVEL
    owners[novel] = present
    own = owners, np.arange(len(owners))
    return Verdict(
        present,
        owners,
        scores[own],
        modes[own],
        flags[own],
        alarms,
        novel,
        in_episode=_recent_share(np.r_[earlier_alarms, alarms], len(alarms)) > share,
        alarming=alarms[-EPISODE_ROWS:].mean() > share,
        lasting=earlier_alarms.sum() > EPISODE_ROWS * share,
    )


def _episode_share(regime: Regime) -> float:
    deviation = math.sqrt(regime.rate * (1 - regime.rate) / EPISODE_ROWS)
    return regime.rate + max(_LEAST_EXCESS, 4 * deviation)


def _recent_share(alarms: Array, n_new: int) -> Array:
    """Return the share of alarms around each of the last rows, a stretch at a time."""
    totals = np.concatenate([[0], alarms.cumsum()])
    stops = np.minimum((np.arange(n_new) // EPISODE_ROWS + 1) * EPISODE_ROWS, n_new)
    ends = len(alarms) - n_new + stops
    return (totals[ends] - totals[np.maximum(ends - EPISODE_ROWS, 0)]) / EPISODE_ROWS
