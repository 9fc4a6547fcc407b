"""Sort rows by their units, for all back ends."""

from collections.abc import Iterator

import numpy as np

from sksom._base.types import Array


def group_by_unit(units: Array, n_units: int) -> tuple[Array, Array]:
    """The rows of unit i are ``order[starts[i] : starts[i + 1]]``."""
    starts = np.zeros(n_units + 1, np.intp)
    np.cumsum(np.bincount(units, minlength=n_units), out=starts[1:])
    # Up to 16 bits, NumPy's stable sort is a radix sort.
    return units.astype(np.min_scalar_type(n_units)).argsort(kind="stable"), starts


def members_by_unit(units: Array, n_units: int) -> Iterator[tuple[int, Array]]:
    """Yield each unit that has rows, and their positions."""
    order, starts = group_by_unit(units, n_units)
    for unit in np.flatnonzero(np.diff(starts)).tolist():
        yield unit, order[starts[unit] : starts[unit + 1]]
