"""Validated rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from sksom._base.devices import on_host
from sksom._base.sampling import spread_evenly
from sksom._base.types import Array


class Table(NamedTuple):
    values: Any  # an array, a CSR array or a tensor, in the type that it came in
    dtype: np.dtype  # the precision to work in
    # How many values each row lacks, or None if none lacks any.
    missing: Array | None = None
    # Only for learned features, which are all equally long: how far the rows lay from
    # their centre before the head, or for a table before the encoder.
    squared_from_center: Array | None = None
    # Only for images: the features that their novelty is scored on.
    details: Array | None = None

    @property
    def has_missing(self) -> bool:
        return self.missing is not None

    @property
    def empty(self) -> Array | None:
        """Which rows have no value at all, or None if there are no such rows."""
        if self.missing is None or self.missing.max() < self.values.shape[1]:
            return None
        return self.missing == self.values.shape[1]

    @property
    def has_values(self) -> Array:
        """Which rows have any value. Training ignores the others."""
        return np.ones(self.values.shape[0], bool) if self.empty is None else ~self.empty

    def dense(self) -> Array:
        """Return a copy of the values as a floating-point array."""
        values = on_host(self.values)
        return np.array(values.toarray() if issparse(values) else values, self.dtype)

    def take(self, chosen: Array) -> "Table":
        """Return the rows that a mask or some indices select."""
        if chosen.dtype == bool:
            return self if chosen.all() else self.take(np.flatnonzero(chosen))
        missing = None if self.missing is None else self.missing[chosen]
        squared = self.squared_from_center
        return Table(
            self.values[chosen],
            self.dtype,
            missing if missing is not None and missing.any() else None,
            None if squared is None else squared[chosen],
            None if self.details is None else self.details[chosen],
        )

    def thinned(self, most: int) -> "Table":
        """Return up to ``most`` rows from all over, in order and always the same."""
        n_rows = self.values.shape[0]
        return self if n_rows <= most else self.take(spread_evenly(n_rows, most))

    def training_weights(self, weights: Array | None) -> Array | None:
        """Return the weights, with 0 for the rows that have no value."""
        empty = self.empty
        return weights if empty is None else ~empty * (1.0 if weights is None else weights)
