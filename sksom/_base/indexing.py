"""Compiled helpers that sort rows, for all back ends."""

import numpy as np

from sksom._base.jit import kernel
from sksom._base.types import Array


@kernel
def group_by_unit(units: Array, n_units: int) -> tuple[Array, Array]:
    """Counting sort: the rows of unit i are ``order[starts[i] : starts[i + 1]]``."""
    starts = np.empty(n_units + 1, np.intp)
    order = np.empty(len(units), np.intp)
    for unit in range(n_units + 1):
        starts[unit] = 0
    for unit in units:
        starts[unit] += 1
    for unit in range(n_units):
        starts[unit + 1] += starts[unit]
    for at in range(len(units) - 1, -1, -1):
        starts[units[at]] -= 1
        order[starts[units[at]]] = at
    return order, starts
