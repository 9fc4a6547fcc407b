"""Move units apart that have ended on one point.

Medians do where many rows are equal, and so does a unit that only one neighbour pulls on.
"""

from collections.abc import Callable

import numpy as np

from sksom._base.copies import along_a_line
from sksom._base.types import Array
from sksom._model.grid import Grid
from sksom._model.metric import Metric, paired_squared_distances

# Units coincide within these shares of the usual gap, between a row's two BMUs or between
# neighbours, and of the ball that holds one unit's rows. The second lets a tight mode stay.
_OF_USUAL_GAP = 0.02
_OF_BALL = 0.2


def separated(
    prototypes: Array, grid: Grid, metric: Metric, rows: Array, units: Array
) -> Array:
    """Leave one unit on each point, and relocate the others, as k-means does empty ones.

    Each starts from the free row that is nearest to its neighbours' mean, to keep what
    order it can. ``rows`` are distinct, and ``units`` has their two BMUs.
    """
    usable = ~np.isnan(rows).any(axis=1) & (rows.any(axis=1) | (not metric.spherical))
    share = usable.sum() // len(prototypes) + 1
    if not 1 < share < usable.sum():  # no rows to spare, or a single unit
        return prototypes
    # Units that no row is near are found as neighbours along a line.
    line = along_a_line(prototypes).argsort()
    pairs = np.unique(units @ [len(prototypes), 1])
    first, second = np.hstack([np.divmod(pairs, len(prototypes)), [line[:-1], line[1:]]])
    gaps = paired_squared_distances(prototypes, first, second) ** 0.5
    between_neighbors = (
        np.median(paired_squared_distances(prototypes, *grid.sides())) ** 0.5
    )
    reach = _OF_USUAL_GAP * max(gaps[: len(pairs)].mean(), between_neighbors)
    if not len(crowded := np.unique(first[gaps <= reach])):
        return prototypes

    rows, moved, neighbors = rows[usable], prototypes.copy(), grid.neighbor_table()
    to_nearest = np.linalg.norm(rows - prototypes[units[usable, 0]], axis=1)
    to_rows = _distances_to(rows)
    for point in prototypes[crowded]:
        to_units = np.linalg.norm(moved - point, axis=1)
        if np.sum(to_units <= reach) < 2:
            continue
        near = min(_OF_BALL * np.partition(to_rows(point), share)[share], reach)
        if len(met := np.flatnonzero(to_units <= near)) < 2:
            continue
        # The one that stays should touch the next nearest, or its rows would count for TE.
        apart = grid.distance(met[:, None], to_units.argsort()[: len(met) + 1])
        for unit in np.delete(met, apart.max(axis=1).argmin()):
            if len(free := np.flatnonzero(to_nearest > near)):
                start = free[
                    to_rows(prototypes[neighbors[unit]].mean(axis=0))[free].argmin()
                ]
                won = np.union1d(start, np.flatnonzero(to_rows(rows[start]) < to_nearest))
                moved[unit] = metric.prepare_prototypes(rows[won].mean(axis=0)[None])
                to_nearest[won] = np.linalg.norm(rows[won] - moved[unit], axis=1)
    return prototypes if np.array_equal(moved, prototypes) else moved


def _distances_to(rows: Array) -> Callable[[Array], Array]:
    """Return a function that measures from a point to all rows, by one product."""
    origin = rows[0].astype(np.float64)
    centered = rows - origin
    norms = np.einsum("ij,ij->i", centered, centered)

    def measure(point: Array) -> Array:
        point = point - origin
        return np.sqrt((norms - 2 * (centered @ point) + point @ point).clip(0))

    return measure
