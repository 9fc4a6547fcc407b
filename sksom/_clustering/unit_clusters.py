"""The tree of a fitted map's units, and clusters cut from it."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from sksom._base.indexing import group_by_unit
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.agglomeration import N_RANKS, LinkGraph, link_graph
from sksom._clustering.cluster_tree import as_linkage, build_tree, cut_tree
from sksom._clustering.grouping import numbered_by_size
from sksom._clustering.unit_graph import nearest_nodes
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.observations import Evidence

# Links come from so many rows, shared among the units, whatever the table's size.
_LINKING_ROWS, _LEAST_ROWS_PER_UNIT = 30_000, 20
_LEAST_SCORES = 50


class UnitTree(NamedTuple):
    linkage: Array
    hits: Array  # of each unit
    scores: Array  # for 1, 2, ... clusters
    row_units: Array  # of the training rows

    def cut(self, n_clusters: int | None) -> Array:
        """Return each unit's cluster, from the largest down. None takes the best number."""
        n_clusters = n_clusters or int(self.scores.argmax()) + 1
        check_n_clusters(n_clusters, self.hits)
        return numbered_by_size(cut_tree(self.linkage[:, :2], n_clusters), self.hits)


def unit_tree(fitted: FittedMap, table: Table, labels: Array, weights: Array) -> UnitTree:
    """Build the tree from rows whose BMUs are ``labels``."""
    rows, table, _ = Evidence.of(table, weights)
    hits = np.bincount(labels[rows], minlength=fitted.grid.n_units)
    units = np.flatnonzero(hits)
    nodes = nearest_nodes(fitted, units)
    tree = build_tree(_graph(fitted, table, labels[rows], hits, nodes))
    scores = tree.scores[: max(_LEAST_SCORES, tree.scores.argmax() + 10)]
    return UnitTree(
        as_linkage(tree, units, nodes),
        np.bincount(labels, weights, len(hits)),
        scores,
        labels.astype(np.min_scalar_type(len(hits))),
    )


class TreeMixin:
    """The tree of an estimator that groups the units of its map."""

    _tree: UnitTree | None = None

    @property
    def linkage_(self) -> Array:
        """The tree of all units, in the form of `scipy.cluster.hierarchy.linkage`."""
        return tree_of(self).linkage

    @property
    def cluster_scores_(self) -> dict[int, float]:
        """The evidence for each number of clusters. "auto" takes the highest."""
        return dict(enumerate(tree_of(self).scores.tolist(), 1))

    def cut(self, n_clusters: int) -> Array:
        """Return the training rows' labels for any number of clusters, with no refit."""
        check_scalar(n_clusters, "n_clusters", Integral, min_val=1)
        tree = tree_of(self)
        return tree.cut(int(n_clusters))[tree.row_units]


def tree_of(estimator: Any) -> UnitTree:
    check_is_fitted(estimator)
    if (tree := getattr(estimator, "_tree", None)) is None:
        raise AttributeError(
            f"This {type(estimator).__name__} has no tree. It takes a fit of SOMClusterer "
            "without clusterer, or of SOCOMClusterer with n_clusters."
        )
    return tree


def check_n_clusters(n_clusters: int, hits: Array) -> None:
    if n_clusters > np.count_nonzero(hits):
        raise ValueError(
            f"n_clusters={n_clusters}, but the n_samples={hits.sum():g} rows fall on only "
            f"{np.count_nonzero(hits)} units. Use a larger map or fewer clusters."
        )


def _graph(
    fitted: FittedMap, table: Table, labels: Array, hits: Array, nodes: Array
) -> LinkGraph:
    units, chosen = np.flatnonzero(hits), table.has_values.copy()
    if hits.sum() > _LINKING_ROWS:
        most = max(_LINKING_ROWS // len(units), _LEAST_ROWS_PER_UNIT)
        order, starts = group_by_unit(np.where(chosen, labels, len(hits)), len(hits) + 1)
        chosen[:] = False
        places = starts[units, None] + (np.arange(most) + 0.5) / most * hits[units, None]
        chosen[order[places.astype(np.intp)]] = True
    # Rows that lack many values lie near units all over the map, and would link those.
    with fitted.open(fitted.imputed(table.take(chosen))) as rows:
        means = fitted.metric.prepare_prototypes(
            fitted.mixture.means[units].astype(rows.dtype)
        )
        ranked, distances = rows.find_bmus(means, min(N_RANKS, len(units)))
    squared = (
        fitted.metric.as_squared_length(distances.astype(np.float64)) / fitted.metric.factor
    )
    return link_graph(means, hits[units], nodes[labels[chosen]], ranked, squared**0.5)
