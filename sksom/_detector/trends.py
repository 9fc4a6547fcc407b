"""What in a series goes on moving: clocks, counters and slow directions."""

import numpy as np
from scipy.sparse import issparse

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._detector.wander import Wander, find_wander
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.observations import MODE_ROWS

_WANDER_VALUES = 2**21
_LEAST_WANDER_ROWS = 400


def find_clocks(table: Table) -> Array | None:
    """Return the medians of the columns that moved often and only one way, or else NaN.

    All later rows lie beyond such a clock or counter, so it tells nothing about them.
    """
    if issparse(table.values):
        return None
    values = table.dense()
    rises, falls = (
        np.sum(a, axis=0) for a in (values[1:] > values[:-1], values[1:] < values[:-1])
    )
    running = (rises * falls == 0) & (rises + falls >= MODE_ROWS)
    if running.all() or not running.any():
        return None
    clocks = np.full(len(running), np.nan)
    clocks[running] = np.nanmedian(values[:, running], axis=0)
    return clocks


def slow_directions(fitted: FittedMap, table: Table) -> Wander | None:
    if issparse(table.values) or fitted.metric.spherical:
        return None
    some = table.thinned(max(_WANDER_VALUES // fitted.n_features, _LEAST_WANDER_ROWS))
    return find_wander(fitted.imputed(some).dense().astype(np.float64))
