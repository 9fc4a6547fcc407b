"""Directions, for the cosine metric."""

import numpy as np

from sksom._core.types import Array


def unit_length(vectors: Array) -> Array:
    """Return the vectors scaled to length 1. Zero vectors stay zero."""
    # scikit-learn's normalize() would leave every vector shorter than 10 eps as it is.
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.where(lengths > 0, lengths, 1).astype(vectors.dtype)[:, None]


def as_directions(prototypes: Array) -> Array:
    """Return unit vectors, with the diagonal in place of a prototype that has none."""
    return unit_length(np.where(prototypes.any(axis=1, keepdims=True), prototypes, 1))
