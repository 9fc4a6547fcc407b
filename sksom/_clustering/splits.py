"""How clearly the two sides of each join in the units' tree are apart."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from sksom._base.types import Array
from sksom._clustering.agglomeration import LinkGraph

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


class Splits(NamedTuple):
    """Measures of each join's two sides. Those that were not examined have no rows."""

    rows: Array  # of the smaller side
    flux: Array  # the near and the wide links through the thinner side
    across: Array  # and those between both sides
    excess: Array  # how much longer these are than the links within, as a logarithm
    log_lengths: Array  # of the links between


def distinctness(graph: LinkGraph, splits: Splits) -> Array:
    """Tell for each join how clearly its two sides are apart, beyond what chance gives."""
    rows, flux, across, excess, _ = splits
    excess = (excess - _USUAL_EXCESS).clip(0, _MOST_EXCESS)
    prior = np.array(_PRIOR_LINKS)
    # Every row has a second nearest unit, however far. Such links count for little.
    across = across * np.exp(-3 * excess)[:, None]
    valley = np.log((flux + prior) / (across + prior)).mean(axis=1)
    gap = _PER_EXCESS * excess * rows / (rows + _HALF_ROWS)
    gap += (excess - _PLAIN_EXCESS).clip(0)
    chance = _PER_LOG_SIZE * np.log(graph.hits.sum() / 2 / rows.clip(1))
    chance += _PER_FLATNESS * graph.flatness + _NOISE
    return np.where(rows >= graph.least_rows, valley + gap - chance, -np.inf)


def measure_splits(graph: LinkGraph, pairs: Array) -> Splits:
    size, result = len(graph.hits), np.zeros((len(pairs), 7))
    both = np.c_[graph.weights, graph.wide_weights]
    near = graph.weights > 0
    # SciPy 1.13's shortest paths take no wider indices.
    ends = graph.first[near].astype(np.int32), graph.second[near].astype(np.int32)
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
    return Splits(result[:, 0], result[:, 1:3], result[:, 3:5], *result[:, 5:].T)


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
