"""Directions, for the cosine metric."""

from typing import Any

import numpy as np
from scipy import sparse

from sksom._core.types import Array


def unit_length(vectors: Any) -> Any:
    """Return dense or CSR rows scaled to length 1. Zero rows stay zero, and NaN stays."""
    # scikit-learn's normalize() would leave every vector shorter than 10 eps as it is.
    if sparse.issparse(vectors):
        squares = vectors.astype(np.float64)
        squares.data = np.nan_to_num(squares.data**2)
        squared = squares.sum(axis=1)
        return sparse.diags_array(1 / _lengths(squared, vectors.dtype)) @ vectors
    squared = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    incomplete = np.isnan(squared)
    squared[incomplete] = np.nansum(vectors[incomplete] ** 2, axis=1, dtype=np.float64)
    return vectors / _lengths(squared, vectors.dtype)[:, None]


def _lengths(squared: Array, dtype: np.dtype) -> Array:
    return np.sqrt(np.where(squared > 0, squared, 1)).astype(dtype)


def as_directions(prototypes: Array) -> Array:
    """Return unit vectors, with the diagonal in place of a prototype that has none."""
    return unit_length(np.where(prototypes.any(axis=1, keepdims=True), prototypes, 1))
