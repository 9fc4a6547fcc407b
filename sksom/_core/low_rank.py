"""Covariances as a few factors: rows F for which F.T @ F is nearly the matrix."""

import functools
from typing import Any

import numpy as np

from sksom._core.types import Array

MAX_RANK = 24
# Up to this size an exact eigendecomposition is as quick as a sketch.
EXACT_SIZE = 64
_SKETCH_SIZE = MAX_RANK + 8


def compress(factors: Array, rank: int) -> Array:
    """Return at most ``rank`` factors with the same main directions.

    If the rank is full, there may be many sets of factors along a first axis.
    """
    n_factors, n_features = factors.shape[-2:]
    if n_factors <= rank:
        return factors
    if n_features <= rank:
        factors = factors.astype(np.float64, copy=False)
        return factors_of(factors.mT @ factors)
    if min(factors.shape) > EXACT_SIZE:
        factors = sketched(factors)
    variances, directions = main_directions(factors.astype(np.float64, copy=False), rank)
    return np.sqrt(variances)[:, None] * directions


def factors_of(covariances: Array) -> Array:
    """Return a factor for each feature. The matrices are used up."""
    # Cholesky's method is the fastest, but needs a matrix of full rank.
    diagonals = np.einsum("...kk->...k", covariances)
    diagonals += 1e-12 * diagonals + 1e-150
    return np.linalg.cholesky(covariances).mT


def sketched(factors: Any) -> Array:
    """Return a few factors that have nearly the same main directions as these many."""
    sketch = factors @ _sketch_basis(factors.shape[1], factors.dtype)
    sketch = factors @ (factors.T @ (sketch / (np.abs(sketch).max() or 1)))
    return np.linalg.qr(sketch / (np.abs(sketch).max() or 1))[0].T @ factors


def main_directions(factors: Array, rank: int) -> tuple[Array, Array]:
    """Return the ``rank`` largest eigenvalues of F.T @ F and their vectors, for each F.

    Those that rounding alone could explain are zero.
    """
    tall = factors.shape[-2] >= factors.shape[-1]
    gram = factors.mT @ factors if tall else factors @ factors.mT
    values, vectors = np.linalg.eigh(gram.astype(np.float64, copy=False))
    values, vectors = values[..., -rank:], vectors[..., -rank:].mT
    real = values > max(1e-10, 100 * np.finfo(factors.dtype).eps) * values[..., -1:]
    if tall:
        return values * real, vectors * real[..., None]
    vectors = vectors * (real / np.sqrt(np.where(real, values, 1)))[..., None]
    return values * real, vectors.astype(factors.dtype) @ factors


@functools.lru_cache(maxsize=1)
def _sketch_basis(n_features: int, dtype: np.dtype) -> Array:
    basis = np.random.default_rng(0).standard_normal((n_features, _SKETCH_SIZE))
    return basis.astype(dtype)
