"""The compiled loops of the exact search that skips most units.

A matrix product gives lower bounds of the squared distances, as (units, rows). Only units
whose bound could beat a row's best are measured, and directly, so rounding in the bounds
costs time but never changes the answer. A row with missing values is measured over the
others, without rescaling.
"""

import math
from typing import NamedTuple

import numpy as np

from sksom._base.jit import kernel, lesser
from sksom._base.types import Array

# As in the full search: closer values are tied, and the lowest unit wins.
_TIE = 1e-10
_LANES = 128
# The cost of a direct measurement, where one in a matrix product costs 1.
_DIRECT_COST = 8


class Balls(NamedTuple):
    """Units in groups, each unit in that with the nearest centre."""

    prototypes: Array
    rounding: float  # of a product, relative to the squared lengths that enter it
    origin: Array
    expanded_centers: Array  # [-2 c, |c|^2, 1], measured from the origin
    centers: Array
    radii: Array
    gaps: Array  # between the centres; infinite if rows lack values, and planes do not hold
    members: Array  # those of group g are members[starts[g] : starts[g + 1]]
    starts: Array
    most_members: int
    expanded: Array  # the members, each measured from its centre


class Projection(NamedTuple):
    """Units by their main axes, and by the length of what those leave out."""

    prototypes: Array
    rounding: float
    origin: Array
    axes: Array  # orthonormal columns
    expanded: Array
    members: Array


class _Best(NamedTuple):
    """Each row's nearest units so far, in order."""

    units: Array
    squared: Array


@kernel
def _measure(
    X: Array, row: int, prototypes: Array, unit: int, norm: float, best: _Best, at: int
) -> None:
    """Measure one distance directly, and put the unit in its place among the best."""
    squared = zero = X.dtype.type(0)
    for k in range(X.shape[1]):
        residual = X[row, k] - prototypes[unit, k]
        squared += zero if math.isnan(residual) else residual * residual
    rank = count = best.units.shape[1]
    while rank:
        other, gap = best.squared[at, rank - 1], _TIE * squared + _TIE**2 * norm
        if squared > other + gap or (
            squared >= other - gap and unit > best.units[at, rank - 1]
        ):
            break
        if rank < count:
            best.units[at, rank], best.squared[at, rank] = best.units[at, rank - 1], other
        rank -= 1
    if rank < count:
        best.units[at, rank], best.squared[at, rank] = unit, squared


@kernel
def _reach(squared: float, norm: float, rounding: float) -> float:
    """Return the distance beyond which a rounded bound rules a unit out."""
    return math.sqrt(squared) + math.sqrt(rounding * (norm + squared))


@kernel
def _visit(
    X: Array,
    indices: Array,
    lanes: Array,
    norms: Array,
    bounds: Array,
    members: Array,
    prototypes: Array,
    rounding: float,
    best: _Best,
    n_seeds: int,
) -> int:
    """Measure the members that the bounds allow, the likeliest first. Return how many."""
    n_members, size = bounds.shape
    where, limits = np.empty(size, np.int32), np.empty(size, bounds.dtype)
    n_seeds = min(n_seeds, n_members)
    for _ in range(n_seeds):
        for lane in range(size):
            where[lane], limits[lane] = 0, np.inf
        for member in range(n_members):
            label = np.int32(member)
            for lane in range(size):
                value, least = bounds[member, lane], limits[lane]
                where[lane] = max(where[lane], np.int32(label * (value < least)))
                limits[lane] = lesser(least, value)
        for lane in range(size):
            at, seed = lanes[lane], where[lane]
            _measure(X, indices[at], prototypes, members[seed], norms[lane], best, at)
            bounds[seed, lane] = np.inf
    for lane in range(size):
        limits[lane] = _reach(best.squared[lanes[lane], -1], norms[lane], rounding) ** 2
    measured = n_seeds * size
    for member in range(n_members):
        any_near = False
        for lane in range(size):
            any_near |= bounds[member, lane] <= limits[lane]
        for lane in range(size if any_near else 0):
            if bounds[member, lane] <= limits[lane] and bounds[member, lane] < np.inf:
                at = lanes[lane]
                _measure(X, indices[at], prototypes, members[member], norms[lane], best, at)
                limits[lane] = _reach(best.squared[at, -1], norms[lane], rounding) ** 2
                measured += 1
    return measured


@kernel
def _gather(
    X: Array, indices: Array, lanes: Array, center: Array, rows: Array, norms: Array
) -> None:
    """Fill in [x, 1, |x|^2] for some rows, measured from a centre.

    If there is room, each column gets a 1 of its own, or 0 where its value is missing.
    """
    n_features, zero = X.shape[1], X.dtype.type(0)
    for lane in range(len(lanes)):
        row, norm = indices[lanes[lane]], zero
        for k in range(n_features):
            value = zero if math.isnan(X[row, k]) else X[row, k] - center[k]
            rows[lane, k] = value
            norm += value * value
        for k in range(rows.shape[1] - n_features - 1):
            rows[lane, n_features + k] = zero if math.isnan(X[row, k]) else X.dtype.type(1)
        rows[lane, -1] = norms[lane] = norm


