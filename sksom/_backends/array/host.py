"""Arrays on the host."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from sksom._base.arrays import Values
from sksom._base.threads import Workers
from sksom._base.types import Array


class NumpyArrays:
    module = np
    block_values = 2**20

    def __init__(self, dtype: np.dtype, workers: Workers) -> None:
        self.dtype, self.map = dtype, workers.map
        self._workers = workers

    def widest(self) -> Self:
        return type(self)(np.dtype(np.float64), self._workers)

    def put(self, values: Values) -> Values:
        return np.asarray(values, self.dtype)

    def send(self, *groups: Iterable[Values]) -> list[list[Values]]:
        return [list(group) for group in groups]

    def arange(self, length: int) -> Values:
        return np.arange(length)

    def full(self, length: int, value: float) -> Values:
        return np.full(length, value, self.dtype)

    def squared(
        self, rows: Values, points: Values, norms: Values, own: Values = None
    ) -> Values:
        # With two more columns the product does all, and spares two passes over its result.
        left = np.empty((len(rows), rows.shape[1] + 2), self.dtype)
        left[:, :-2], left[:, -2], left[:, -1] = rows, 1, 0 if own is None else own
        return left @ np.column_stack([-2 * points, norms, np.ones_like(norms)]).T

    def manhattan(self, rows: Values, points: Values) -> Values:
        return self.put(cdist(rows, points, "cityblock"))

    def fetch(self, *parts: Values) -> list[Array]:
        return list(parts)

    def smallest(self, values: Values, count: int) -> Values:
        positions = np.empty((len(values), count), np.intp)
        for rank in range(count):
            if rank:
                values[np.arange(len(values)), positions[:, rank - 1]] = np.inf
            positions[:, rank] = values.argmin(axis=1)
        return positions

    def sum_by(self, groups: Values, rows: Values, n_groups: int) -> Values:
        members = np.ones(len(groups), self.dtype), (groups, np.arange(len(groups)))
        sums = sparse.csr_array(members, (n_groups, len(groups))) @ rows
        return sums.toarray() if sparse.issparse(sums) else sums

    def mix(self, shares: Values, positions: Values, rows: Values) -> Values:
        starts = np.arange(0, shares.size + 1, shares.shape[1])
        layout = shares.ravel(), positions.ravel(), starts
        return sparse.csr_array(layout, (len(shares), len(rows))) @ rows
