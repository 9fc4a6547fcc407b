"""The map as a mixture of Student's t distributions, one for each unit."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from sksom._base.types import Array
from sksom._density.covariances import Covariances
from sksom._density.unit_stats import UnitStats

# Every unit gets the weight of one more row, but all together at most this share.
_MOST_PRIOR_WEIGHT = 0.1
# Few units would vote on a missing value, and pass their noise on. Wider ones average
# over a cluster, and light tails keep the other clusters out.
_GATE_WIDTH, _GATE_DEGREES = 3.5, 50.0
# The gate's limits lie so many spans beyond the middle 60% of a sample of the units.
_GATE_SPANS, _QUANTILE_UNITS = 4, 32
_LEAST_EXTENT = 0.5
# Raise this when a change gives the log-density of the same rows another level.
_VERSION = 2


class Mixture(NamedTuple):
    """With residuals in units of ``scales``, unit u has the scale matrix
    ``noise[u] * I + sum_r variances[u, r] * v v^T``.
    """

    means: Array
    directions: Array  # the v
    variances: Array
    noise: Array
    log_peaks: Array  # the log of a unit's weight times its density at its mean
    degrees: float
    scales: Array
    weights: Array
    # How many of the units nearest to a row make up its density.
    n_summed: int
    n_summed_incomplete: int  # the same for a row with missing values
    # Units vote on missing values as if they had this variance factor and these tails.
    gate_width: float
    gate_degrees: float
    # Values beyond these limits, such as a code of -9999, count only with most votes.
    gate_limits: Array
    version: int  # of the formulas that built it
    # On the sphere, a row's observed part is at least this share of its usual length.
    least_extent: float

    def astype(self, dtype: np.dtype) -> "Mixture":
        return self._replace(
            means=self.means.astype(dtype, copy=False),
            directions=self.directions.astype(dtype, copy=False),
        )

    def log_falloff(self, squared: Any, n_columns: Any, module: ModuleType = np) -> Any:
        """Return how far below its peak a unit is, at a squared Mahalanobis distance."""
        return (self.degrees + n_columns) / 2 * module.log1p(squared / self.degrees)

    @property
    def explained(self) -> Array:
        """Each direction's share of the variance along it; the rest is noise."""
        return self.variances / (self.variances + self.noise[:, None])

    def usual_means(self, count: int) -> Array:
        """Return the means of some units, drawn evenly by their weights."""
        return _drawn(self.means, self.weights, count)

    def leave_one_out(self, rows: Array, units: Array) -> Array:
        """Return each value's mean under its row's unit, given the row's other values."""
        expected = np.empty(rows.shape)
        for unit in np.unique(units):
            own, directions = rows[units == unit], self.directions[unit].astype(np.float64)
            explained = self.variances[unit] / (self.variances[unit] + self.noise[unit])
            residuals = (own - self.means[unit].astype(np.float64)) / self.scales
            # The precision matrix times the residuals, and its diagonal, but for a factor.
            pulls = residuals - (residuals @ directions.T * explained) @ directions
            diagonal = np.maximum(1 - explained @ directions**2, 1e-12)
            expected[units == unit] = own - self.scales * pulls / diagonal
        return expected

    def feature_shares(self, rows: Array, units: Array) -> Array:
        """Split each row's squared, standardised residual among the features."""
        used, position = np.unique(units, return_inverse=True)
        along = np.array([self.variances[u] @ self.directions[u] ** 2 for u in used])
        variances = along + self.noise[used, None]
        squared = ((rows - self.means[units]) / self.scales) ** 2 / variances[position]
        squared[np.isnan(rows)] = 0
        squared[~squared.any(axis=1)] = 1  # no deviation, so no feature stands out
        return squared / squared.sum(axis=1, keepdims=True)


def unit_means(stats: UnitStats, prototypes: Array) -> Array:
    """Return the means of the units' rows, or the prototypes of units without any."""
    return np.where(stats.counts[:, None] > 0, stats.means, prototypes)


def build_mixture(stats: UnitStats, means: Array, covariances: Covariances) -> Mixture:
    (n_units, n_features), n_rows = means.shape, stats.counts.sum()
    scales, directions, variances, noise = covariances
    # Heavy tails suit tables. Over hundreds of features they would hide that a row is
    # far for its unit, so there the tails approach a Gaussian's.
    degrees = 3 + (n_features / 25) ** 3
    log_determinants = n_features * np.log(noise) + np.log1p(variances.T / noise).sum(0)
    log_determinants += 2 * np.log(scales).sum()
    prior = min(1 / n_rows, _MOST_PRIOR_WEIGHT / n_units)
    weights = stats.weights / stats.weights.sum() + prior
    weights /= weights.sum()
    log_peaks = (
        np.log(weights)
        + gammaln((degrees + n_features) / 2)
        - gammaln(degrees / 2)
        - (n_features * np.log(degrees * np.pi) + log_determinants) / 2
    )
    # Many units overlap in few dimensions; in more, the farther ones add little.
    n_summed = min(n_units, n_units if n_features <= 3 else 8 if n_features <= 64 else 3)
    # With fewer columns to go by, more units overlap.
    incomplete = min(n_summed * (6 if n_features <= 16 else 1), n_units)
    return Mixture(
        means,
        directions,
        variances,
        noise,
        log_peaks,
        degrees,
        scales,
        weights,
        n_summed,
        incomplete,
        _GATE_WIDTH,
        max(degrees, _GATE_DEGREES),
        _usual_limits(means, weights, scales),
        _VERSION,
        _LEAST_EXTENT,
    )


def _drawn(means: Array, weights: Array, count: int) -> Array:
    return means[weights.cumsum().searchsorted((np.arange(count) + 0.5) / count)]


def _usual_limits(means: Array, weights: Array, scales: Array) -> Array:
    """Return for each column the limits beyond which a value is rare and remote."""
    some = np.sort(_drawn(means, weights, _QUANTILE_UNITS), axis=0)
    low, high = some[_QUANTILE_UNITS // 5], some[-1 - _QUANTILE_UNITS // 5]
    margin = _GATE_SPANS * (high - low + scales)
    return np.stack([low - margin, high + margin])
