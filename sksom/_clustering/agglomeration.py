"""Join the units of a graph into one tree, by how many rows lie between them."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from sksom._base.types import Array
from sksom._clustering.unit_graph import UnitGraph


class Joins(NamedTuple):
    pairs: Array  # as in SciPy's linkage
    remoteness: Array  # a logarithm


def agglomerate(graph: UnitGraph, groups: Array) -> Joins:
    """Join the closest clusters first, but those of different ``groups`` last.

    Closeness is their normalised cut, over how much longer than usual its links are.
    """
    sizes, spacings, groups = (a.tolist() for a in (graph.hits, graph.log_spacings, groups))
    # A link is its weight, and that times its log-length as the imaginary part.
    links: dict[int, dict[int, complex]] = {node: {} for node in range(len(sizes))}
    sums = graph.links.rows * (1 + 1j * graph.links.log_lengths)
    for a, b, link in zip(*(v.tolist() for v in (*graph.links[:2], sums)), strict=True):
        links[a][b] = link

    def entry(a: int, b: int) -> tuple[bool, float, int, int]:
        link, total = links[a][b], sizes[a] + sizes[b]
        # The smaller cluster's own spacing counts most.
        usual = (spacings[a] * sizes[b] + spacings[b] * sizes[a]) / total
        cut = link.real * total / (sizes[a] * sizes[b])
        return groups[a] != groups[b], link.imag / link.real - usual - math.log(cut), a, b

    heap = [entry(a, b) for a in links for b in links[a] if a < b]
    heapq.heapify(heap)
    pairs, remoteness = [], []
    while len(links) > 1:
        _, value, a, b = heapq.heappop(heap)
        if a not in links or b not in links:
            continue
        new, merged = len(sizes), dict[int, complex]()
        sizes.append(sizes[a] + sizes[b])
        spacings.append((spacings[a] * sizes[a] + spacings[b] * sizes[b]) / sizes[new])
        groups.append(groups[a] if groups[a] == groups[b] else -new)
        for old in (a, b):
            for other, link in links.pop(old).items():
                if other not in (a, b):
                    del links[other][old]
                    merged[other] = links[other][new] = merged.get(other, 0) + link
        links[new] = merged
        for other in merged:
            heapq.heappush(heap, entry(other, new))
        pairs.append((a, b))
        remoteness.append(value)
    return Joins(np.array(pairs, np.intp), np.array(remoteness))
