"""Hold rows out: in runs, with their near copies, and never a whole column."""

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.spatial.distance import cdist

from sksom._base.devices import on_host
from sksom._base.indexing import group_by_unit, members_by_unit
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._restmap.observations import N_FOLDS

_RUNS = 30  # of rows in order of time
# Near copies: up to 32 nearest rows, if for most rows the next is 1.5 times as far.
_MOST_COPIES = 32
_GAP = 1.5
_LEAST_GROUPS = 20  # fewer are clusters, which fresh rows will fall into too


def near_copies(points: Array, units: Array, asked: Array) -> tuple[Array, csr_array]:
    """Return the points that can be held out, and mark each with its near copies.

    Those are among the ``asked``. The search stays within each point's nearest ``units``.
    """
    n_units, most = units.max() + 1, min(_MOST_COPIES, len(points) // _LEAST_GROUPS)
    order, starts = group_by_unit(units.ravel(), n_units)
    nearest = np.zeros((len(asked), most + 1), np.intp)
    distances = np.full(nearest.shape, np.nan)
    for unit, own in members_by_unit(units[asked, 0], n_units):
        near = order[starts[unit] : starts[unit + 1]] // units.shape[1]
        found = cdist(points[asked[own]], points[near])
        found[asked[own, None] == near] = -1  # before any equal point
        ranked = found.argsort(axis=1, kind="stable")[:, : most + 1]
        nearest[own, : len(near)] = near[ranked]
        distances[own, : len(near)] = np.take_along_axis(found, ranked, 1).clip(0)
    gaps = distances[:, 1:] > _GAP * distances[:, :-1]
    reach = np.max(distances[:, :-1], axis=1, initial=0, where=gaps)
    # One radius for all, since chance hides some gaps and makes others. A point whose gap
    # lies farther out may still have copies left.
    radius = _GAP * np.median(reach)
    clear = reach <= radius
    at, rank = np.nonzero(distances[clear] <= radius)
    marks = np.ones(len(at)), (at, nearest[clear][at, rank])
    return asked[clear], csr_array(marks, (clear.sum(), len(points)))


def runs_in_turn(n_rows: int) -> Array:
    """Return folds of whole runs, for rows that say much about the next."""
    return np.arange(n_rows) * min(_RUNS, n_rows) // n_rows % N_FOLDS


def with_every_column(table: Table, chosen: Array) -> Array:
    """Return a choice of rows, widened until each column has a value among them."""
    if not table.has_missing:
        return chosen
    values, widened = on_host(table.values), chosen.copy()
    missing = csc_array(values != values)
    for column in np.flatnonzero(chosen.astype(np.intp) @ missing == chosen.sum()):
        widened[missing[:, [column]].toarray().argmin()] = True
    return widened
