"""Complete the training rows that lack values, by EM under the pooled covariance."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from sksom._base.jit import read_only
from sksom._base.types import Array
from sksom._density.conditioning import fill_conditional_means
from sksom._density.pool import MOST_FULL_FEATURES, Sample
from sksom._density.shrinkage import shrunk_eigenvalues

_EM_STEPS = 10
MOST_MISSING = 64  # values in a row; the work grows as their cube


class Filler(NamedTuple):
    """Gaussians around the units' centres. A unit's mean alone would break relations."""

    centers: Array
    precision: Array  # of size 0 where the centres must do

    @classmethod
    def plain(cls, centers: Array) -> Self:
        return cls(centers, np.zeros((0, 0)))

    @classmethod
    def fit(cls, rows: Array, units: Array, prototypes: Array) -> Self:
        """Run EM on a sample of the rows, starting from the prototypes."""
        counts, size = np.bincount(units, minlength=len(prototypes)), rows.shape[1]
        averaging = csr_array(
            (1 / counts[units], (units, np.arange(len(rows)))), (len(counts), len(rows))
        )
        centers, missing = prototypes.astype(np.float64), np.isnan(rows)
        residuals = np.nan_to_num(rows - centers[units])
        hidden = np.diag(np.mean(residuals**2, axis=0) * missing.mean(axis=0))
        for _ in range(_EM_STEPS):
            shifts = averaging @ residuals
            centers += shifts
            # Where a unit has few rows, its mean hides how they vary.
            residuals -= shifts[units] * (1 - 1 / counts[units, None])
            covariance = residuals.T @ residuals / len(rows) + hidden
            scales = np.sqrt(np.diag(covariance)).clip(1e-100)
            values, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
            variances = shrunk_eigenvalues(values, len(rows)).clip(size * 1e-10)
            roots = vectors / scales[:, None] / variances**0.5
            filler, residuals = cls(centers, roots @ roots.T), rows - centers[units]
            hidden = fill_residuals(residuals, filler.precision, with_covariance=True)
        return filler

    def filled(
        self, rows: Array, units: Array, with_covariance: bool = False
    ) -> tuple[Array, Array]:
        """Return complete rows, and the mean covariance that the filled values lack."""
        centers = self.centers[units]
        residuals = (rows - centers).astype(np.float64, copy=False)
        hidden = fill_residuals(residuals, self.precision, with_covariance)
        return np.where(np.isnan(rows), centers + residuals, rows).astype(
            rows.dtype
        ), hidden


def em_is_affordable(rows: Array) -> bool:
    work = np.mean(np.isnan(rows).sum(axis=1) ** 3.0)
    return rows.shape[1] <= MOST_FULL_FEATURES and work <= MOST_MISSING**3


def completed(rows: Array, units: Array, filler: Filler) -> Sample:
    if not (missing := np.isnan(rows)).any():
        return Sample(rows, units, np.zeros((0, 0)), 1.0)
    filled, hidden = filler.filled(rows, units, with_covariance=True)
    return Sample(filled, units, hidden, float(1 - missing.mean()))


def fill_residuals(residuals: Array, precision: Array, with_covariance: bool) -> Array:
    """Replace NaN by conditional means, and return the mean conditional covariance."""
    missing = np.isnan(residuals)
    residuals[missing] = 0
    hidden = np.zeros(precision.shape if with_covariance else (0, 0))
    if precision.size:
        fill_conditional_means(residuals, missing, read_only(precision), hidden)
    return hidden / len(residuals)
