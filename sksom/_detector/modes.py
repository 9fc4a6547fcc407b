"""Separate modes of normal rows, such as idling and running, and their scores' levels."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.unit_graph import UnitGraph, nearest_nodes
from sksom._restmap.fitted_map import FittedMap

_SEPARATE_SHARE = 0.008  # of a piece's rows; fewer link it to any other
LEAST_MODE_ROWS = 30  # to tell a mode's level from


def find_modes(fitted: FittedMap, table: Table, labels: Array) -> Array | None:
    """Return each unit's mode, from the largest down. No rows lie between two modes."""
    graph = UnitGraph.of(fitted, table, np.arange(len(labels)), labels)
    pieces = _separate_pieces(graph)
    sizes = np.bincount(pieces, graph.hits)
    populated = np.argsort(-sizes, kind="stable")[: np.sum(sizes >= LEAST_MODE_ROWS)]
    if len(populated) < 2:
        return None
    modes = np.full(len(sizes), -1)
    modes[populated] = np.arange(len(populated))
    inside = modes[pieces] >= 0
    return modes[pieces][inside][nearest_nodes(fitted, graph.points.units[inside])]


def _separate_pieces(graph: UnitGraph) -> Array:
    pieces, links = np.arange(len(graph.hits)), graph.links
    while True:
        sizes = np.bincount(pieces, graph.hits)
        ends, shape = (pieces[links.first], pieces[links.second]), (len(sizes),) * 2
        between = csr_array((links.rows * np.not_equal(*ends), ends), shape)
        # Each piece joins only the one it is closest to, so that none can bridge two.
        joining = between.max(axis=1).toarray().ravel() >= _SEPARATE_SHARE * sizes
        if not joining.any():
            return pieces
        ends = np.flatnonzero(joining), np.ravel(between.argmax(axis=1))[joining]
        joins = csr_array((np.ones(joining.sum()), ends), shape)
        pieces = connected_components(joins, directed=False)[1][pieces]


def mode_levels(scores: Array, modes: Array, n_modes: int) -> Array:
    """Return how much higher each mode's rows score than the largest mode's."""
    by_mode = [scores[modes == mode] for mode in range(n_modes)]
    levels = np.array([np.median(s if len(s) else scores) for s in by_mode])
    return levels - levels[0]
