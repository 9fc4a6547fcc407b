"""Move units apart that have ended on one row, as medians do where many rows are equal."""

import numpy as np
from scipy.spatial.distance import cdist

from sksom._backends import BMUs
from sksom._base.types import Array
from sksom._model.grid import Grid
from sksom._model.metric import Metric

# A unit lies on a row if it is within these shares of the mean distance to a BMU, and of
# the ball around the row that holds one unit's rows. The second lets a tight mode stay.
_OF_USUAL = 0.05
_OF_BALL = 0.2


def separated(
    prototypes: Array, grid: Grid, metric: Metric, rows: Array, bmus: BMUs
) -> Array:
    """Leave one unit on each row, and relocate the others, as k-means does empty ones.

    Each goes to the free row that is nearest to its neighbours' mean, which keeps the map
    in order. ``rows`` are distinct, and ``bmus`` has their two nearest units.
    """
    lengths = metric.as_length(bmus.distances)
    crowded = lengths[:, -1] < _OF_USUAL * lengths[:, 0].mean()
    if len(prototypes) < 2 or not crowded.any():
        return prototypes
    usable = ~np.isnan(rows).any(axis=1) & (rows.any(axis=1) | (not metric.spherical))
    if (
        not 1 < (share := usable.sum() // len(prototypes) + 1) < usable.sum()
    ):  # none to spare
        return prototypes
    rows, crowded, nearest = rows[usable], crowded[usable], bmus.units[usable, 0]
    gaps = np.linalg.norm(rows - prototypes[nearest], axis=1)
    reach, moved, neighbors = (
        _OF_USUAL * gaps.mean(),
        prototypes.copy(),
        grid.neighbor_table(),
    )
    for row in rows[crowded, None]:
        ball, to_units = (
            np.partition(cdist(row, rows)[0], share)[share],
            cdist(row, moved)[0],
        )
        on_row = np.flatnonzero(to_units < min(_OF_BALL * ball, reach))
        if len(on_row) < 2:
            continue
        # The one that stays should touch the next nearest, or the row would count for TE.
        apart = grid.distance(on_row[:, None], to_units.argsort()[: len(on_row) + 1])
        for unit in np.delete(on_row, apart.max(axis=1).argmin()):
            if len(free := rows[gaps > reach]):
                target = prototypes[neighbors[unit]].mean(axis=0, keepdims=True)
                moved[unit] = free[cdist(target, free).argmin()]
                gaps = np.minimum(gaps, cdist(moved[[unit]], rows)[0])
    return prototypes if np.array_equal(moved, prototypes) else moved
