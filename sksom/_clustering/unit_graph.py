"""How the rows connect the units of a fitted map."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array, csr_array, eye_array
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.preprocessing import normalize

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.points import Points
from sksom._model.blend import Blend
from sksom._model.metric import METRICS, paired_squared_distances
from sksom._restmap.fitted_map import FittedMap

_OWN_SHARE = 0.15  # of a node's neighbourhood; about that of its closest neighbour
_TIGHTEST = 2  # the log of the usual spacing over the least; equal rows would have none
_LEAST_DIMENSION = 1.5  # in a small table, the gaps lower its estimate
_BRIDGE_ROWS = 1e-3  # so few that a bridge matters only where no row links two pieces


class Links(NamedTuple):
    """Pairs of nodes, each listed in both directions."""

    first: Array
    second: Array
    rows: Array  # that lie between them
    log_lengths: Array  # the mean, from those rows to the other node

    def as_matrix(self, values: Array, size: int) -> csr_array:
        # SciPy 1.13's shortest paths take no wider indices.
        ends = self.first.astype(np.int32), self.second.astype(np.int32)
        return csr_array((values, ends), (size, size))


class UnitGraph(NamedTuple):
    """Competitive Hebbian learning: each row is shared out among its nearest units.

    The nodes are the units that have rows. The graph is connected.
    """

    points: Points
    nodes: Array  # the node of each unit; for an empty one, the nearest node
    hits: Array
    links: Links
    own_rows: Array  # the shares that stay with a row's own node
    log_spacings: Array  # the length that each node's links would have without any gap
    dimension: float  # intrinsic

    @classmethod
    def of(cls, fitted: FittedMap, table: Table, rows: Array, labels: Array) -> Self:
        """``rows`` are the table's observations, and ``labels`` their BMUs."""
        points = Points.of(fitted, table, rows, labels)
        own, weights, size = points.nodes, points.weights, len(points.units)
        around = replace(fitted, metric=METRICS["euclidean"], prototypes=points.means)
        near, lengths = around.find_bmus(
            Table(points.values, points.values.dtype), points.n_nearest
        )
        lengths += 1e-9 * lengths.max() + 1e-100
        logs, at_home, counts = np.log(lengths), near == own[:, None], np.bincount(own)
        # A row has drawn its own unit's mean towards itself.
        left_out = lengths * (counts / (counts - 1).clip(1e-9))[own, None]
        lengths = np.where(at_home, left_out.clip(max=lengths[:, -1:]), lengths)
        shares = Blend.by_distance(near, lengths).weights * weights[:, None]

        # As the two parts of complex numbers, rows and lengths share one list of links.
        away, ends = shares * ~at_home, (own.repeat(near.shape[1]), near.ravel())
        sums = coo_array(((away * (1 + 1j * logs)).ravel(), ends), (size, size)).tocsr()
        sums = ((sums + sums.T) / 2).tocoo()
        between = sums.data.real
        links = Links(sums.row, sums.col, between, sums.data.imag / between)

        hits = np.bincount(own, weights)
        spacings = np.bincount(own, weights * np.log(lengths.min(axis=1))) / hits
        spacings = spacings.clip(np.median(spacings) - _TIGHTEST)
        if len(between):
            outgoing = np.bincount(links.first, between, size).clip(1e-100)
            usual = np.bincount(links.first, sums.data.imag, size) / outgoing
            spacings += np.median((usual - spacings)[links.first])
        # Levina and Bickel's estimate, from how fast the distances grow with their rank.
        growth = (logs[:, -1:] - logs[:, 1:-1]).sum(axis=1) / max(near.shape[1] - 2, 1)
        growth = float(np.median(np.bincount(own, growth) / counts))
        return cls(
            points,
            nearest_nodes(fitted, points.units),
            hits,
            links,
            np.bincount(own, np.sum(shares * at_home, axis=1)),
            spacings,
            max(1 / max(growth, 1e-3), _LEAST_DIMENSION),
        ).bridged(np.zeros(size, np.intp))

    @property
    def matrix(self) -> csr_array:
        return self.links.as_matrix(self.links.rows, len(self.hits))

    def bridged(self, groups: Array) -> Self:
        """Link each piece to the nearest in its group, until each group is connected."""
        links, means = self.links, self.points.means - np.median(self.points.means, axis=0)
        while True:
            inside = groups[links.first] == groups[links.second]
            within = Links(*(part[inside] for part in links))
            _, pieces = connected_components(within.as_matrix(within.rows, len(groups)))
            ends = set()
            for piece in np.unique(pieces):
                own = np.flatnonzero(pieces == piece)
                others = np.flatnonzero((groups == groups[own[0]]) & (pieces != piece))
                if len(others):
                    to, far = pairwise_distances_argmin_min(means[own], means[others])
                    a, b = own[far.argmin()], others[to[far.argmin()]]
                    ends |= {(a, b), (b, a)}
            if not ends:
                return self._replace(links=links)
            first, second = np.transpose(sorted(ends))
            logs = np.log(paired_squared_distances(means, first, second) + 1e-200) / 2
            # Pieces are then joined as in Ward's method, by their squared distance.
            rows = _BRIDGE_ROWS * np.exp(np.median(self.log_spacings) - logs).clip(max=1)
            links = Links(*map(np.append, links, (first, second, rows, logs)))

    def sharpened(self) -> Self:
        """Shift weight to the links whose ends share their neighbours, unlike a stray's."""
        around = normalize(self.matrix, "l1") + _OWN_SHARE * eye_array(len(self.hits))
        around, (first, second, rows, _) = normalize(around), self.links
        shared = rows * (around @ around.T)[first, second].clip(1e-3)
        links = self.links._replace(rows=shared * rows.sum() / shared.sum())
        return self._replace(links=links)

    def normalized_cut(self, groups: Array) -> float:
        """Return the sum over the groups of the share of their rows that links outside."""
        first, second = groups[self.links.first], groups[self.links.second]
        sizes = np.bincount(groups, self.hits)
        return float(np.sum(self.links.rows * (first != second) / sizes[first]))


def nearest_nodes(fitted: FittedMap, units: Array) -> Array:
    """Return for every unit its own position among ``units``, or that of the nearest."""
    prototypes = Table(fitted.prototypes, fitted.prototypes.dtype)
    nodes = fitted.find_bmus(prototypes, among=units).units[:, 0]
    nodes[units] = np.arange(len(units))
    return nodes
