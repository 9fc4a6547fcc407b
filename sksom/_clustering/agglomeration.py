"""Join the units of a graph into one tree, by how many rows lie between them."""

import heapq
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from sksom._base.types import Array
from sksom._clustering.grouping import both_ways
from sksom._model.metric import paired_squared_distances

# A row links its unit to the units with the nearest means, with these weights.
_NEAR_WEIGHTS = (1.0, 1.0, 0.4, 0.1, 0, 0, 0, 0, 0)
# Links that reach farther bridge the narrow gaps that chance leaves between rows.
_WIDE_WEIGHTS = (1.0, 1.0, 1.0, 1.0, 0.8, 0.6, 0.5, 0.4, 0.3)
N_RANKS = len(_WIDE_WEIGHTS)
# Pieces that no row connects get a link of this weight, between their nearest units.
_BRIDGE_WEIGHT = 1e-3
# Closeness is links / rows^1.1 / length^3. The first power keeps the tree from chaining.
_SIZE_POWER = 1.1
_LENGTH_POWERS = ([0.25, 0.35], [1.0, 3.0])  # by the graph's flatness
# Strays join their neighbours as if they were at most this much farther, as a logarithm.
_MOST_STRAY_EXCESS = 0.5
_LEAST_ROWS = 5.0
# With more features, a higher flatness comes from thin shapes or gaps, and not from chance.
_FLATTEST = 0.6
# A heap is so narrow beside the way to the next unit, which is so many times the usual.
_HEAP_RADIUS, _HEAP_REACH = 0.01, 2.0
# A link counts by this power of how far its two ends have the same surroundings.
_OVERLAP_POWER, _LINKS_AT_ONCE = 1.5, 4096


class LinkGraph(NamedTuple):
    """The nodes are the units that have rows. Each link is listed in both directions."""

    hits: Array
    first: Array
    second: Array
    weights: Array  # 0 for the links that are only wide
    wide_weights: Array
    log_lengths: Array
    # A node's own rows count as links too, twice as long as its radius.
    own_weights: Array
    own_log_lengths: Array
    # The logarithm of a row's distance to its fourth nearest unit over that to its second.
    # It is about 0.45 in a plane, and falls with the number of dimensions.
    flatness: float

    @property
    def least_rows(self) -> float:
        """Fewer rows are strays, and no cluster."""
        return min(_LEAST_ROWS, self.hits.sum() / 10)


def link_graph(
    means: Array, hits: Array, nodes: Array, ranked: Array, lengths: Array
) -> LinkGraph:
    """Link the nodes by some rows of each: their own nodes, and their nearest in order."""
    size, sampled = len(hits), np.bincount(nodes, minlength=len(hits))
    rows, places = (hits / sampled)[nodes], (nodes.repeat(ranked.shape[1]), ranked.ravel())
    radii = np.bincount(nodes, lengths[:, 0] ** 2, size) / np.maximum(sampled - 1, 1)
    # Many equal rows, far from all others, have no units near them to link to. Their long
    # links would outweigh all that is there, so they count as one row's.
    reach = np.bincount(nodes, lengths[:, :2].max(axis=1) ** 2, size) / sampled
    if (spread := radii > _HEAP_RADIUS**2 * reach).any():
        usual = np.median(reach[spread])
        heaps = ~spread & (hits >= _LEAST_ROWS) & (reach > _HEAP_REACH**2 * usual)
        rows = np.where(heaps[nodes], 1 / sampled[nodes], rows)
        radii[heaps] = np.median(radii[spread])

    def linked(rank_weights: tuple[float, ...]) -> sparse.csr_array:
        weights = np.outer(rows, rank_weights[: ranked.shape[1]]) * (
            ranked != nodes[:, None]
        )
        return both_ways(*places, weights.ravel(), size)

    near = _bridged(linked(_NEAR_WEIGHTS), means)
    # As the two parts of complex numbers, both kinds of weights share one list of links.
    links = (near + 1j * linked(_WIDE_WEIGHTS)).tocoo()

    squared = paired_squared_distances(means, links.row, links.col)
    least = 1e-12 * squared.max(initial=0) + 1e-300
    ends = lengths[:, np.minimum([1, 3], lengths.shape[1] - 1)] + least**0.5
    flatness = float(np.average(np.log(ends[:, 1] / ends[:, 0]), weights=rows))
    return LinkGraph(
        hits,
        links.row,
        links.col,
        links.data.real.copy(),
        links.data.imag.copy(),
        np.log(squared + least) / 2,
        own_weights=(hits - 1) / 2 * (radii > least),
        own_log_lengths=np.log(4 * radii + least) / 2,
        flatness=min(flatness, _FLATTEST if means.shape[1] > 1 else 1.0),
    )


