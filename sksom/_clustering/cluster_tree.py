"""Which splits of the units' tree are real, and the tree with those on top."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sksom._base.types import Array
from sksom._clustering.agglomeration import LinkGraph, agglomerate
from sksom._clustering.splits import distinctness, measure_splits

# As in a false discovery rate, the more splits are real, the less each must show: this much
# for one, less by so much for each step in the logarithm of their number, and at least so.
_FIRST_SPLIT, _PER_LOG_SPLITS, _LEAST_SPLIT = 0.5, 0.27, -0.3
# Beside a far clearer split they must show more, by this share of its lead.
_SHARE_OF_BEST = 0.15
# Among the other splits, those with longer links come first, by this power of the length.
# It follows the graph's flatness: in many dimensions long links mark a wide cluster.
_SPARSE_FIRST = ([0.25, 0.35], [0.0, 2.0])
_MOST_POINTS = 10


class ClusterTree(NamedTuple):
    """Joins are listed in their order, and heights above 1 are those of real splits."""

    pairs: Array
    heights: Array
    scores: Array  # for 1, 2, ... clusters: the summed evidence of their splits


def build_tree(graph: LinkGraph) -> ClusterTree:
    if (size := len(graph.hits)) == 1:
        return ClusterTree(np.zeros((0, 2), np.intp), np.zeros(0), np.zeros(1))
    pairs, closeness = agglomerate(graph)
    splits = measure_splits(graph, pairs)
    evidence = distinctness(graph, splits)
    evidence -= _threshold(evidence)
    if (
        size <= _MOST_POINTS
        and not graph.own_weights.any()
        and np.median(graph.hits) > max(graph.least_rows, 1)
    ):
        # A few points, most of them many times over. The rare ones are strays.
        evidence = np.where(evidence > -np.inf, evidence.clip(0.1), evidence)

    # The other splits lie below 1. A real one lifts those above it.
    remoteness, measured = -closeness, splits.rows > 0
    if measured.any():
        lengths = splits.log_lengths[measured]
        power = np.interp(graph.flatness, *_SPARSE_FIRST)
        remoteness[measured] += power * (lengths - lengths.min())
    # They set their own scale, or one wide gap would flatten them all.
    lifted = evidence > 0
    for at, children in enumerate(pairs - size):
        lifted[at] |= lifted[children[children >= 0]].any()
    highest = remoteness[~lifted].max(initial=remoteness.min())
    heights = 0.95 * np.exp((remoteness - highest).clip(max=0) / 3)
    heights[evidence > 0] = 1 + evidence[evidence > 0]
    for at, children in enumerate(pairs - size):
        below = heights[children[children >= 0]].max(initial=0)
        heights[at] = max(heights[at], below)
    order = heights.argsort(kind="stable")
    heights = heights[order] + 1e-9 * np.arange(1, size)  # no ties, so every cut exists
    numbers = np.r_[np.arange(size), size + order.argsort()]
    gains = np.where(heights > 1, heights - 1, evidence[order].clip(-1, -1e-9))
    return ClusterTree(numbers[pairs[order]], heights, np.r_[0, gains[::-1].cumsum()])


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


def _threshold(evidence: Array) -> float:
    ranked = np.sort(evidence)[::-1]
    demanded = _FIRST_SPLIT - _PER_LOG_SPLITS * np.log(np.arange(1, len(ranked) + 1))
    demanded = demanded.clip(_LEAST_SPLIT) + _SHARE_OF_BEST * max(
        ranked[0] - _FIRST_SPLIT, 0
    )
    return float(demanded[ranked > demanded].min(initial=demanded[0]))
