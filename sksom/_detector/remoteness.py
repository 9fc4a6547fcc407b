"""Rows far from the centre of the data: outliers in dirty data, in groups or not."""

from typing import NamedTuple, Self

import numpy as np

from sksom._base.types import Array

# Remoteness is counted in spreads: the range from the 10% to the 90% quantile of the
# logarithm of the squared distance.
_CEILING_MARGIN = 0.6
_REMOTE = 2.0
# Rows on a shell are all about equally far out, and small differences mean nothing.
_LEAST_SPREAD = 0.25


def is_remote(squared: Array, bulk: Array) -> Array:
    """Tell which rows lie far beyond the bulk, by squared distances from its centre."""
    softening, center, spread = _log_scale(bulk)
    return np.log(squared + softening) > center + _REMOTE * spread


class CenterGuard(NamedTuple):
    """Lowers the log-density of rows far from the centre of dirty data.

    Outliers that come in a group support each other, and have a fine density among
    themselves. They give themselves away by lying far from everything else.
    """

    softening: float
    start: float  # the log of the squared distance at which the ceiling is ``level``
    level: float
    slope: float
    center: Array | None  # of Manhattan distances; None takes the map's own from its median
    penalty: float  # the share of the ceiling's fall that every row bears

    @classmethod
    def from_reference(
        cls, log_densities: Array, squared: Array, center: Array | None
    ) -> Self:
        softening, middle, spread = _log_scale(squared)
        low, level, high = np.quantile(log_densities, [0.1, 0.5, 0.9]).tolist()
        start = middle + _CEILING_MARGIN * spread
        return cls(softening, start, level, max(high - low, 1.0) / spread, center, 1.0)

    @classmethod
    def beyond(cls, log_densities: Array, squared: Array) -> Self:
        """Return a guard that spares rows no farther out than these."""
        guard = cls.from_reference(log_densities, squared, None)
        outermost = float(np.log(np.quantile(squared, 0.99) + guard.softening))
        return guard._replace(start=max(guard.start, outermost), penalty=0.0)

    def applied(self, log_densities: Array, squared: Array) -> Array:
        fall = self.slope * (np.log(squared + self.softening) - self.start)
        return np.minimum(log_densities, self.level - fall) - self.penalty * fall


def _log_scale(squared: Array) -> tuple[float, float, float]:
    """Return what to add to squared distances, and their logarithms' median and spread."""
    # Rows close to the centre are all equally central.
    softening = float(0.1 * (np.median(squared) or squared.mean()) or 1.0)
    low, median, high = np.quantile(np.log(squared + softening), [0.1, 0.5, 0.9]).tolist()
    return softening, median, max(high - low, _LEAST_SPREAD)