class _Group(NamedTuple):
    rows: float
    weight: float  # of the links within it
    log_length: float  # their weighted sum


def agglomerate(graph: LinkGraph) -> tuple[Array, Array]:
    """Return the pairs that are joined, as in SciPy's linkage, and their log-closeness."""
    size, least_rows = len(graph.hits), graph.least_rows
    graph = _near_links(graph)
    # In many dimensions a length tells more about a region's spread than about a gap.
    power = float(np.interp(graph.flatness, *_LENGTH_POWERS))
    sums = graph.weights * graph.log_lengths
    # A node starts with a share of its links as its own, since it may have a single row.
    weights = 0.3 * np.bincount(graph.first, graph.weights, size)
    lengths = 0.3 * np.bincount(graph.first, sums, size)
    weights += graph.own_weights
    lengths += graph.own_weights * graph.own_log_lengths
    groups = list(map(_Group, graph.hits.tolist(), weights.tolist(), lengths.tolist()))
    links: dict[int, dict[int, tuple[float, float]]] = {node: {} for node in range(size)}
    for a, b, *link in zip(
        *(v.tolist() for v in (graph.first, graph.second, graph.weights, sums)),
        strict=True,
    ):
        links[a][b] = link[0], link[1]

    def remoteness(a: int, b: int) -> float:
        (weight, log_length), one, other = links[a][b], groups[a], groups[b]
        # The smaller group's own spacing counts most.
        usual = (
            one.log_length / one.weight * other.rows
            + other.log_length / other.weight * one.rows
        )
        excess = log_length / weight - usual / (one.rows + other.rows)
        if min(one.rows, other.rows) < least_rows:
            excess = min(excess, _MOST_STRAY_EXCESS)
        share = weight * (one.rows**-_SIZE_POWER + other.rows**-_SIZE_POWER)
        return power * excess - math.log(share)

    heap = [(remoteness(a, b), a, b) for a in links for b in links[a] if a < b]
    heapq.heapify(heap)
    pairs, closeness = [], []
    while len(links) > 1:
        value, a, b = heapq.heappop(heap)
        if a not in links or b not in links:
            continue
        new, between = len(groups), (0.0, *links[a][b])
        groups.append(_Group(*map(sum, zip(groups[a], groups[b], between, strict=True))))
        links[new] = {}
        for old in (a, b):
            for other, (weight, log_length) in links.pop(old).items():
                if other not in (a, b):
                    earlier = links[new].get(other, (0.0, 0.0))
                    del links[other][old]
                    links[other][new] = links[new][other] = (
                        earlier[0] + weight,
                        earlier[1] + log_length,
                    )
        for other in links[new]:
            heapq.heappush(heap, (remoteness(other, new), other, new))
        pairs.append((a, b))
        closeness.append(-value)
    return np.array(pairs, np.intp), np.array(closeness)


def _near_links(graph: LinkGraph) -> LinkGraph:
    """Keep the near links, and weaken those that a stray row has made by chance."""
    size, near = len(graph.hits), graph.weights > 0
    weights = graph.weights + graph.wide_weights
    step = sparse.csr_array((weights, (graph.first, graph.second)), (size, size))
    step = normalize(step, "l1") + 0.15 * sparse.eye_array(size)
    walks = normalize(step @ step)
    first, second = graph.first[near], graph.second[near]
    overlaps = np.zeros(len(first))
    for part in gen_batches(len(first), _LINKS_AT_ONCE):
        overlaps[part] = walks[first[part]].multiply(walks[second[part]]).sum(axis=1)
    weights = graph.weights[near] * overlaps.clip(1e-3) ** _OVERLAP_POWER
    return graph._replace(
        first=first, second=second, weights=weights, log_lengths=graph.log_lengths[near]
    )


def _bridged(links: sparse.csr_array, means: Array) -> sparse.csr_array:
    """Link each piece to its nearest one, until all are connected."""
    points = means - np.median(means, axis=0).astype(np.float64)
    while (found := connected_components(links, directed=False))[0] > 1:
        ends = []
        for piece in range(found[0]):
            own, others = (
                np.flatnonzero(found[1] == piece),
                np.flatnonzero(found[1] != piece),
            )
            nearest, distances = pairwise_distances_argmin_min(points[own], points[others])
            ends.append((own[distances.argmin()], others[nearest[distances.argmin()]]))
        bridges = sparse.csr_array((np.ones(len(ends)), np.transpose(ends)), links.shape)
        links = links + _BRIDGE_WEIGHT * (bridges + bridges.T).sign()
    return links
