"""Which splits of the units' tree are real, and the tree with those on top."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from sksom._core.agglomeration import LinkGraph, agglomerate
from sksom._core.types import Array

# So many of the last joins are examined.
_EXAMINED = 150
# A valley is measured with so many links more on either side, as few links may be chance.
_PRIOR_LINKS = (3.0, 15.0)  # near ones and wide ones
# Links across a split may be this much longer than within, as a logarithm, at no gain.
_USUAL_EXCESS, _MOST_EXCESS = 0.4, 3.0
# The rest counts this much, and half of that in a group of so many rows.
_PER_EXCESS, _HALF_ROWS = 0.8, 10
# Beyond this a gap is plain, and counts in full again, however small the group.
_PLAIN_EXCESS = 1.2
# Chance makes deeper valleys in few dimensions, and among the many small groups.
_PER_FLATNESS, _PER_LOG_SIZE = 2.0, 0.2
# Distinctness is counted from what the best split of noise exceeds one time in seven.
_NOISE = -0.36
# As in a false discovery rate, the more splits are real, the less each must show: this much
# for one, less by so much for each step in the logarithm of their number, and at least so.
_FIRST_SPLIT, _PER_LOG_SPLITS, _LEAST_SPLIT = 0.5, 0.27, -0.3
# Beside a far clearer split they must show more, by this share of its lead.
_SHARE_OF_BEST = 0.15
# Among the other splits, those with longer links come first, by this power of the length.
_SPARSE_FIRST = 2.0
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
    splits = _measure(graph, pairs)
    evidence = _distinctness(graph, splits)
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
        remoteness[measured] += _SPARSE_FIRST * (lengths - lengths.min())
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


class _Splits(NamedTuple):
    """Measures of each join's two sides. Those that were not examined have no rows."""

    rows: Array  # of the smaller side
    flux: Array  # the near and the wide links through the thinner side
    across: Array  # and those between both sides
    excess: Array  # how much longer these are than the links within, as a logarithm
    log_lengths: Array  # of the links between


def _distinctness(graph: LinkGraph, splits: _Splits) -> Array:
    """Tell for each join how clearly its two sides are apart, beyond what chance gives."""
    rows, flux, across, excess, _ = splits
    excess = (excess - _USUAL_EXCESS).clip(0, _MOST_EXCESS)
    # Every row has a second nearest unit, however far. Such links count for little.
    prior = graph.copies * np.array(_PRIOR_LINKS)
    across = across * np.exp(-3 * excess)[:, None]
    valley = np.log((flux + prior) / (across + prior)).mean(axis=1)
    gap = _PER_EXCESS * excess * rows / (rows + graph.copies * _HALF_ROWS)
    gap += (excess - _PLAIN_EXCESS).clip(0)
    chance = _PER_LOG_SIZE * np.log(graph.hits.sum() / 2 / rows.clip(1))
    chance += _PER_FLATNESS * graph.flatness + _NOISE
    return np.where(rows >= graph.least_rows * graph.copies, valley + gap - chance, -np.inf)


def _measure(graph: LinkGraph, pairs: Array) -> _Splits:
    size, result = len(graph.hits), np.zeros((len(pairs), 7))
    both = np.c_[graph.weights, graph.wide_weights]
    near = graph.weights > 0
    ends = graph.first[near], graph.second[near]
    paths = sparse.csr_array((np.exp(graph.log_lengths[near]), ends), (size, size))
    # Undo the joins from the last one back. Each group then has its links at hand.
    starts, counts = _layout(pairs)
    place, within = starts[:size], {2 * size - 2: np.arange(len(graph.first))}
    for at in range(len(pairs) - 1, max(len(pairs) - _EXAMINED, 0) - 1, -1):
        links, (left, right) = within.pop(size + at), pairs[at]
        from_left, to_left = (
            place[end[links]] < starts[right] for end in (graph.first, graph.second)
        )
        within[left], within[right] = (
            links[from_left & to_left],
            links[~from_left & ~to_left],
        )
        across = links[from_left & ~to_left]
        sides = [
            np.flatnonzero((place >= starts[s]) & (place < starts[s] + counts[s]))
            for s in (left, right)
        ]
        rows = min(graph.hits[side].sum() for side in sides)
        if rows < graph.least_rows:
            continue
        fluxes = [
            _flux(
                graph,
                both,
                side,
                within[own],
                dijkstra(paths, indices=other, min_only=True),
            )
            for side, other, own in zip(sides, sides[::-1], (left, right), strict=True)
        ]
        weight = graph.weights[across].sum()
        length = graph.weights[across] @ graph.log_lengths[across] / weight
        spacing = max(
            _spacing(graph, side, within[own])
            for side, own in zip(sides, (left, right), strict=True)
        )
        excess = length - spacing if spacing > -np.inf else 0
        result[at] = rows, *np.minimum(*fluxes), *both[across].sum(axis=0), excess, length
    return _Splits(result[:, 0], result[:, 1:3], result[:, 3:5], *result[:, 5:].T)


def _layout(pairs: Array) -> tuple[Array, Array]:
    """Return where each group starts and how long it is, with the leaves in a row."""
    size = len(pairs) + 1
    starts, counts = [0] * (2 * size - 1), [1] * size
    for a, b in pairs.tolist():
        counts.append(counts[a] + counts[b])
    for at, (a, b) in reversed(list(enumerate(pairs.tolist(), size))):
        starts[a], starts[b] = starts[at], starts[at] + counts[a]
    return np.array(starts), np.array(counts)


def _flux(
    graph: LinkGraph, weights: Array, side: Array, links: Array, depths: Array
) -> Array:
    """Return how many links cross a side where it is thick, parallel to its border."""
    if len(side) == 1:
        return graph.own_weights[side] * [1, 3]
    order, ranks = side[depths[side].argsort()], np.zeros(len(depths), np.intp)
    ranks[order] = np.arange(len(side))
    first, second = ranks[graph.first[links]], ranks[graph.second[links]]
    rows, found = graph.hits[order][:-1] + graph.hits[order][1:], []
    for own in weights[links].T * np.sign(second - first):
        crossing = np.bincount(first, own).cumsum()[:-1]
        shares = rows[rising := crossing.argsort()].cumsum()
        found.append(crossing[rising[shares.searchsorted(0.75 * shares[-1])]])
    return np.array(found)


def _spacing(graph: LinkGraph, side: Array, links: Array) -> float:
    """Return the mean log-length of the links within a side, if it has any."""
    weights = np.r_[graph.weights[links] / 2, graph.own_weights[side]]
    lengths = np.r_[graph.log_lengths[links], graph.own_log_lengths[side]]
    return float(weights @ lengths / weights.sum()) if weights.any() else -np.inf
