"""Directions in which rows in time order wander, as a machine's temperatures do."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from sksom._base.types import Array

_LEAST_ROWS = 100
# A series wanders if it is this correlated with itself at all these shares of its length.
# A cycle that has come round many times is not.
_CORRELATION, _LAGS = 0.3, (1 / 80, 1 / 40, 1 / 27, 1 / 20)
# It must move in most of this many stretches, by so many times what noise explains. It must
# not jump by such a share of its range, as it does between classes or settings.
_STRETCHES, _MOVING, _JUMP = 40, 2.0, 0.8
# It may go on for this many times the range that it has covered.
_ALLOWANCE = 3.0
# A column that only rises, or only falls, in so many steps is what the rows are sorted by.
_SORTED_STEPS = 4
_TREND_DEGREE, _ROUGH_CORRELATION = 8, 0.3


class Wander(NamedTuple):
    """``rows[:, columns] @ projection`` are coordinates, and ``loadings`` lead back."""

    columns: Array
    projection: Array
    loadings: Array
    allowance: Array
    # A smooth trend goes on from its ends. A rough path could have gone anywhere.
    rough: Array

    def coordinates(self, rows: Array) -> Array:
        return rows[:, self.columns] @ self.projection

    def moved(self, rows: Array, offsets: Array) -> Array:
        """Return rows whose coordinates are less by ``offsets``."""
        moved = rows.copy()
        moved[:, self.columns] -= offsets @ self.loadings
        return moved


def find_wander(rows: Array) -> Wander | None:
    """Find the slow directions of complete rows, as maximum autocorrelation factors.

    Sensors that wander together keep their relation, since that is no slow direction.
    """
    rows = rows[np.r_[True, np.diff(rows, axis=0).any(axis=1)]]
    if len(rows) < _LEAST_ROWS or _is_sorted_by_a_column(rows):
        return None
    # A column may follow a slow direction that its own noise nearly hides.
    lag = round(_LAGS[0] * len(rows))
    memory = _correlation(rows, lag)
    count = np.sum(memory > max(_CORRELATION / 2, 4 / np.sqrt(len(rows))))
    columns = np.argsort(-memory)[: min(count, len(rows) // 20)]
    if not len(columns):
        return None
    spread = rows[:, columns].std(axis=0)
    series = (rows[:, columns] - rows[:, columns].mean(axis=0)) / spread
    steps = series[lag:] - series[:-lag]
    total = series.T @ series / len(series) + 1e-10 * np.eye(len(columns))
    projection = eigh(steps.T @ steps / len(steps), total)[1]
    factors = series @ projection
    slow = (_slowness(factors) > _CORRELATION) & _moves_gradually(factors)
    if not slow.any():
        return None
    factors, projection = factors[:, slow], projection[:, slow]
    loadings = (total @ projection).T * spread
    allowance = _ALLOWANCE * np.ptp(factors, axis=0)
    return Wander(
        columns, projection / spread[:, None], loadings, allowance, _is_rough(factors)
    )


def _slowness(series: Array) -> Array:
    return np.min([_correlation(series, round(lag * len(series))) for lag in _LAGS], axis=0)


def _correlation(series: Array, lag: int) -> Array:
    variance, steps = (
        series.var(axis=0),
        np.mean((series[lag:] - series[:-lag]) ** 2, axis=0),
    )
    return 1 - np.divide(
        steps, 2 * variance, out=np.ones_like(steps), where=np.ptp(series, axis=0) > 0
    )


def _moves_gradually(series: Array) -> Array:
    length = len(series) // _STRETCHES
    means = series[: length * _STRETCHES].reshape(_STRETCHES, length, -1).mean(axis=1)
    moves = np.abs(means[2:] - means[:-2])
    by_noise = np.median(np.abs(np.diff(series, axis=0)), axis=0) / np.sqrt(length)
    jumps = moves.max(axis=0) > _JUMP * np.ptp(means, axis=0)
    return (np.median(moves, axis=0) > _MOVING * by_noise) & ~jumps


def _is_rough(series: Array) -> Array:
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(series)), _TREND_DEGREE)
    residuals = series - basis @ np.linalg.lstsq(basis, series)[0]
    return (_correlation(residuals, 2) > _ROUGH_CORRELATION) & (
        residuals.std(axis=0) > 0.01
    )


def _is_sorted_by_a_column(rows: Array) -> bool:
    """Then the order is no time. A clock or a counter rises too, but in even steps."""
    steps = np.diff(rows, axis=0)
    steps = np.abs(steps[:, (steps.min(axis=0) >= 0) | (steps.max(axis=0) <= 0)])
    uneven = steps.std(axis=0) > steps.mean(axis=0) / 2
    return bool(np.any(uneven & (np.count_nonzero(steps, axis=0) >= _SORTED_STEPS)))
