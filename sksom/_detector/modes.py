"""Separate modes of normal rows, such as idling and running, and their scores' levels."""

import numpy as np

from sksom._base.sampling import spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.grouping import separate_pieces
from sksom._clustering.unit_graph import unit_graph
from sksom._restmap.fitted_map import FittedMap

_LINKING_ROWS = 2**16
LEAST_MODE_ROWS = 30  # to tell a mode's level from


def find_modes(fitted: FittedMap, table: Table, labels: Array) -> Array | None:
    """Return each unit's mode, from the largest down. No rows lie between two modes."""
    some = spread_evenly(len(labels), _LINKING_ROWS)
    graph = unit_graph(fitted, table.thinned(_LINKING_ROWS), labels[some])
    pieces = separate_pieces(graph)
    sizes = np.bincount(pieces, graph.hits)
    populated = np.argsort(-sizes, kind="stable")[: np.sum(sizes >= LEAST_MODE_ROWS)]
    if len(populated) < 2:
        return None
    modes = np.full(len(sizes), -1)
    modes[populated] = np.arange(len(populated))
    inside = modes[pieces] >= 0
    prototypes = Table(fitted.prototypes, fitted.prototypes.dtype)
    nearest = fitted.find_bmus(prototypes, among=graph.units[inside]).units[:, 0]
    return modes[pieces][inside][nearest]


def mode_levels(scores: Array, modes: Array, n_modes: int) -> Array:
    """Return how much higher each mode's rows score than the largest mode's."""
    by_mode = [scores[modes == mode] for mode in range(n_modes)]
    levels = np.array([np.median(s if len(s) else scores) for s in by_mode])
    return levels - levels[0]
