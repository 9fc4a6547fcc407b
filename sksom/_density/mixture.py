"""The map as a mixture of Student's t distributions, one for each unit."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from sksom._base.arrays import Values, module_of
from sksom._base.indexing import members_by_unit
from sksom._base.sampling import by_weight
from sksom._base.types import Array
from sksom._density.covariances import Covariances
from sksom._density.pool import Pool
from sksom._density.unit_stats import UnitStats

# Few units would vote on a missing value, and pass their noise on. Wider ones average
# over a cluster, and light tails keep the other clusters out.
_GATE_WIDTH = 3.5
_GATE_DEGREES = 50.0
# Tukey's fences, 4 spans beyond the middle 60% of a sample of the units.
_GATE_SPANS = 4
_QUANTILE_UNITS = 32
# Beyond the pool's limit a row must lose more than the units' own scores vary by.
_EXCESS_WEIGHT = 4
_SUMMED_VALUES = 512  # a row sums its nearest 512 / features units, but 2 to 8


class Mixture(NamedTuple):
    """With residuals in units of ``scales``, unit u has the scale matrix
    ``noise[u] * I + sum_r variances[u, r] * v v^T``.
    """

    means: Array
    directions: Array  # the v, along the axes if there are any
    axes: Array  # orthonormal, in units of the scales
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
    pool: Pool

    def astype(self, dtype: np.dtype) -> "Mixture":
        return self._replace(
            means=self.means.astype(dtype, copy=False),
            directions=self.directions.astype(dtype, copy=False),
            axes=self.axes.astype(dtype, copy=False),
        )

    def log_falloff(self, squared: Values, n_columns: Values) -> Values:
        """Return how far below its peak a unit is, at a squared Mahalanobis distance."""
        log = module_of(squared).log1p(squared / self.degrees)
        return (self.degrees + n_columns) / 2 * log

    def log_terms(self, units: Values, squared: Values, along: Values) -> Values:
        """Return units' weighted log-densities, from residuals in units of the scales.

        ``squared`` has their squared lengths, and ``along`` their parts along the v.
        """
        variances, noise = self.variances[units], self.noise[units]
        shares = variances / (variances + noise[..., None])
        explained = module_of(along).einsum("...r,...r->...", along**2, shares)
        mahalanobis = (squared - explained).clip(0) / noise
        return self.log_peaks[units] - self.log_falloff(mahalanobis, len(self.scales))

    def log_excess(self, pooled: Values) -> Values:
        """Return what rows lose whose distances under the pool exceed its limit."""
        falloff = self.log_falloff(pooled, len(self.scales))
        at_limit = self.log_falloff(np.float64(self.pool.limit), len(self.scales))
        return _EXCESS_WEIGHT * (falloff - float(at_limit)).clip(0)

    def usual_means(self, count: int) -> Array:
        """Return the means of some units, drawn evenly by their weights."""
        return self.means[by_weight(self.weights, count)]

    def leave_one_out(self, rows: Array, units: Array) -> tuple[Array, Array]:
        """Return each value's error, and its precision, given its row's other values."""
        errors, precisions = np.empty((2, *rows.shape))
        for unit, own in members_by_unit(units, len(self.means)):
            directions = self.directions[unit].astype(np.float64)
            directions = directions @ self.axes if len(self.axes) else directions
            explained = self.variances[unit] / (self.variances[unit] + self.noise[unit])
            residuals = (rows[own] - self.means[unit].astype(np.float64)) / self.scales
            # The precision matrix times the residuals, and its diagonal, times the noise.
            pulls = residuals - (residuals @ directions.T * explained) @ directions
            diagonal = np.maximum(1 - explained @ directions**2, 1e-12)
            errors[own] = self.scales * pulls / diagonal
            precisions[own] = diagonal / self.noise[unit] / self.scales**2
        if self.pool.limit < np.inf:
            residuals = rows - self.means[units]
            odd = self.pool.distances(residuals) > self.pool.limit
            errors[odd], precisions[odd] = self.pool.leave_one_out(residuals[odd])
        return errors, precisions


def build_mixture(stats: UnitStats, pool: Pool, covariances: Covariances) -> Mixture:
    (n_units, n_features), n_rows = stats.means.shape, stats.counts.sum()
    means, scales, (axes, directions, variances, noise) = (
        stats.means,
        pool.scales,
        covariances,
    )
    degrees = 3.0 + n_features
    log_determinants = n_features * np.log(noise) + np.log1p(variances.T / noise).sum(0)
    log_determinants += 2 * np.log(scales).sum()
    weights = stats.weights / stats.weights.sum() + 1 / n_rows  # Laplace's rule
    weights /= weights.sum()
    log_peaks = (
        np.log(weights)
        + gammaln((degrees + n_features) / 2)
        - gammaln(degrees / 2)
        - (n_features * np.log(degrees * np.pi) + log_determinants) / 2
    )
    # Many units overlap in few dimensions; in more, the farther ones add little.
    n_summed = min(
        n_units if n_features <= 3 else int(np.clip(_SUMMED_VALUES // n_features, 2, 8)),
        n_units,
    )
    # With fewer columns to go by, more units overlap.
    incomplete = min(n_summed * (6 if n_features <= 16 else 1), n_units)
    return Mixture(
        means,
        directions,
        axes,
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
        pool,
    )


def _usual_limits(means: Array, weights: Array, scales: Array) -> Array:
    """Return for each column the limits beyond which a value is rare and remote."""
    some = np.sort(means[by_weight(weights, _QUANTILE_UNITS)], axis=0)
    low, high = some[_QUANTILE_UNITS // 5], some[-1 - _QUANTILE_UNITS // 5]
    margin = _GATE_SPANS * (high - low + scales)
    return np.stack([low - margin, high + margin])
