"""Sparse rows less their mean, without making them dense."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from sksom._base.types import Array


def weighted_mean(rows: Any, shares: Array) -> Array:
    """Return it in the rows' precision, but summed in double."""
    if issparse(rows):
        return (shares @ rows).astype(rows.dtype)
    return np.einsum("n,nk->k", shares, rows).astype(rows.dtype)


def squared_from(mean: Array, rows: Any) -> Array:
    """Return each row's squared distance from a point."""
    if not issparse(rows):
        return np.einsum("ij,ij->i", residuals := rows - mean, residuals)
    return np.maximum(rows.multiply(rows).sum(axis=1) - 2 * (rows @ mean) + mean @ mean, 0)


def centered(rows: Any, mean: Array, factors: Array) -> LinearOperator:
    """Return ``factors[:, None] * (rows - mean)``, for products with matrices."""

    def forward(right: Array) -> Array:
        right = right.reshape(len(right), -1)
        return factors[:, None] * (rows @ right - mean @ right)

    def backward(left: Array) -> Array:
        left = factors[:, None] * left.reshape(len(left), -1)
        return rows.T @ left - np.outer(mean, left.sum(axis=0))

    return LinearOperator(rows.shape, forward, backward, forward, mean.dtype, backward)
