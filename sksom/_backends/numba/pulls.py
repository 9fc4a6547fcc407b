"""The compiled loops over the units around a row's BMU: its pulls, and its energy."""

import math
from typing import NamedTuple

import numpy as np

from sksom._backends.numba.kernels import Span
from sksom._base.jit import kernel
from sksom._base.types import Array
from sksom._model.grid import Neighborhood

# A BMU pulls on no unit whose neighbourhood weight is smaller.
_FAINTEST_PULL = 1e-6
# Smaller ones seldom decide between two candidates for the BMU.
_FAINTEST_TERM = 2e-3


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
def _room(neighborhood: Neighborhood) -> tuple[Array, Array]:
    size = len(neighborhood.row_offsets) * len(neighborhood.col_offsets)
    return np.empty(size, np.intp), np.empty(size)


@kernel
def _around(
    neighborhood: Neighborhood, unit: int, least: float, units: Array, weights: Array
) -> int:
    """Fill in a unit's neighbours of at least some weight, and return how many they are."""
    rows, cols, periodic = neighborhood.rows, neighborhood.cols, neighborhood.periodic
    row_offsets, row_weights = neighborhood.row_offsets, neighborhood.row_weights
    col_offsets, col_weights = neighborhood.col_offsets, neighborhood.col_weights
    (unit_row, unit_col), count = divmod(unit, cols), 0
    for row_tap in range(len(row_offsets)):
        row = _neighbor(unit_row + row_offsets[row_tap], rows, periodic)
        stagger = 1 + neighborhood.hexagonal * ((row & 1) - (unit_row & 1))
        for col_tap in range(
            len(col_offsets) * (row >= 0 and row_weights[row_tap] >= least)
        ):
            col = _neighbor(unit_col + col_offsets[col_tap], cols, periodic)
            units[count] = row * cols + col
            weights[count] = row_weights[row_tap] * col_weights[stagger, col_tap]
            count += col >= 0 and weights[count] >= least
    return count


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
    bmus, closeness = _room(neighborhood)
    for unit in range(units.start, units.stop):
        mass = support = 0.0
        for at in range(_around(neighborhood, unit, _FAINTEST_PULL, bmus, closeness)):
            bmu = bmus[at]
            for position in range(starts[bmu], starts[bmu + 1]):
                row = span.indices[order[position]]
                share = span.weights[order[position]] * closeness[at] * corrections[bmu]
                support += share
                if manhattan:
                    mass += _pull_by_signs(X, row, share, prototypes, unit, floor, sums)
                elif by_column:
                    mass += _pull_by_column(X, row, share, prototypes, unit, floor, sums)
                else:
                    mass += _pull(X, row, share, prototypes, unit, floor, sums)
        sums.mass[unit] += mass
        sums.support[unit] += support


@kernel
def choose_bmus(
    span: Span,
    prototypes: Array,
    neighborhood: Neighborhood,
    scaling: Array,
    root: bool,
    candidates: Array,
    bmus: Array,
) -> None:
    """Fill in the candidate with the highest c for each complete row.

    ``scaling`` holds s, with the metric's factor, and o.
    """
    X, (units, weights) = span.X, _room(neighborhood)
    # Candidates share most of their neighbours.
    measured_for, terms = np.empty(len(prototypes), np.intp), np.empty(len(prototypes))
    for unit in range(len(prototypes)):
        measured_for[unit] = -1
    for at, row in enumerate(span.indices):
        highest, bmus[at] = -np.inf, candidates[at, 0]
        for rank in range(candidates.shape[1]):
            total = weight = 0.0
            for tap in range(
                _around(neighborhood, candidates[at, rank], _FAINTEST_TERM, units, weights)
            ):
                unit = units[tap]
                if measured_for[unit] != at:
                    squared = X.dtype.type(0)
                    for k in range(X.shape[1]):
                        squared += (X[row, k] - prototypes[unit, k]) ** 2
                    distance = math.sqrt(squared) if root else squared
                    measured_for[unit], terms[unit] = (
                        at,
                        scaling[1, unit] - scaling[0, unit] * distance,
                    )
                total += weights[tap] * terms[unit]
                weight += weights[tap]
            if total / weight > highest:
                highest, bmus[at] = total / weight, candidates[at, rank]
