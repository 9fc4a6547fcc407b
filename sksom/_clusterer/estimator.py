"""The SOMClusterer estimator."""

from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import has_fit_parameter

from sksom._base.callbacks import watching
from sksom._base.estimator import PublicModule, is_auto
from sksom._base.sklearn_compat import HasMethods, Interval
from sksom._base.types import Array
from sksom._clusterer.membership import fit_reach, memberships
from sksom._clustering.cluster_tree import numbered_by_size
from sksom._clustering.unit_clusters import TreeMixin, UnitTree, check_n_clusters, unit_tree
from sksom._clustering.unit_graph import nearest_nodes
from sksom._input.checks import check_some_weight
from sksom._migrations import upgrade_clusterer
from sksom._restmap.estimator import ReSTMap
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.params import AUTO
from sksom._wrapping.base import CONSTRAINTS, MapWrapper
from sksom._wrapping.unwrap import fitted_map, seeded_clone

_MOST_UNITS = 900
_RADIUS_END = 0.3


class SOMClusterer(TreeMixin, ClusterMixin, MapWrapper):
    """Clusters rows by grouping the units of a map.

    Units are joined into one tree by the rows that lie between them, so clusters can have
    any shape and size. Splits across a significant valley come first. For a given number of
    clusters, a Gaussian mixture draws the borders, unless it would cut through a shape.
    `cut` gives any other number of clusters without a refit.

    Parameters
    ----------
    estimator : map, Pipeline that ends in one, or None, default=None
        Is cloned and fitted, unless it is in a `FrozenEstimator`. None is a `ReSTMap` with
        a unit for 3 distinct rows, up to 30x30, and ``radius_end=0.3``. With more than 3
        features it has at most 6 * sqrt(n_samples) units.
        For image files, None is a `SOCOMClusterer`.
    n_clusters : int or "auto", default="auto"
        "auto" makes all such splits. Data without any is one cluster.
    clusterer : scikit-learn clusterer or None, default=None
        Groups the prototypes of the units that have rows instead, weighted by their hits if
        it takes weights. There is then no tree. A number as `n_clusters` replaces its own.
        With "auto" it keeps its own settings, so ``KMeans()`` makes its default of 8
        clusters. Its noise label, -1, is kept.
    grid_shape : (int, int) or "auto", default="auto"
        The size of the default map, if `estimator` is None.
    random_state : int, RandomState or None, default=None
        Seeds the map and `clusterer`, unless they have seeds.

    Attributes
    ----------
    estimator_ : the fitted map
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered from the largest down.
    unit_labels_ : ndarray of shape (n_units,)
        A unit without rows joins the cluster of the nearest unit that has some.
    n_clusters_ : int
    linkage_ : ndarray of shape (n_units - 1, 4)
        The tree of the units in SciPy's form. Splits higher than 1 are the real ones.
    cluster_scores_ : dict
        For each number of clusters, the summed evidence of its splits. "auto" takes the
        highest, and a near second is a fair choice too.
    paths_ : ndarray of shape (n_samples,)
        The training files in order. Only if X was image files or a folder.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_circles
    >>> from sksom import SOMClusterer
    >>> X, _ = make_circles((600, 400), noise=0.04, factor=0.4, random_state=0)
    >>> np.bincount(SOMClusterer(random_state=0).fit_predict(X))
    array([600, 400])
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "n_clusters": [AUTO, Interval(Integral, 1, None, closed="left")],
        "clusterer": [None, HasMethods(["fit_predict"])],
    }
    _records: ClassVar = {"_tree": UnitTree}
    _upgrade = staticmethod(upgrade_clusterer)

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        n_clusters: int | str = "auto",
        clusterer: BaseEstimator | None = None,
        *,
        grid_shape: tuple[int, int] | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_clusters = n_clusters
        self.clusterer = clusterer
        self.grid_shape = grid_shape
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the map and group its units.

        `y` is ignored. A weight of 2 is the row twice.
        """
        self._validate_params()
        table, seed = self._rows(X), self._draw_seed()
        wanted = None if is_auto(self.n_clusters) else int(self.n_clusters)
        weights = check_some_weight(sample_weight, table.shape[0])
        with self._all_or_nothing(), watching(self, X, y, 1, params, weights) as watch:
            n_units = self._default_units(table, weights, wanted)
            som = self._new_map(table, n_units, seed, _RADIUS_END)
            self._fit_map(som, table, weights, watch)
            fitted = fitted_map(som)
            Xt = fitted.read(table)
            units = (
                som.labels_
                if type(som) is ReSTMap and Xt.empty is None
                else fitted.predict(Xt)
            )
            weights = fitted.learned_weights(Xt, weights)
            if self.clusterer is None:
                self._tree = unit_tree(fitted, Xt, units, weights, wanted)
                self.unit_labels_ = self._tree.cut(wanted)
            else:
                hits = np.bincount(units, weights, fitted.grid.n_units)
                self._tree, self.unit_labels_ = (
                    None,
                    self._by_clusterer(fitted, hits, wanted, seed),
                )
            self.n_clusters_ = int(self.unit_labels_.max()) + 1
            self.labels_ = self.unit_labels_[units]
            self._reach: Array | None = fit_reach(
                fitted, Xt, weights, units, self.unit_labels_
            )
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the cluster of each row's unit."""
        units = self._units(X)
        return self.unit_labels_[units]

    def membership(self, X: ArrayLike) -> Array:
        """Return how firmly each row belongs to each cluster, from 0 to 1.

        A row is shared among the clusters of its nearest units. Its shares sum to 1 if it
        is as near to the map as 99% of its cluster's rows were, and fade beyond that.
        """
        self._check_columns(X)
        if self._reach is None:
            raise ValueError("This clusterer predates membership. Fit it again.")
        fitted = fitted_map(self.estimator_)
        return memberships(fitted, fitted.read(X), self.unit_labels_, self._reach)

    def _default_units(
        self, X: Any, weights: Array | None, n_clusters: int | None
    ) -> float:
        n_rows = self._count_rows(X, weights)
        # Thin shapes, which only few dimensions can show, need a fine map.
        flat = len(X.shape) == 2 and X.shape[1] <= 3
        n_units = min(n_rows / 3, np.inf if flat else 6 * n_rows**0.5, _MOST_UNITS)
        return max(n_units, 6 * (n_clusters or 0), 9)

    def _by_clusterer(
        self, fitted: FittedMap, hits: Array, wanted: int | None, seed: int
    ) -> Array:
        check_n_clusters(wanted or 1, hits)
        units, template = np.flatnonzero(hits), cast(BaseEstimator, self.clusterer)
        clusterer = seeded_clone(template, seed)
        if wanted:
            kinds = ("n_clusters", "n_components")
            names = [name for name in clusterer.get_params() if name.endswith(kinds)]
            if not names:
                raise ValueError(
                    f"{type(clusterer).__name__} finds the number of clusters itself, so "
                    "n_clusters must be 'auto'."
                )
            # In a Pipeline the last step counts, and SpectralClustering has both.
            name = max(reversed(names), key=lambda name: name.endswith("n_clusters"))
            clusterer.set_params(**{name: wanted})
        weighted = has_fit_parameter(clusterer, "sample_weight")
        options = {"sample_weight": hits[units]} if weighted else {}
        groups = np.asarray(clusterer.fit_predict(fitted.prototypes[units], **options))
        return numbered_by_size(groups, hits[units])[nearest_nodes(fitted, units)]
