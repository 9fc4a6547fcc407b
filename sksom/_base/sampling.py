"""Random batches of rows."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sksom._base.types import Array


class Sampler:
    """Draws batches that stand for all weighted rows, and never a row of weight 0."""

    def __init__(
        self, n_rows: int, weights: Array | None, rng: np.random.Generator
    ) -> None:
        self.rng = rng
        self.n_rows = n_rows if weights is None else int(np.count_nonzero(weights))
        self.total_weight = float(n_rows if weights is None else weights.sum())
        self.weights = weights

    def draw(self, size: int) -> tuple[Array, Array]:
        """Return indices and weights of ``size`` rows, or of all if there are fewer."""
        if size >= self.n_rows:
            if self.weights is None:
                return np.arange(self.n_rows), np.ones(self.n_rows)
            indices = np.flatnonzero(self.weights)
            return indices, self.weights[indices]
        share = stratified_shares(size, self.rng)
        if self.weights is None:
            return (share * self.n_rows).astype(np.intp), np.full(size, self.n_rows / size)
        indices = self._cumulative.searchsorted(share * self._cumulative[-1], "right")
        weights = self.weights[indices]
        return indices, weights / chances(weights, self.n_rows, self.total_weight) / size

    def spread_evenly(self, size: int) -> Array:
        """Return the indices of some rows from all over the data, always the same."""
        places = spread_evenly(self.n_rows, size)
        return places if self.weights is None else np.flatnonzero(self.weights)[places]

    @cached_property
    def _cumulative(self) -> Array:
        return np.cumsum(chances(np.asarray(self.weights), self.n_rows, self.total_weight))


def fixed_draw(weights: Array | None, n_rows: int, size: int) -> tuple[Array, Array]:
    """Return indices and weights of rows that stand for all, always the same."""
    return Sampler(n_rows, weights, np.random.default_rng(0)).draw(size)


def spread_evenly(n_rows: int, most: int) -> Array:
    """Return the indices of up to ``most`` rows from all over, always the same."""
    if most >= n_rows:
        return np.arange(n_rows)
    return np.unique(fixed_draw(None, n_rows, most)[0])


def by_weight(weights: Array, count: int) -> Array:
    """Return ``count`` positions at even steps of the cumulative weight."""
    ends = weights.cumsum()
    return ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1])


def weighted_quantiles(values: Array, weights: Array, shares: ArrayLike) -> Array:
    """Return the same for a weight of 2 as for a value twice. Weights must be positive."""
    order = values.argsort()
    ends = weights[order].cumsum()
    # At a step of the distribution, take the middle.
    sides = (np.multiply(shares, ends[-1] * (1 + side)) for side in (-1e-9, 1e-9))
    low, high = (
        values[order[ends.searchsorted(at).clip(max=len(ends) - 1)]] for at in sides
    )
    return low + (high - low) / 2


def chances(weights: Array, n_rows: int, total_weight: float) -> Array:
    """Return each row's chance to be drawn: half by weight, and half by being a row.

    By weight alone, one heavy row would fill every batch and starve the others.
    """
    return (weights / total_weight + (weights > 0) / n_rows) / 2


def stratified_shares(size: int, rng: np.random.Generator) -> Array:
    """Return a random point in each of ``size`` equal stretches from 0 to 1.

    Sorted data is then covered evenly, and memory is read in order.
    """
    return np.minimum((np.arange(size) + rng.random(size)) / size, 1 - 1e-15)
