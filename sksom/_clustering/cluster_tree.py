"""The tree of the units with its real splits on top, and clusters cut from it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sksom._base.types import Array
from sksom._clustering.agglomeration import agglomerate
from sksom._clustering.gaussians import gaussian_groups
from sksom._clustering.unit_graph import UnitGraph
from sksom._clustering.valleys import evidence_of_valleys


class ClusterTree(NamedTuple):
    """Joins are listed in their order, and heights above 1 are those of real splits."""

    pairs: Array
    heights: Array
    scores: Array  # for 1, 2, ... clusters: the summed evidence of their splits


def build_tree(graph: UnitGraph, n_clusters: int | None) -> ClusterTree:
    """Gaussians may redraw the cut into ``n_clusters``."""
    if (size := len(graph.hits)) == 1:
        return ClusterTree(np.zeros((0, 2), np.intp), np.zeros(0), np.zeros(1))
    tree = _valley_tree(graph, np.zeros(size, np.intp))
    count = min(n_clusters or 1, size)
    if (groups := gaussian_groups(graph, cut_tree(tree.pairs, count))) is None:
        return tree
    return _valley_tree(graph.bridged(groups), groups)


def _valley_tree(graph: UnitGraph, groups: Array) -> ClusterTree:
    """The joins of different ``groups`` stay on top."""
    size, graph = len(groups), graph.sharpened()
    pairs, remoteness = agglomerate(graph, groups)
    evidence = evidence_of_valleys(graph, pairs)
    lifted = _at_least_below(evidence, pairs) > 0
    # The other splits set their own scale, or one wide gap would flatten them all.
    highest = remoteness[~lifted].max(initial=remoteness.min())
    heights = 0.95 * np.exp((remoteness - highest).clip(max=0) / 3)
    heights = np.where(evidence > 0, 1 + np.log1p(evidence.clip(0)), heights)
    within = size - 1 - groups.max()
    heights[within:] = heights[within:].clip(heights[:within].max(initial=0))
    heights = _at_least_below(heights, pairs)
    order = heights.argsort(kind="stable")
    heights = heights[order] + 1e-9 * np.arange(1, size)  # no ties, so every cut exists
    numbers = np.r_[np.arange(size), size + order.argsort()]
    gains = np.where(heights > 1, heights - 1, -np.log1p(-evidence[order].clip(max=-1e-9)))
    return ClusterTree(numbers[pairs[order]], heights, np.r_[0, gains[::-1].cumsum()])


def _at_least_below(values: Array, pairs: Array) -> Array:
    """Raise each join's value to those of the joins below it."""
    raised = [-np.inf] * (len(pairs) + 1)
    for value, (a, b) in zip(values.tolist(), pairs.tolist(), strict=True):
        raised.append(max(value, raised[a], raised[b]))
    return np.array(raised[len(pairs) + 1 :])


def cut_tree(pairs: Array, n_groups: int) -> Array:
    """Return each leaf's group, once all but the last joins are made."""
    size, kept = len(pairs) + 1, pairs[: len(pairs) + 1 - n_groups].astype(np.intp)
    parents = (size + np.arange(len(kept))).repeat(2)
    joins = sparse.csr_array((np.ones(kept.size), (kept.ravel(), parents)), (2 * size,) * 2)
    return connected_components(joins, directed=False)[1][:size]


def as_linkage(tree: ClusterTree, units: Array, nodes: Array) -> Array:
    """Return SciPy's linkage of all units. Those without rows join their nodes at 0."""
    n_units, numbers, joins = len(nodes), units.tolist(), []
    for unit in np.setdiff1d(np.arange(n_units), units).tolist():
        joins.append((numbers[nodes[unit]], unit, 0.0))
        numbers[nodes[unit]] = n_units + len(joins) - 1
    for (a, b), height in zip(tree.pairs.tolist(), tree.heights.tolist(), strict=True):
        joins.append((numbers[a], numbers[b], height))
        numbers.append(n_units + len(joins) - 1)
    counts = [1] * n_units
    for a, b, _ in joins:
        counts.append(counts[a] + counts[b])
    return np.c_[np.reshape(joins, (-1, 3)), counts[n_units:]]


def numbered_by_size(groups: Array, hits: Array) -> Array:
    """Number the groups from the largest down. Noise stays -1."""
    numbers, member = np.full(len(groups), -1), groups >= 0
    _, position = np.unique(groups[member], return_inverse=True)
    sizes = np.bincount(position, hits[member])
    numbers[member] = np.argsort(-sizes, kind="stable").argsort()[position]
    return numbers
