"""Each feature's share of the blame for the detector's scores."""

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.control_limits import moving_average
from sksom._detector.regime import Regime, answers, best_regimes, by_regime, standardized
from sksom._detector.residuals import feature_shares
from sksom._detector.stream import Stream


def blame_shares(stream: Stream, table: Table, chosen: Array) -> Array:
    """Return the shares of some rows, each with a sum of 1."""
    regimes = stream.regimes
    if not chosen.any():
        return np.zeros((0, table.values.shape[1]))
    if not stream.window_size:
        return by_regime(regimes, _own_shares, table.take(chosen))

    table = stream.after_context(table)
    chosen = np.r_[np.zeros(table.values.shape[0] - len(chosen), bool), chosen]
    needed = moving_average(chosen[::-1] * 1.0, stream.window_size + 1)[::-1] > 0
    table, chosen = table.take(needed), chosen[needed]
    shares = by_regime(regimes, _own_shares, table)
    standard = standardized(regimes, *best_regimes(regimes, table))
    best = (
        answers(regimes, table)[0] if len(regimes) > 1 else np.zeros(len(chosen), np.intp)
    )
    found = [
        r.windowing.blame(standard, r.sensors(table), shares)
        for r in regimes
        if r.windowing
    ]
    # Where nothing lowers the score, the row's own shares decide.
    blame = (np.choose(best[:, None], found) + 1e-9 * shares)[chosen]
    return blame / blame.sum(axis=1, keepdims=True)


def _own_shares(regime: Regime, table: Table) -> Array:
    return feature_shares(regime.fitted, regime.scorer.steadied(regime.fitted, table))
