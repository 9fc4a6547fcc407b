"""The map as a mixture of Student's t distributions, one for each unit.

A unit's scale matrix is the covariance of its rows along their main directions, plus an
isotropic part: the scatter that is left over, and a prior shared by the whole map.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from sksom._core.grid import Grid
from sksom._core.types import Array
from sksom._core.unit_stats import UnitStats

# How many rows each prior is worth: the shared variance, the prototype as the mean, and
# the weight of a unit without rows.
_VARIANCE_PRIOR_ROWS = 10.0
_MEAN_PRIOR_ROWS = 1.0
_WEIGHT_PRIOR_ROWS = 1.0


class Mixture(NamedTuple):
    """Unit u has the scale matrix ``noise[u] * I + sum_r variances[u, r] * v v^T``."""

    means: Array
    directions: Array  # the v
    variances: Array
    noise: Array
    log_peaks: Array  # the log of a unit's weight times its density at its mean
    degrees: float
    # How many of the units nearest to a row make up its density.
    n_summed: int
    n_summed_incomplete: int  # the same for a row with missing values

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

    def feature_shares(self, rows: Array, units: Array) -> Array:
        """Split each row's squared, standardised residual among the features."""
        used, position = np.unique(units, return_inverse=True)
        along = np.array([self.variances[u] @ self.directions[u] ** 2 for u in used])
        variances = along + self.noise[used, None]
        squared = (rows - self.means[units]) ** 2 / variances[position]
        squared[np.isnan(rows)] = 0
        squared[~squared.any(axis=1)] = 1  # no deviation, so no feature stands out
        return squared / squared.sum(axis=1, keepdims=True)


def prior_variance(stats: UnitStats, prototypes: Array, grid: Grid) -> float:
    """Return a typical row's squared distance to its prototype, per feature."""
    used = np.flatnonzero(stats.weights)
    rows = _in_rows(stats) * stats.weights[used]
    off_center = _squared_norms(stats.means[used] - prototypes[used])
    squared = stats.scatter[used] / stats.weights[used] + off_center
    # A mean of roots, so that one unit with a extreme row does not blur all others.
    within = np.average(squared**0.25, weights=rows) ** 4

    # With few rows to a unit, prototypes sit on their rows and the distances above say
    # little about new rows. The spacing of the prototypes does.
    first, second = grid.sides()
    squared = paired_squared_distances(prototypes, first, second)
    # Spare units pile up on the same row, and those distances are no spacing.
    spacing = (
        np.median(squared[squared >= 1e-3 * np.quantile(squared, 0.9)])
        if len(squared)
        else 0.0
    )
    share = len(used) / (len(used) + rows.sum())
    variance = ((1 - share) * within + share * spacing) / prototypes.shape[1]
    return float(variance) or 1.0


def build_mixture(stats: UnitStats, prototypes: Array, prior: float) -> Mixture:
    n_units, n_features = prototypes.shape
    in_rows = _in_rows(stats)
    rows = in_rows * stats.weights
    trust = (rows / (rows + _MEAN_PRIOR_ROWS)).astype(prototypes.dtype)
    means = prototypes + trust[:, None] * (stats.means - prototypes)

    leftover = np.maximum(stats.scatter - stats.spectrum.sum(axis=1), 0) / n_features
    evidence = rows + _VARIANCE_PRIOR_ROWS
    variances = in_rows * stats.spectrum / evidence[:, None]
    noise = (_VARIANCE_PRIOR_ROWS * prior + in_rows * leftover) / evidence
    # The directions are only as orthogonal as their precision allows.
    noise += 100 * np.finfo(stats.directions.dtype).eps * variances.max(axis=1)

    # Heavy tails suit tables. Over hundreds of features they would hide that a row is
    # far for its unit, so there the tails approach a Gaussian's.
    degrees = 3 + (n_features / 25) ** 3
    log_determinants = n_features * np.log(noise) + np.log1p(variances.T / noise).sum(0)
    weights = rows + _WEIGHT_PRIOR_ROWS
    log_peaks = (
        np.log(weights / weights.sum())
        + gammaln((degrees + n_features) / 2)
        - gammaln(degrees / 2)
        - (n_features * np.log(degrees * np.pi) + log_determinants) / 2
    )
    directions = stats.directions.astype(prototypes.dtype, copy=False)
    # Many units overlap in few dimensions; in more, the farther ones add little.
    n_summed = min(n_units, n_units if n_features <= 3 else 8 if n_features <= 64 else 3)
    # With fewer columns to go by, more units overlap.
    incomplete = min(n_summed * (3 if n_features <= 16 else 1), n_units)
    return Mixture(
        means, directions, variances, noise, log_peaks, degrees, n_summed, incomplete
    )


def paired_squared_distances(points: Array, first: Array, second: Array) -> Array:
    """Return the squared distances between pairs, without a copy of the points for each."""
    size = max(2**20 // points.shape[1], 1)
    parts = [slice(at, at + size) for at in range(0, len(first) + 1, size)]
    return np.concatenate(
        [_squared_norms(points[first[p]] - points[second[p]]) for p in parts]
    )


def _in_rows(stats: UnitStats) -> float:
    """Return how many rows a weight of 1 is worth: more when weights are fractions."""
    return max(stats.counts.sum() / stats.weights.sum(), 1.0)


def _squared_norms(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors).astype(np.float64)
