"""What each feature of a row should have read, going by the features that are sound."""

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.regime import Regime
from sksom._detector.residuals import feature_shares, leave_one_out
from sksom._input.tabular import as_checked
from sksom._model.sphere import Extent

# Greedy selection: in a flagged row, features are set aside one by one.
_MOST_FAULTS = 3
_SUSPECTS = 3  # that are tried each time


def expected_rows(regime: Regime, table: Table) -> Array:
    """Return each feature's conditional mean, given the others that are not faulty."""
    fitted, scorer = regime.fitted, regime.scorer._replace(wander=None)
    given = table.dense()
    rows = regime.scorer.steadied(fitted, table).dense()
    wandered = np.nan_to_num(given - rows)

    def scores(values: Array) -> Array:
        return scorer.scores(fitted, as_checked(values, training=False))[0]

    odd = np.flatnonzero(scores(rows) < regime.offset)
    for _ in range(_MOST_FAULTS):
        odd = odd[np.sum(~np.isnan(rows[odd]), axis=1) > 1]
        if not len(odd):
            break
        shares = feature_shares(fitted, as_checked(rows[odd], training=False))
        trials = np.repeat(rows[None, odd], min(_SUSPECTS, fitted.n_features), axis=0)
        for trial, suspects in zip(trials, np.argsort(-shares, axis=1).T, strict=False):
            trial[np.arange(len(odd)), suspects] = np.nan
        found = np.array([scores(trial) for trial in trials])
        found[np.isnan(trials).all(axis=2)] = -np.inf
        rows[odd] = trials[found.argmax(axis=0), np.arange(len(odd))]
        odd = odd[found.max(axis=0) < regime.offset]

    filled = fitted.imputed(as_checked(rows, training=False))
    expected = leave_one_out(fitted, filled)[0]
    if fitted.metric.spherical:
        extent = Extent.of(filled.dense(), centered=fitted.metric.centered)
        expected = extent.given_to(expected)
    return np.where(np.isnan(rows), filled.values, expected) + wandered
