"""The leading axes of wide rows, within which the units keep their own directions."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse

from sksom._base.centering import centered, weighted_mean
from sksom._base.threads import Workers, threaded
from sksom._base.types import Array
from sksom._density.low_rank import main_directions, sketched

N_AXES = 128
_MOST_VALUES = 2**23  # in all axes together
_MOST_SPARSE_VALUES = 2**20  # those who keep rows sparse do so to save memory


class LeadingAxes(NamedTuple):
    """Principal axes, in the data's own units. Rows of up to 128 features need none."""

    axes: Array  # (axes, features), orthonormal or zero
    deviations: Array  # of the rows along them

    @classmethod
    def of(cls, sample: Any, shares: Array, workers: Workers) -> Self:
        """Find them from some complete rows, dense or CSR, and their shares."""
        n_features, dtype = sample.shape[1], sample.dtype
        if n_features <= N_AXES:
            return cls(np.zeros((0, n_features), dtype), np.zeros(0))
        mean, roots = weighted_mean(sample, shares), np.sqrt(shares).astype(dtype)
        values = _MOST_SPARSE_VALUES if issparse(sample) else _MOST_VALUES
        count = int(np.clip(values // n_features, 1, N_AXES))
        if issparse(sample):
            return cls._leading(sketched(centered(sample, mean, roots), count), count)
        factors = sample - mean
        factors *= roots[:, None]
        return cls._leading(sketched(threaded(factors, workers), count), count)

    def blended(self, deviations: Array, share: float) -> Self:
        """Follow a stream, whose new rows deviate from its mean and have this share."""
        if not len(self.axes):
            return self
        past = (1 - share) ** 0.5 * self.deviations[:, None] * self.axes
        new = (share / len(deviations)) ** 0.5 * deviations
        factors, count = np.vstack([past, new], dtype=deviations.dtype), len(self.axes)
        return self._leading(sketched(factors, count), count)

    @classmethod
    def _leading(cls, factors: Array, count: int) -> Self:
        variances, found = main_directions(factors.astype(float), count)
        found *= np.sign(found @ np.arange(1, found.shape[1] + 1) ** 0.5)[:, None]
        axes, deviations = np.zeros((count, found.shape[1]), factors.dtype), np.zeros(count)
        axes[: len(found)], deviations[: len(found)] = found[::-1], variances[::-1] ** 0.5
        return cls(axes, deviations)


def projected(rows: Any, axes: Any) -> Any:
    """Return coordinates along the axes, or without any the rows themselves."""
    if not len(axes):
        return rows
    if len(rows.shape) == 2:
        return rows @ axes.T
    return (rows.reshape(-1, axes.shape[1]) @ axes.T).reshape(*rows.shape[:-1], -1)
