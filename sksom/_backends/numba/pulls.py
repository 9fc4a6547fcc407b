"""The compiled loop that sums up how rows pull on the units around their BMUs."""

import math
from typing import NamedTuple

from sksom._backends.jit import kernel
from sksom._backends.numba.kernels import Span
from sksom._core.grid import Neighborhood
from sksom._core.types import Array

# A BMU pulls on no unit whose neighbourhood weight is smaller.
_FAINTEST_PULL = 1e-6


class Pulls(NamedTuple):
    """The fields of `Sums`."""

    pull: Array
    mass: Array
    support: Array
    column_mass: Array  # without columns, if each has the unit's mass


@kernel
def _neighbor(position: int, length: int, periodic: bool) -> int:
    """Return the index of a position on one grid axis, which is negative beyond an edge."""
    return position % length if periodic else position if position < length else -1


@kernel
def _pull(
    X: Array,
    row: int,
    share: float,
    prototypes: Array,
    unit: int,
    floor: float,
    sums: Pulls,
) -> float:
    """Add a complete row's pull, and return its mass."""
    if floor > 0:
        squared = X.dtype.type(0)
        for k in range(X.shape[1]):
            squared += (X[row, k] - prototypes[unit, k]) ** 2
        share /= max(math.sqrt(squared), floor)
    strength, pull = X.dtype.type(share), sums.pull
    for k in range(X.shape[1]):
        pull[unit, k] += strength * (X[row, k] - prototypes[unit, k])
    return share


@kernel
def _pull_by_column(
    X: Array,
    row: int,
    share: float,
    prototypes: Array,
    unit: int,
    floor: float,
    sums: Pulls,
) -> float:
    """Do the same for a row that pulls only where it has a value."""
    n_features, zero = X.shape[1], X.dtype.type(0)
    if floor > 0:
        squared = observed = zero
        for k in range(n_features):
            residual = X[row, k] - prototypes[unit, k]
            squared += zero if math.isnan(residual) else residual * residual
            observed += zero if math.isnan(residual) else X.dtype.type(1)
        share /= max(math.sqrt(squared * n_features / max(observed, 1)), floor)
    strength, pull, column_mass = X.dtype.type(share), sums.pull, sums.column_mass
    for k in range(n_features):
        residual = X[row, k] - prototypes[unit, k]
        pull[unit, k] += zero if math.isnan(residual) else strength * residual
    for k in range(n_features):
        column_mass[unit, k] += zero if math.isnan(X[row, k]) else strength
    return share


@kernel
def _pull_by_signs(
    X: Array,
    row: int,
    share: float,
    prototypes: Array,
    unit: int,
    floor: float,
    sums: Pulls,
) -> float:
    """Do the same under the Manhattan metric, where each column has its own distance."""
    n_features, zero = X.shape[1], X.dtype.type(0)
    strength, least = X.dtype.type(share), X.dtype.type(floor / n_features)
    pull, column_mass, distance = sums.pull, sums.column_mass, zero
    for k in range(n_features):
        size = abs(X[row, k] - prototypes[unit, k])
        distance += zero if math.isnan(size) else size
    for k in range(n_features):
        residual = X[row, k] - prototypes[unit, k]
        mass = strength / max(abs(residual), least)
        pull[unit, k] += zero if math.isnan(residual) else mass * residual
        column_mass[unit, k] += zero if math.isnan(residual) else mass
    return share / max(distance, floor)


@kernel
def add_pulls(
    span: Span,
    order: Array,
    starts: Array,
    prototypes: Array,
    neighborhood: Neighborhood,
    corrections: Array,
    floor: float,
    manhattan: bool,
    sums: Pulls,
    units: slice,
) -> None:
    """Add what a range of units gets from rows that are grouped by their BMUs.

    With a positive ``floor``, pulls are divided by distances. Each unit gathers its own
    sums, so threads share no output and need no copies to merge.
    """
    X, by_column = span.X, sums.column_mass.size > 0
    for unit in range(units.start, units.stop):
        unit_row, unit_col = divmod(unit, neighborhood.cols)
        mass = support = 0.0
        for row_tap, row_offset in enumerate(neighborhood.row_offsets):
            grid_row = _neighbor(
                unit_row + row_offset, neighborhood.rows, neighborhood.periodic
            )
            stagger = 1 + neighborhood.hexagonal * ((grid_row & 1) - (unit_row & 1))
            for col_tap, col_offset in enumerate(neighborhood.col_offsets):
                grid_col = _neighbor(
                    unit_col + col_offset, neighborhood.cols, neighborhood.periodic
                )
                closeness = (
                    neighborhood.row_weights[row_tap]
                    * neighborhood.col_weights[stagger, col_tap]
                )
                if grid_row < 0 or grid_col < 0 or closeness < _FAINTEST_PULL:
                    continue
                bmu = grid_row * neighborhood.cols + grid_col
                for position in range(starts[bmu], starts[bmu + 1]):
                    row = span.indices[order[position]]
                    share = span.weights[order[position]] * closeness * corrections[bmu]
                    support += share
                    if manhattan:
                        mass += _pull_by_signs(X, row, share, prototypes, unit, floor, sums)
                    elif by_column:
                        mass += _pull_by_column(
                            X, row, share, prototypes, unit, floor, sums
                        )
                    else:
                        mass += _pull(X, row, share, prototypes, unit, floor, sums)
        sums.mass[unit] += mass
        sums.support[unit] += support
