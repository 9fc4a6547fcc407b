"""Extreme values: a few cells so far out that their rows would distort the whole map."""

from typing import NamedTuple

import numpy as np

from sksom._base.types import Array

# Tukey's fences, 8 spans beyond the middle 90%: 28 deviations of a normal column.
_SPANS = 8
_RANGES = 3.5  # the same for a stream, which knows only its range
# A value beyond them is not extreme if it has company at least a quarter as far out.
_COMPANY = 4
# Company is a mode, of clip(1% of the rows, 3, 20) rows,
_LEAST_MODE_ROWS = 3
_MODE_ROWS = 20
# or 5 different values within 30 fences. A code such as -999 is only one value.
_GROUP_VALUES = 5
_GROUP_FENCES = 30
_MOST_EXTREME_SHARE = 0.02  # of the rows; with more, heavy tails are the rule


class FarCells(NamedTuple):
    rows: Array
    columns: Array
    values: Array

    def rows_beyond(self, limits: Array) -> Array:
        low, high = limits[:, self.columns]
        return np.unique(self.rows[(self.values < low) | (self.values > high)])


def fences_of_sample(ordered: Array) -> Array:
    """Return each column's fences, from its sorted values with NaN last."""
    last = np.maximum(np.sum(~np.isnan(ordered), axis=0) - 1, 0)
    places = np.rint(np.array([[0], [0.05], [0.25], [0.75], [0.95], [1]]) * last)
    least, low, lower, upper, high, greatest = np.take_along_axis(
        ordered, places.astype(np.intp), axis=0
    ).astype(np.float64)
    # A column that mostly has one value may go as far as the others.
    ranges = (greatest - least)[greatest > least]
    shared = np.fmax.reduce(high - low, initial=np.median(ranges) if len(ranges) else 0)
    return _widened(low, high, _SPANS * np.where(upper > lower, high - low, shared))


def fences_of_range(bounds: Array) -> Array:
    """Return each column's fences, from the range of the rows so far."""
    low, high = bounds.astype(np.float64)
    return _widened(
        low, high, _RANGES * np.where(high > low, high - low, (high - low).max())
    )


def mode_rows(n_rows: float) -> float:
    """Return how many remote rows are a mode, and no longer a few strays."""
    return max(float(np.clip(n_rows / 100, _LEAST_MODE_ROWS, _MODE_ROWS)), n_rows / 1000)


def suspect_limits(fences: Array) -> Array:
    """Return the limits beyond which a value may be extreme, or keep one company."""
    center = fences.mean(axis=0)
    return center + (fences - center) / _COMPANY


def extreme_limits(
    fences: Array, suspects: FarCells, row_counts: Array, n_rows: int, enough: float
) -> Array:
    """Move the fences out around groups, modes of ``enough`` rows, and heavy tails.

    ``row_counts`` tells how many rows each suspect cell stands for, by its weight.
    """
    center, fence = fences.mean(axis=0), np.tile((fences[1] - fences[0]) / 2, 2)
    # Both sides of each column, as one index.
    sides = (suspects.values > center[suspects.columns]) * len(center) + suspects.columns
    distances = np.abs(suspects.values - center[suspects.columns])
    modes = _reached(sides, distances, row_counts, enough, len(fence))
    _, distinct = np.unique(sides + 1j * distances, return_index=True)
    ones = np.ones(len(distinct))
    groups = _reached(sides[distinct], distances[distinct], ones, _GROUP_VALUES, len(fence))
    groups[groups > _GROUP_FENCES * fence] = 0
    reach = np.maximum(fence, _COMPANY * np.maximum(modes, groups))

    excess = np.zeros(suspects.rows.max() + 1)
    np.maximum.at(excess, suspects.rows, distances / reach[sides])
    most = int(max(_MOST_EXTREME_SHARE * n_rows, enough))
    if np.sum(excess > 1) > most:
        reach *= _COMPANY * np.sort(excess)[-most - 1]
    return center + np.array([[-1], [1]]) * reach.reshape(2, -1)


def _reached(
    groups: Array, distances: Array, counts: Array, enough: float, size: int
) -> Array:
    """Return for each group the greatest distance that ``enough`` rows reach, or 0."""
    order = np.lexsort((-distances, groups))
    groups, before = groups[order], np.r_[0, counts[order].cumsum()]
    populated = before[1:] - before[groups.searchsorted(groups)] >= enough - 1e-6
    reached = np.zeros(size)
    np.maximum.at(reached, groups[populated], distances[order][populated])
    return reached


def _widened(low: Array, high: Array, margin: Array) -> Array:
    """Without a margin, or a value in the sample, nothing can be judged."""
    known = margin + high - low > 0
    return np.where(known, [low - margin, high + margin], [[-1e100], [1e100]])
