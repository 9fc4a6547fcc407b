"""Random batches of rows."""

import numpy as np

from sksom._core.types import Array


class Sampler:
    """Draws rows in proportion to their weights, and never a row of weight 0."""

    def __init__(
        self, n_rows: int, weights: Array | None, rng: np.random.Generator
    ) -> None:
        self.rng = rng
        self.n_rows = n_rows if weights is None else int(np.count_nonzero(weights))
        self.total_weight = float(n_rows if weights is None else weights.sum())
        self.weights = weights
        self._cumulative = None if weights is None else np.cumsum(weights)

    def draw(self, size: int) -> tuple[Array, Array]:
        """Return indices and weights of ``size`` rows, or of all if there are fewer."""
        if size >= self.n_rows:
            if self.weights is None:
                return np.arange(self.n_rows), np.ones(self.n_rows)
            indices = np.flatnonzero(self.weights)
            return indices, self.weights[indices]
        share = stratified_shares(size, self.rng)
        if self._cumulative is None:
            indices = (share * self.n_rows).astype(np.intp)
        else:
            indices = self._cumulative.searchsorted(share * self._cumulative[-1], "right")
        return indices, np.full(size, self.total_weight / size)


def stratified_shares(size: int, rng: np.random.Generator) -> Array:
    """Return a random point in each of ``size`` equal stretches from 0 to 1.

    Sorted data is then covered evenly, and memory is read in order.
    """
    return np.minimum((np.arange(size) + rng.random(size)) / size, 1 - 1e-15)
