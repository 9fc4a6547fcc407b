"""Arrays that are NumPy's or a torch device's, for the mathematics that runs on both."""

import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from sksom._base.types import Array

Result = TypeVar("Result")
# A NumPy array, or a tensor on some device.
Values = Any


def module_of(values: Values) -> ModuleType:
    """Return numpy or torch, for the functions that both have."""
    return np if isinstance(values, np.ndarray | np.generic) else sys.modules["torch"]


def like(values: Values, other: Values) -> Values:
    """Return numbers in the place and precision of others."""
    return module_of(other).asarray(values, dtype=other.dtype, device=other.device)


def in_double(values: Values) -> Values:
    return np.asarray(values, np.float64) if module_of(values) is np else values.double()


def diagonals_of(matrices: Values) -> Values:
    """Return a view of contiguous matrices that can be written to."""
    return matrices.reshape(*matrices.shape[:-2], -1)[..., :: matrices.shape[-1] + 1]


class Arrays(Protocol):
    """Arrays of one precision, in one place: the operations in which places differ."""

    @property
    def module(self) -> ModuleType: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def block_values(self) -> int:
        """How many numbers one temporary array may hold."""

    def widest(self) -> Self:
        """Return the same place with its highest precision."""

    def put(self, values: Values) -> Values:
        """Return numbers in this place and precision. They may share memory."""

    def send(self, *groups: Iterable[Values]) -> list[list[Values]]:
        """Bring groups of arrays here, in their own types and in one transfer."""

    def fetch(self, *parts: Values) -> list[Array]:
        """Bring arrays to the host, in one transfer."""

    def arange(self, length: int) -> Values: ...

    def full(self, length: int, value: float) -> Values: ...

    def squared(
        self, rows: Values, points: Values, norms: Values, own: Values = None
    ) -> Values:
        """Return ``own[:, None] - 2 * rows @ points.T + norms``, with 0 for None."""

    def manhattan(self, rows: Values, points: Values) -> Values:
        """Return the Manhattan distance from every row to every point."""

    def smallest(self, values: Values, count: int) -> Values:
        """Return the positions of each row's least values, in order.

        Asking for more than one uses up ``values``.
        """

    def sum_by(self, groups: Values, rows: Values, n_groups: int) -> Values: ...

    def mix(self, shares: Values, positions: Values, rows: Values) -> Values:
        """Return for each i the sum over j of ``shares[i, j] * rows[positions[i, j]]``."""

    def map(
        self, function: Callable[[slice], Result], length: int, span: int
    ) -> Iterable[Result]: ...
