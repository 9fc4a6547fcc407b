"""Directions, for the cosine and correlation metrics."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sksom._base.arrays import Values, like, module_of
from sksom._base.types import Array


def unit_length(vectors: Any) -> Any:
    """Return rows of any kind scaled to length 1. Zero rows stay zero, and NaN stays."""
    # scikit-learn's normalize() would leave every vector shorter than 10 eps as it is.
    if sparse.issparse(vectors):
        squares = vectors.astype(np.float64)
        squares.data = np.nan_to_num(squares.data**2)
        squared = squares.sum(axis=1)
        return sparse.diags_array(1 / _lengths(squared, vectors.dtype)) @ vectors
    if (module := module_of(vectors)) is not np:
        lengths = module.nansum(vectors**2, axis=1)[:, None] ** 0.5
        return vectors / module.where(lengths > 0, lengths, 1)
    squared = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
    incomplete = np.isnan(squared)
    squared[incomplete] = np.nansum(vectors[incomplete] ** 2, axis=1, dtype=np.float64)
    return vectors / _lengths(squared, vectors.dtype)[:, None]


def _lengths(squared: Array, dtype: np.dtype) -> Array:
    return np.sqrt(np.where(squared > 0, squared, 1)).astype(dtype)


def less_own_means(rows: Values) -> Values:
    """Take each row's mean off it. A constant row becomes exactly zero."""
    module = module_of(rows)
    # From one of its own values, so that a large level costs no precision.
    rows = rows - module.amax(module.where(rows == rows, rows, -np.inf), axis=1)[:, None]
    rows -= _observed_means(rows)
    return rows


def _observed_means(rows: Values) -> Values:
    counts = like((rows == rows).sum(axis=-1).clip(1), rows)
    return (module_of(rows).nansum(rows, axis=-1) / counts)[..., None]


def as_directions(prototypes: Values, *, centered: bool) -> Values:
    """Return unit vectors. A prototype without a direction gets the diagonal, or a ramp."""
    module = module_of(prototypes)
    spare = module.ones_like(prototypes[:1])
    if centered:
        prototypes, spare = map(less_own_means, (prototypes, spare.cumsum(axis=1)))
    return unit_length(module.where(prototypes.any(axis=1)[:, None], prototypes, spare))


class Extent(NamedTuple):
    """What the metric takes off each row: a row is ``level + length * direction``."""

    level: Values
    length: Values

    @classmethod
    def of(cls, rows: Values, *, centered: bool) -> "Extent":
        """Measure rows over their observed values."""
        level = _observed_means(rows) if centered else 0
        return cls(
            level, module_of(rows).nansum((rows - level) ** 2, axis=-1)[..., None] ** 0.5
        )

    @classmethod
    def like(cls, prototypes: Values, rows: Values, *, centered: bool) -> "Extent":
        """Measure each row's prototype over the columns that the row has.

        The observed part of a whole direction lies about as that of its BMU does.
        """
        cut = module_of(rows).where(rows == rows, prototypes, np.nan)
        return cls.of(cut, centered=centered)

    def given_to(self, directions: Values) -> Values:
        return self.level + self.length * directions
