"""How the data connects the units of a map, and its separate pieces."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sksom._base.types import Array

# A row links its nearest unit to its second nearest and, more weakly, to the next ones,
# which keeps a cluster whole where units have only a row or two.
LINK_WEIGHTS = (1.0, 0.5, 0.25)
# Units side by side on the grid are linked by so little that votes cross only into a piece
# that has none.
_GRID_LINK = 1e-6
# A link is too long beyond this many radii of either end. A unit with fewer rows than
# a group is a stray, and always keeps its first link.
_REACH = 8
_LEAST_GROUP_ROWS = 3
# A piece is separate if its links to any other weigh less than this share of its rows.
_SEPARATE_LINKS = 0.04


class UnitGraph(NamedTuple):
    """A graph whose nodes are the units that have rows."""

    units: Array  # the unit of each node
    nodes: Array  # the node of each unit; for an empty one, the nearest node
    hits: Array
    links: sparse.csr_array  # by the rows
    sides: Array  # the pairs of units that share a side

    def connected(self) -> sparse.csr_array:
        """Return the links, with the grid's added so that no piece is cut off."""
        first, second = self.nodes[self.sides]
        on_grid = both_ways(first, second, first != second, len(self.units))
        return self.links + _GRID_LINK * on_grid.sign()


def link_nodes(ranked: Array, distances: Array, n_nodes: int) -> sparse.csr_array:
    """Return symmetric links, from each row's nearest nodes and their distances."""
    total, nearest = sparse.csr_array((n_nodes, n_nodes)), ranked[:, 0]
    if n_nodes == 1:
        return total
    hits = np.bincount(nearest, minlength=n_nodes)
    radii = np.bincount(nearest, distances[:, 0], n_nodes) / np.maximum(hits, 1)
    stray = hits < _LEAST_GROUP_ROWS
    radii = np.where(stray, np.inf, np.maximum(radii, np.median(distances[:, 1]) / 2))
    for rank, weight in zip(range(1, ranked.shape[1]), LINK_WEIGHTS, strict=False):
        # Every row has a second nearest unit, however far. Across a wide gap the link
        # stays at home, which lets a small, remote group be a cluster of its own.
        longest = _REACH * np.minimum(radii[nearest], radii[ranked[:, rank]])
        remote = distances[:, rank] > longest
        if rank == 1:
            remote &= ~stray[nearest]
        others = np.where(remote, nearest, ranked[:, rank])
        total += both_ways(nearest, others, np.full(len(nearest), weight), n_nodes)
    return total


def separate_pieces(graph: UnitGraph) -> Array:
    """Return each node's piece, where next to no rows lie between two pieces."""
    pieces, links = np.arange(len(graph.units)), graph.links.tocoo()
    while True:
        sizes, first, second = (
            np.bincount(pieces, graph.hits),
            pieces[links.row],
            pieces[links.col],
        )
        between = both_ways(first, second, links.data * (first < second), len(sizes))
        # Each piece joins only the one it is closest to, so that none can bridge two.
        joining = between.max(axis=1).toarray().ravel() >= _SEPARATE_LINKS * sizes
        if not joining.any():
            return pieces
        partners = np.ravel(between.argmax(axis=1))[joining]
        joins = both_ways(
            np.flatnonzero(joining), partners, np.ones(len(partners)), len(sizes)
        )
        pieces = connected_components(joins)[1][pieces]


def numbered_by_size(groups: Array, hits: Array) -> Array:
    """Number the groups from the largest down. Noise stays -1."""
    numbers, member = np.full(len(groups), -1), groups >= 0
    _, position = np.unique(groups[member], return_inverse=True)
    sizes = np.bincount(position, hits[member])
    numbers[member] = np.argsort(-sizes, kind="stable").argsort()[position]
    return numbers


def both_ways(first: Array, second: Array, weights: Array, size: int) -> sparse.csr_array:
    one_way = sparse.csr_array((weights, (first, second)), (size, size), dtype=np.float64)
    return one_way + one_way.T
