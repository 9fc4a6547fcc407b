"""The few operations in which NumPy and torch differ."""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from sksom._backends.threads import Workers
from sksom._core.types import Array

Result = TypeVar("Result")
# A NumPy array, or a tensor on some device.
Values = Any


class Arrays(Protocol):
    """Arrays of one precision, in one place."""

    @property
    def module(self) -> ModuleType:
        """numpy or torch, for the functions that both have."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def block_values(self) -> int:
        """How many numbers one temporary array may hold."""

    def widest(self) -> Self:
        """Return the same place with its highest precision."""

    def put(self, values: Values) -> Values:
        """Return numbers in this place and precision. They may share memory."""

    def put_indices(self, indices: Array) -> Values: ...

    def arange(self, length: int) -> Values: ...

    def manhattan(self, rows: Values, points: Values) -> Values:
        """Return the Manhattan distance from every row to every point."""

    def fetch(self, *parts: Values) -> list[Array]:
        """Bring arrays to the host, in one transfer."""

    def smallest(self, values: Values, count: int) -> Values:
        """Return the positions of each row's least values, in order.

        Asking for more than one uses up ``values``.
        """

    def sum_by(self, groups: Values, rows: Values, n_groups: int) -> Values: ...

    def map(
        self, function: Callable[[slice], Result], length: int, span: int
    ) -> Iterable[Result]: ...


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

    def put_indices(self, indices: Array) -> Values:
        return indices

    def arange(self, length: int) -> Values:
        return np.arange(length)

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
