"""The SOMClusterer estimator."""

from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import has_fit_parameter

from sksom._base import PublicModule, is_auto
from sksom._callbacks import watching
from sksom._core.grouping import UnitGraph, group_nodes
from sksom._core.types import Array
from sksom._input.containers import indexable_rows
from sksom._meta.base import CONSTRAINTS, MapWrapper
from sksom._meta.unwrap import fitted_map, seeded_clone
from sksom._restmap.params import AUTO
from sksom._restmap.unit_graph import cluster_units
from sksom._sklearn_compat import HasMethods, Interval


class SOMClusterer(ClusterMixin, MapWrapper):
    """Clusters rows by grouping the units of a map.

    By default, units belong together when they are often the nearest and second nearest
    to the same row. Clusters can therefore have any shape, such as rings and chains.

    Parameters
    ----------
    estimator : map, Pipeline that ends in one, or None, default=None
        Is cloned and fitted, unless it is in a `FrozenEstimator`. None is a `ReSTMap` with
        about 4 * sqrt(n_samples) units.
    n_clusters : int or "auto", default="auto"
        "auto" takes the number from 2 to 50 that separates the units most clearly.
    clusterer : scikit-learn clusterer or None, default=None
        Groups the prototypes of the units that have rows, weighted by their hits if it
        takes weights. A number as `n_clusters` replaces its own. Its noise label, -1,
        is kept.
    grid_shape : (int, int) or "auto", default="auto"
        The size of the default map, if `estimator` is None.
    random_state : int, RandomState or None, default=None
        Seeds the grouping, and the map and `clusterer` unless they have seeds.

    Attributes
    ----------
    estimator_ : the fitted map
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered from the largest down.
    unit_labels_ : ndarray of shape (n_units,)
        A unit without rows joins the cluster of the nearest unit that has some.
    n_clusters_ : int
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

    def fit(self, X: ArrayLike, y: object = None, **params: Any) -> Self:
        """Fit the map and group its units. `y` is ignored."""
        self._validate_params()
        table, seed = indexable_rows(X), self._draw_seed()
        wanted = None if is_auto(self.n_clusters) else int(self.n_clusters)
        n_units = max(4 * table.shape[0] ** 0.5, 6 * (wanted or 0))
        with self._all_or_nothing(), watching(self, X, y, 1, params) as watch:
            self._fit_map(self._new_map(n_units, seed), table, watch)
            fitted = fitted_map(self.estimator_)
            Xt = fitted.read(table)
            units = fitted.predict(Xt)
            group = partial(self._group, fitted.prototypes, wanted, seed)
            self.unit_labels_ = cluster_units(fitted, Xt, units, wanted, group)
            self.n_clusters_ = int(self.unit_labels_.max()) + 1
            self.labels_ = self.unit_labels_[units]
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the cluster of each row's unit."""
        units = self._units(X)
        return self.unit_labels_[units]

    def _group(
        self, prototypes: Array, wanted: int | None, seed: int, graph: UnitGraph
    ) -> Array:
        if self.clusterer is None:
            return group_nodes(graph, wanted, seed)
        clusterer = seeded_clone(self.clusterer, seed)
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
        options = {"sample_weight": graph.hits} if weighted else {}
        return np.asarray(clusterer.fit_predict(prototypes[graph.units], **options))
