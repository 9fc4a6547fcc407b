"""Directions in which rows in time order wander, as a machine's temperatures do."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from sksom._base.types import Array

_LEAST_ROWS = 100
# A series wanders if its autocorrelation is above 0.3 at all the lags, as shares of its
# length. That of a cycle which has come round many times is not.
_CORRELATION = 0.3
_LAGS = (1 / 80, 1 / 40, 1 / 27, 1 / 20)
_ALLOWANCE = 3.0  # times the range that it has covered
_TREND_DEGREE = 8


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
    if len(rows) < _LEAST_ROWS:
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
    slow = _slowness(factors) > _CORRELATION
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


def _is_rough(series: Array) -> Array:
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(series)), _TREND_DEGREE)
    residuals = series - basis @ np.linalg.lstsq(basis, series)[0]
    return (_correlation(residuals, 2) > _CORRELATION) & (residuals.std(axis=0) > 0.01)
