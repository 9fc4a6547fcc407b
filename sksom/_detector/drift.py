"""One regime in a stream: it follows slow drift, and leaves faults alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.regime import Regime
from sksom._wrapping.unwrap import fitted_map, unwrap, with_map

_RELEVEL_ROWS = 100
_LEVEL_ROWS = 1000  # the memory of each mode's running median, and of the mean surprise
_CHART_ROWS = 300  # that of each sensor's mean, whose lag must stay within its limits


def follow_levels(regime: Regime, scores: Array, modes: Array) -> Regime:
    """Move each mode's level so that its unflagged rows keep their median score.

    Those rows are the same whether or not the user passes the flagged ones too.
    """
    quantile, n_modes = regime.reference.quantile, len(regime.scorer.levels)
    target, width = quantile((1 + regime.rate) / 2), quantile(0.75) - quantile(0.25)
    excess = np.bincount(modes, np.sign(scores - target), n_modes)
    steps = width * excess / (np.bincount(modes, minlength=n_modes) + _LEVEL_ROWS)
    return replace(
        regime, scorer=regime.scorer._replace(levels=regime.scorer.levels + steps)
    )


def follow_surprise(regime: Regime, surprise: Array) -> Regime:
    """Slow drift raises the mean little by little, and so begins no episode."""
    step = np.sum(surprise - regime.surprise) / (len(surprise) + _LEVEL_ROWS)
    return replace(regime, surprise=regime.surprise + float(step))


def _releveled(regime: Regime, table: Table) -> Regime:
    """Compare the map's density with the former one, on rows that neither has seen."""
    if regime.shifts is None:
        return regime
    scorer, maps = (
        regime.scorer._replace(guard=None),
        (fitted_map(regime.estimator), regime.fitted),
    )
    new, old = (scorer.scores(fitted, table)[0] for fitted in maps)
    if len(shifts := np.r_[regime.shifts, new - old]) < _RELEVEL_ROWS:
        return replace(regime, shifts=shifts)
    scorer = regime.scorer._replace(levels=scorer.levels + np.median(shifts))
    return replace(regime, scorer=scorer, former=None, shifts=None)


def learn(regime: Regime, table: Table) -> Regime:
    regime, table = _releveled(regime, table), regime.scorer.stopped(table)
    # A copy learns, so that an interruption leaves the map as it was too.
    som: Any = unwrap(regime.estimator)[1]._snapshot()  # noqa: SLF001
    estimator, scorer = with_map(regime.estimator, som.partial_fit(table)), regime.scorer
    old, new = fitted_map(regime.estimator), som.__sksom_map__()
    if scorer.unit_modes is not None:
        # A mode that stays away loses units to the others.
        with old.open(table) as rows:
            nearest = rows.find_bmus(old.mixture.means.astype(rows.dtype), 1).units[:, 0]
        unit_modes = scorer.unit_modes.copy()
        unit_modes[som.labels_] = unit_modes[nearest]
        scorer = scorer._replace(unit_modes=unit_modes)
    if scorer.guard and scorer.guard.center is not None:
        before, after = (f.mixture.weights @ f.mixture.means for f in (old, new))
        center = scorer.guard.center + (after - before)
        scorer = scorer._replace(guard=scorer.guard._replace(center=center))
    if regime.relevels and new.mixture is not old.mixture:
        regime = replace(regime, relevels=False, former=old.mixture, shifts=np.zeros(0))
    count, window = table.values.shape[0], regime.windowing
    if window:
        limits = window.limits.following(
            regime.sensors(table), count / (count + _CHART_ROWS)
        )
        window = window._replace(limits=limits)
    n_rows = regime.n_rows + count
    return replace(
        regime, estimator=estimator, scorer=scorer, n_rows=n_rows, windowing=window
    )
