"""Covariances as a few factors: rows F for which F.T @ F is nearly the matrix."""

import functools
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from sksom._base.arrays import Values, diagonals_of, in_double, like, module_of
from sksom._base.types import Array

WIDEST_BATCHED = 32  # CUDA finds the eigenvectors of wider matrices one matrix at a time
MOST_BATCHED = 2**14  # matrices at once; cuSOLVER refuses twice as many


def is_batched(rank: int, width: int) -> bool:
    """Tell whether a device decomposes two sets of such factors for all units at once."""
    return min(width, 2 * rank) <= WIDEST_BATCHED


def compress(factors: Values, rank: int) -> Values:
    """Return for each set at most ``rank`` factors with the same main directions."""
    n_factors, n_features = factors.shape[-2:]
    if n_factors <= rank:
        return factors
    if n_features <= rank:
        factors = in_double(factors)
        return factors_of(factors.mT @ factors)
    exact = exact_size(rank) if module_of(factors) is np else WIDEST_BATCHED
    if min(n_factors, n_features) > exact:
        factors = sketched(factors, rank + rank // 2)
    variances, directions = main_directions(in_double(factors), rank)
    directions *= variances[..., None] ** 0.5
    return directions


def exact_size(rank: int) -> int:
    """Return the size up to which an eigendecomposition is as quick as a sketch."""
    return 4 * rank


def factors_of(covariances: Values) -> Values:
    """Return a factor for each feature. The matrices are used up."""
    # Cholesky's method is the fastest, but needs a matrix of full rank.
    diagonals = diagonals_of(covariances)
    diagonals += 1e-12 * diagonals + 1e-150
    return module_of(covariances).linalg.cholesky(covariances).mT


def sketched(factors: Any, size: int) -> Values:
    """Return ``size`` factors for these many, by a randomised range finder (Halko et al.).

    One set may come as a SciPy operator.
    """
    basis = _sketch_basis(factors.shape[-1], size)
    if isinstance(factors, LinearOperator):
        basis, transposed = basis.astype(factors.dtype), factors.T
    else:
        basis, transposed = like(basis, factors), factors.mT
    sketch = factors @ _orthonormal(transposed @ _at_most_one(factors @ basis))
    return (transposed @ _cholesky_qr(sketch)).mT


def _orthonormal(columns: Values) -> Values:
    if module_of(columns) is np:
        return np.linalg.qr(_at_most_one(columns))[0]
    return _cholesky_qr(columns)  # CUDA has no batched Householder QR


def _cholesky_qr(columns: Values) -> Values:
    """It is several times as fast, but needs columns that are far from parallel."""
    wide = in_double(_at_most_one(columns))
    upper = factors_of(wide.mT @ wide)
    if (module := module_of(wide)) is np:
        return like(wide @ np.linalg.inv(upper), columns)
    return like(
        module.linalg.solve_triangular(upper, wide, upper=True, left=False), columns
    )


def _at_most_one(matrices: Values) -> Values:
    largest = module_of(matrices).amax(abs(matrices), axis=(-2, -1), keepdims=True)
    return matrices / (largest + (largest == 0))


def main_directions(factors: Values, rank: int) -> tuple[Values, Values]:
    """Return the ``rank`` largest eigenvalues of F.T @ F and their vectors, for each F.

    Those that rounding alone could explain are zero.
    """
    module, tall = module_of(factors), factors.shape[-2] >= factors.shape[-1]
    gram = factors.mT @ factors if tall else factors @ factors.mT
    values, vectors = module.linalg.eigh(in_double(gram))
    values, vectors = values[..., -rank:], vectors[..., -rank:].mT
    real = values > max(1e-10, 100 * module.finfo(factors.dtype).eps) * values[..., -1:]
    if tall:
        return values * real, vectors * real[..., None]
    vectors = vectors * (real / module.where(real, values, 1) ** 0.5)[..., None]
    return values * real, like(vectors, factors) @ factors


@functools.lru_cache(maxsize=2)
def _sketch_basis(n_features: int, size: int) -> Array:
    return np.random.default_rng(0).standard_normal((n_features, size), np.float32)
