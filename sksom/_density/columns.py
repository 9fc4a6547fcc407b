"""Each column's own scale, also for constant, discrete and mostly zero columns."""

from typing import NamedTuple

import numpy as np

from sksom._base.types import Array
from sksom._density.unit_stats import UnitStats

_DISCRETE_VARIANCE = 0.02  # the least variance, in squared steps between a column's values
# A constant column's deviation is min(1e-4 * the finest other one, 0.01 * a flag's step).
_CONSTANT_SHARE = 1e-4
_MOST_CONSTANT_DEVIATION = 0.01
# Among several columns that seldom move, as words and pixels do, a constant one may too.
_RARE_SHARE = 0.01
_SEVERAL_COLUMNS = 3


class ColumnScales(NamedTuple):
    scales: Array
    floors: Array  # the least variance of each column, in units of its scale


def moving_shares(rows: Array, bounds: Array) -> Array:
    """Return for each column the share of the rows that do not rest at one of its ends."""
    return np.min([np.mean(rows != end, axis=0) for end in bounds], axis=0)


def column_scales(
    stats: UnitStats, within: Array, moving: Array, bounds: Array
) -> ColumnScales:
    """Return scales from ``within``, the variances of the rows around their units."""
    constant, ranges = np.isinf(stats.steps), np.ptp(bounds.astype(np.float64), axis=0)
    floors = _DISCRETE_VARIANCE * np.where(constant, 0, stats.steps) ** 2
    # A count or a pixel is measured by how far it goes when it moves.
    variances = within / moving.clip(_RARE_SHARE) + floors
    rare = ~constant & (moving < _RARE_SHARE)
    if rare.sum() >= _SEVERAL_COLUMNS:
        variances[rare] = variances[rare].clip(ranges[rare] ** 2)
        # A scaler blows rare columns up, and leaves the constant ones as they are.
        variances[constant] = min(np.median(variances[rare]), within.max())
        floors[constant] = _DISCRETE_VARIANCE * variances[constant]
    else:
        finest = np.sqrt(variances[~constant].min(initial=np.inf))
        deviation = min(_CONSTANT_SHARE * finest, _MOST_CONSTANT_DEVIATION)
        variances[constant] = floors[constant] = deviation**2

    # Differences within the rounding of a column, or of far larger ones, mean nothing.
    precision, mean = np.finfo(stats.means.dtype), np.average(stats.means, 0, stats.weights)
    rounding = (precision.eps * mean) ** 2 + 1e-28 * variances.max()
    rounding += float(precision.tiny) ** 1.5 + 1e-200
    variances += rounding
    return ColumnScales(np.sqrt(variances), (floors + rounding) / variances)
