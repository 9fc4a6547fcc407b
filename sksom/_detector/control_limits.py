"""Control charts of single sensors: their level and their roughness over a window."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import convolve1d

from sksom._base.types import Array

_LEAST_ROUGHNESS = 1e-4  # of the usual; it keeps the logarithm of a frozen sensor finite


def moving_average(values: Array, size: int) -> Array:
    """Average each row with those before it, by falling weights. Absent rows count as 0."""
    weights = np.arange(size, 0, -1) / (size * (size + 1) / 2)
    return convolve1d(values, weights, axis=0, mode="constant", origin=-(size // 2))


class ControlLimits(NamedTuple):
    """The last three have each sensor's level, and then each one's roughness."""

    means: Array
    squared_steps: Array  # the mean, from one row to the next
    low: Array
    high: Array
    deviations: Array  # infinite where there is no chart

    @classmethod
    def of(cls, rows: Array, size: int) -> Self:
        """Set them half a deviation beyond all that normal rows did."""
        means, steps = _known_means(rows), _known_means(np.diff(rows, axis=0) ** 2)
        charts = _charts(rows, means, steps, size)
        deviations = charts.std(axis=0)
        # Only where noise outweighs slow change does averaging show what one row does not.
        noisy = steps > _known_means((rows - means) ** 2)
        watched = np.r_[noisy, steps > 0] & (deviations > 0)
        low, high = charts.min(axis=0) - deviations / 2, charts.max(axis=0) + deviations / 2
        return cls(means, steps, low, high, np.where(watched, deviations, np.inf))

    def excess(self, rows: Array, size: int) -> Array:
        """Return by how many deviations each sensor is beyond its limits."""
        charts = _charts(rows, self.means, self.squared_steps, size)
        beyond = abs(charts - charts.clip(self.low, self.high)) / self.deviations
        return beyond[:, : len(self.means)] + beyond[:, len(self.means) :]

    def following(self, rows: Array, share: float) -> Self:
        """Move the levels some of the way to those of new rows."""
        return self._replace(means=self.means + share * _known_means(rows - self.means))


def _charts(rows: Array, means: Array, squared_steps: Array, size: int) -> Array:
    """Roughness is the log of von Neumann's mean square successive difference.

    A missing value counts as a usual one.
    """
    n_sensors, parts = len(means), np.zeros((len(rows), 2 * len(means)))
    usual = np.where(squared_steps > 0, squared_steps, np.inf)
    parts[:, :n_sensors] = rows - means
    parts[1:, n_sensors:] = (rows[1:] - rows[:-1]) ** 2 / usual - 1
    parts[np.isnan(parts)] = 0
    charts = moving_average(parts, size)
    charts[:, n_sensors:] = np.log(charts[:, n_sensors:] + 1 + _LEAST_ROUGHNESS)
    return charts


def _known_means(values: Array) -> Array:
    return np.nansum(values, axis=0) / np.sum(~np.isnan(values), axis=0).clip(1)