@kernel
def search_groups(
    X: Array, indices: Array, groups: Balls, units: Array, squared: Array
) -> float:
    """Fill in the rows' nearest units, given infinite ``squared``. Return the work.

    Each row searches the group with the nearest centre, and then those that are within
    reach: by the ball around a group, and by the plane between the two centres.
    """
    n_rows, n_groups, dtype = len(indices), len(groups.centers), X.dtype
    best, rounding = _Best(units, squared), dtype.type(groups.rounding)
    rows, norms = (
        np.empty((n_rows, groups.expanded.shape[1]), dtype),
        np.empty(n_rows, dtype),
    )
    lanes = np.arange(n_rows)
    _gather(X, indices, lanes, groups.origin, rows, norms)
    to_centers = np.dot(groups.expanded_centers, rows.T)
    homes, to_home = np.zeros(n_rows, np.int32), np.full(n_rows, np.inf, dtype)
    for group in range(n_groups):
        for at in range(n_rows):
            value, least = to_centers[group, at], to_home[at]
            homes[at] = max(homes[at], np.int32(group * (value < least)))
            to_home[at] = lesser(least, value)

    reach, wanted = np.empty(n_rows, dtype), np.empty(n_rows, np.bool_)
    buffer = np.empty(_LANES * groups.most_members, dtype)
    own_norms, work = np.empty(_LANES, dtype), float(n_rows * n_groups)
    for turn in range(2 * n_groups):
        group, at_home = turn % n_groups, turn < n_groups
        radius, gaps = groups.radii[group], groups.gaps[group]
        if at_home:
            for at in range(n_rows):
                wanted[at] = homes[at] == group
        else:
            for at in range(n_rows):
                value, near = to_centers[group, at], reach[at]
                value -= rounding * (norms[at] + abs(value) + radius * radius)
                in_ball = value <= (near + radius) * (near + radius)
                wanted[at] = in_ball & (homes[at] != group)
        n_wanted = 0
        for at in range(n_rows):
            lanes[n_wanted] = at
            n_wanted += wanted[at]
        if not at_home:
            n_candidates, n_wanted = n_wanted, 0
            for at in lanes[:n_candidates]:
                value = to_centers[group, at]
                value -= 2 * rounding * (norms[at] + abs(value) + radius * radius)
                lanes[n_wanted] = at
                n_wanted += not value - to_home[at] > 2 * gaps[homes[at]] * reach[at]

        first, last = groups.starts[group], groups.starts[group + 1]
        for start in range(0, n_wanted, _LANES):
            some = lanes[start : min(start + _LANES, n_wanted)]
            _gather(X, indices, some, groups.centers[group], rows, own_norms)
            bounds = buffer[: (last - first) * len(some)].reshape(last - first, len(some))
            np.dot(groups.expanded[first:last], rows[: len(some)].T, bounds)
            measured = _visit(
                X, indices, some, own_norms, bounds, groups.members[first:last],
                groups.prototypes, groups.rounding, best, units.shape[1] * at_home,
            )  # fmt: skip
            work += bounds.size + _DIRECT_COST * (measured + len(some))
            for at in some:
                reach[at] = _reach(squared[at, -1], 0.0, groups.rounding)
    return work


@kernel
def search_projection(
    X: Array, indices: Array, projection: Projection, units: Array, squared: Array
) -> float:
    """Do the same by distances along the main axes, which are never longer."""
    (n_features, n_axes), n_units = projection.axes.shape, len(projection.members)
    n_features -= 2  # the axes have two rows of zeros, to meet what `_gather` adds
    best, dtype = _Best(units, squared), X.dtype
    rows, norms = np.empty((_LANES, n_features + 2), dtype), np.empty(_LANES, dtype)
    short, buffer = np.empty((_LANES, n_axes + 3), dtype), np.empty(_LANES * n_units, dtype)
    work = len(indices) * (n_axes + n_units * (n_axes + 32) / (n_features + 32))
    for start in range(0, len(indices), _LANES):
        lanes = np.arange(start, min(start + _LANES, len(indices)))
        _gather(X, indices, lanes, projection.origin, rows, norms)
        along = np.dot(rows[: len(lanes)], projection.axes)
        for lane in range(len(lanes)):
            rest = norms[lane]
            for k in range(n_axes):
                short[lane, k] = along[lane, k]
                rest -= along[lane, k] * along[lane, k]
            short[lane, n_axes] = math.sqrt(max(rest, 0.0))
            short[lane, n_axes + 1], short[lane, n_axes + 2] = 1, norms[lane]
        bounds = buffer[: n_units * len(lanes)].reshape(n_units, len(lanes))
        np.dot(projection.expanded, short[: len(lanes)].T, bounds)
        work += _DIRECT_COST * _visit(
            X, indices, lanes, norms, bounds, projection.members,
            projection.prototypes, projection.rounding, best, units.shape[1],
        )  # fmt: skip
    return work
