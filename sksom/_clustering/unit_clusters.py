"""The tree of a fitted map's units, and clusters cut from it."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.cluster_tree import (
    as_linkage,
    build_tree,
    cut_tree,
    numbered_by_size,
)
from sksom._clustering.unit_graph import UnitGraph
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.observations import observed_rows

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


def unit_tree(
    fitted: FittedMap, table: Table, labels: Array, weights: Array, n_clusters: int | None
) -> UnitTree:
    """Build the tree from rows whose BMUs are ``labels``, with its best cut as asked."""
    rows = observed_rows(table, weights)[0]
    graph = UnitGraph.of(fitted, table, rows, labels[rows])
    tree = build_tree(graph, n_clusters)
    scores = tree.scores[: max(_LEAST_SCORES, tree.scores.argmax() + 10)]
    return UnitTree(
        as_linkage(tree, graph.points.units, graph.nodes),
        np.bincount(labels, weights, fitted.grid.n_units),
        scores,
        labels.astype(np.min_scalar_type(fitted.grid.n_units)),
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
