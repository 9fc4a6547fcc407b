"""Each column's own scale, also for constant, discrete and mostly zero columns."""

from typing import NamedTuple

import numpy as np

from sksom._base.types import Array
from sksom._density.unit_stats import UnitStats

# No variance is less than this, in squared steps between a column's values.
_DISCRETE_VARIANCE = 0.02
# A constant column's deviation: a share of the finest other one, and well below a flag's 1.
_CONSTANT_SHARE, _MOST_CONSTANT_DEVIATION = 1e-4, 0.01
# A column that has moved in fewer rows has shown little of its scale. Where there are
# several, as among words or pixels, it is no surprise when a constant one moves too.
_RARE_ROWS, _SEVERAL_COLUMNS = 10, 3


class ColumnScales(NamedTuple):
    scales: Array
    floors: Array  # the least variance of each column, in units of its scale


def column_scales(stats: UnitStats, within: Array, bounds: Array) -> ColumnScales:
    """Return scales from ``within``, the variances of the rows around their units."""
    shares, bounds = stats.weights / stats.weights.sum(), bounds.astype(np.float64)
    mean, n_rows = shares @ stats.means, stats.counts.sum()
    total = shares @ (stats.variances + (stats.means - mean) ** 2)
    constant = np.isinf(stats.steps)
    floors = _DISCRETE_VARIANCE * np.where(constant, 0, stats.steps) ** 2

    # A column that mostly rests at one end of its range, such as a count or a pixel, is
    # measured by how far it goes when it moves. This is about the share of rows that do.
    from_end = np.abs(bounds - mean).min(axis=0) ** 2
    moving = np.divide(from_end, from_end + total, out=np.ones_like(total), where=total > 0)
    moving = moving.clip(min(0.5 / n_rows, 1))
    # No other column in the same range has as much variance as one of two values.
    binary = total > 0.95 * (mean - bounds[0]) * (bounds[1] - mean)
    variances = within / np.where(binary, 1, moving) + floors

    rare = ~constant & (moving * n_rows < _RARE_ROWS) & (moving < 0.1)
    if rare.sum() >= _SEVERAL_COLUMNS:
        usual = np.quantile(variances[rare], 0.75)
        variances[rare | constant] = variances[rare | constant].clip(usual)
        floors[constant] = _DISCRETE_VARIANCE * usual
    else:
        finest = np.sqrt(variances[~constant].min(initial=np.inf))
        deviation = min(_CONSTANT_SHARE * finest, _MOST_CONSTANT_DEVIATION)
        variances[constant] = floors[constant] = deviation**2

    # Differences within the rounding of a column, or of far larger ones, mean nothing.
    precision = np.finfo(stats.means.dtype)
    rounding = (precision.eps * mean) ** 2 + 1e-28 * variances.max()
    rounding += float(precision.tiny) ** 1.5 + 1e-200
    variances += rounding
    return ColumnScales(np.sqrt(variances), (floors + rounding) / variances)
