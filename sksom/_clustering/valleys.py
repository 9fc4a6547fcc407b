"""Test whether the two sides of a join are parted by a valley in the density."""

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.special import betainc

from sksom._base.sampling import weighted_quantiles
from sksom._base.types import Array
from sksom._clustering.unit_graph import Links, UnitGraph

_TESTED_JOINS = 150  # the last ones
_SIGNIFICANCE = 0.1
# Without a valley, a border has at least 0.7 * exp(-3 / dimension) of a side's links. In
# few dimensions it passes few units, and the tree has sought out the emptiest way.
_LEAST_RATIO = 0.7
_CHANCE_DEPTH = 3.0
_PEAK_QUANTILE = 0.75
_OWN_CROSSING = 0.25  # of a node's own links, which a cut through its middle meets
_ROWS_PER_LINK = 4.0  # a row on a border has about a quarter of its weight across it
_MOST_ROWS = 300  # beyond which the shapes of the units add more noise than the rows do


def evidence_of_valleys(graph: UnitGraph, pairs: Array) -> Array:
    """Return for each join the log of the level of significance over its p-value.

    The rows on the border, and those on a parallel cut through the thinner side, are two
    Poisson counts. So the test is the conditional binomial one. A border whose links are
    longer than usual has more room, and is expected to hold more rows.
    """
    size, links = len(graph.hits), graph.links
    members = [np.array([node]) for node in range(size)]
    for a, b in pairs.tolist():
        members.append(np.append(members[a], members[b]))
    paths = links.as_matrix(np.exp(links.log_lengths), size)
    log_p, within = np.zeros(len(pairs)), {2 * size - 2: links}
    # Undo the joins from the last one back, so that each has its links at hand.
    for at in range(len(pairs))[: -_TESTED_JOINS - 1 : -1]:
        links, sides = within.pop(size + at), [members[child] for child in pairs[at]]
        right = np.zeros(size, np.intp)
        right[sides[1]] = 1
        kinds = right[links.first] + right[links.second]
        left, border, other = (Links(*(a[kinds == k] for a in links)) for k in range(3))
        within |= zip(pairs[at].tolist(), (left, other), strict=True)
        through = min(
            _flux(graph, side, own, dijkstra(paths, indices=beyond, min_only=True))
            for side, beyond, own in zip(sides, sides[::-1], (left, other), strict=True)
        )
        hits = [graph.hits[side].sum() for side in sides]
        spacing = max(
            graph.log_spacings[side] @ graph.hits[side] / own
            for side, own in zip(sides, hits, strict=True)
        )
        excess = max(np.average(border.log_lengths, weights=border.rows) - spacing, 0)
        odds = _LEAST_RATIO * np.exp(2 * excess - _CHANCE_DEPTH / graph.dimension)
        counts = _ROWS_PER_LINK * np.array([through, border.rows.sum() / 2])
        inside, across = counts / (1 + counts.sum() / _MOST_ROWS)
        p = betainc(inside + 1e-9, across + 1, 1 / (1 + odds))
        # Bonferroni: so small a cluster could have turned up in this many places.
        log_p[at] = np.log(max(p, 1e-300) * graph.hits.sum() / 2 / min(hits))
    return np.log(_SIGNIFICANCE) - log_p


def _flux(graph: UnitGraph, side: Array, links: Links, depths: Array) -> float:
    """Return the links that cross a side where it is thick, parallel to its border."""
    order, ranks = side[depths[side].argsort()], np.zeros(len(depths), np.intp)
    ranks[order] = np.arange(len(side))
    first, second = ranks[links.first], ranks[links.second]
    beyond = np.bincount(first, links.rows * np.sign(second - first), len(side)).cumsum()
    # Through the middle of each node.
    crossing = (np.r_[0, beyond[:-1]] + beyond) / 2 + _OWN_CROSSING * graph.own_rows[order]
    return float(weighted_quantiles(crossing, graph.hits[order], _PEAK_QUANTILE).clip(0))
