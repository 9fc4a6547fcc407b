"""Directions, for the cosine and correlation metrics."""

from typing import Any, NamedTuple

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


def less_own_means(rows: Array) -> Array:
    """Take each row's mean off it. A constant row becomes exactly zero."""
    # From one of its own values, so that a large level costs no precision.
    rows = rows - np.fmax.reduce(rows, axis=1, keepdims=True)
    rows -= _observed_means(rows).astype(rows.dtype)
    return rows


def _observed_means(rows: Array) -> Array:
    known = ~np.isnan(rows)
    sums = rows.sum(axis=1, dtype=np.float64, where=known, keepdims=True)
    return sums / known.sum(axis=1, keepdims=True).clip(1)


def as_directions(prototypes: Array, *, centered: bool) -> Array:
    """Return unit vectors. A prototype without a direction gets the diagonal, or a ramp."""
    spare = np.ones(prototypes.shape[1], prototypes.dtype)
    if centered:
        prototypes, spare = less_own_means(prototypes), less_own_means(spare.cumsum()[None])
    return unit_length(np.where(prototypes.any(axis=1, keepdims=True), prototypes, spare))


class Extent(NamedTuple):
    """What the metric takes off each row: a row is ``level + length * direction``."""

    level: Array
    length: Array

    @classmethod
    def of(cls, rows: Array, *, centered: bool) -> "Extent":
        """Measure rows over their observed values."""
        level = _observed_means(rows) if centered else np.zeros((len(rows), 1))
        length = np.sqrt(np.nansum((rows - level) ** 2, axis=1, keepdims=True))
        return cls(level.astype(rows.dtype), length.astype(rows.dtype))

    @classmethod
    def like(cls, prototypes: Array, rows: Array, *, centered: bool) -> "Extent":
        """Measure each row's prototype over the columns that the row has.

        The observed part of a whole direction lies about as that of its BMU does.
        """
        return cls.of(np.where(np.isnan(rows), np.nan, prototypes), centered=centered)

    def given_to(self, directions: Array) -> Array:
        return self.level + self.length * directions
