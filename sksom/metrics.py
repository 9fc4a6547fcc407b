"""Measures of a fitted map, and scorers for model selection.

``estimator`` is a fitted map: alone, in one of the wrappers, at the end of a Pipeline, or
as the best estimator of a search. X is what ``estimator`` takes, or a frame with more
columns. ``sample_weight`` has a weight for each row, or names such a column. Distances are
measured where the map lives, after any preprocessing. They are those of its metric,
but Euclidean for "sqeuclidean".
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import (
    check_consistent_length,
    check_random_state,
    check_scalar,
    column_or_1d,
)
from sklearn.utils.metadata_routing import MetadataRequest

from sksom._base.devices import on_host
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._describing import ranks
from sksom._describing.columns import by_unit, read_weights, values_of
from sksom._encoding.encoder import TableEncoder
from sksom._input.checks import check_some_weight
from sksom._input.containers import pick_rows
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.unwrap import (
    fit_weighted,
    fitted_map,
    outermost,
    rows_for,
    seeded_clone,
    trained_columns,
)

__all__ = [
    "cluster_stability",
    "hit_counts",
    "neighborhood_preservation",
    "neighborhood_preservation_scorer",
    "purity_score",
    "purity_scorer",
    "quantization_error",
    "quantization_scorer",
    "topographic_error",
    "topographic_scorer",
    "trustworthiness",
    "trustworthiness_scorer",
    "u_matrix",
]

Scorer = TypeVar("Scorer", bound=Callable[..., float])


def quantization_error(
    estimator: BaseEstimator, X: ArrayLike, *, sample_weight: Any = None
) -> float:
    """Return the mean distance from a row to its nearest prototype.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, metrics
    >>> X = load_iris().data
    >>> som = ReSTMap((3, 4)).fit(X)
    >>> round(metrics.quantization_error(som, X), 2)
    0.36
    """
    fitted = fitted_map(estimator)
    distances = fitted.find_bmus(trained_columns(estimator, X)).distances[:, 0]
    return _mean(fitted.metric.as_reported(distances), X, sample_weight)


def topographic_error(
    estimator: BaseEstimator, X: ArrayLike, *, sample_weight: Any = None
) -> float:
    """Return the share of rows whose two nearest units do not touch on the grid.

    A square touches 8 others and a hexagon 6, also across a periodic boundary.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, metrics
    >>> X = load_iris().data
    >>> som = ReSTMap((3, 4)).fit(X)
    >>> round(metrics.topographic_error(som, X), 2)
    0.07
    """
    fitted = fitted_map(estimator)
    units, distances = fitted.find_bmus(
        trained_columns(estimator, X), min(2, fitted.grid.n_units)
    )
    apart = ~fitted.grid.touching(units[:, 0], units[:, -1])
    return _mean(np.where(np.isnan(distances[:, 0]), np.nan, apart), X, sample_weight)


def _mean(values: Array, X: Any, sample_weight: Any) -> float:
    """Rows without any value have NaN, and do not count."""
    known, weights = ~np.isnan(values), read_weights(X, sample_weight, len(values))
    return float(
        np.average(values[known], weights=None if weights is None else weights[known])
    )


def u_matrix(estimator: BaseEstimator) -> Array:
    """Return each prototype's mean distance to the 4 or 6 that share a side with it.

    The result has the grid's shape. Ridges in it separate clusters.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, metrics
    >>> X = load_iris().data
    >>> som = ReSTMap((3, 4)).fit(X)
    >>> metrics.u_matrix(som).shape
    (3, 4)
    """
    fitted = fitted_map(estimator)
    first, second = fitted.grid.sides()
    distances = fitted.metric.as_reported(fitted.prototype_distances(first, second))
    ends = np.r_[first, second]
    totals = np.bincount(ends, np.tile(distances, 2), fitted.grid.n_units)
    counts = np.bincount(ends, minlength=len(totals))
    return (totals / np.maximum(counts, 1)).reshape(fitted.grid.shape)


def hit_counts(
    estimator: BaseEstimator, X: ArrayLike, *, sample_weight: Any = None
) -> Array:
    """Return how many rows fall on each unit, in the grid's shape.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, metrics
    >>> X = load_iris().data
    >>> som = ReSTMap((3, 4)).fit(X)
    >>> int(metrics.hit_counts(som, X).sum())
    150
    """
    return by_unit(estimator, X, sample_weight).sizes.reshape(
        fitted_map(estimator).grid.shape
    )


def purity_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: Any = None
) -> float:
    """Return the share of rows that have the commonest class of their unit or cluster.

    Examples
    --------
    >>> purity_score(["a", "a", "b", "b"], [0, 0, 0, 1])
    0.75
    """
    classes, groups = column_or_1d(on_host(y_true)), column_or_1d(on_host(y_pred))
    check_consistent_length(classes, groups)
    weights = check_some_weight(sample_weight, len(classes))
    cells = tuple(np.unique(labels, return_inverse=True)[1] for labels in (classes, groups))
    table = csr_array((np.ones(len(classes)) if weights is None else weights, cells))
    return float(table.max(axis=0).sum() / table.sum())


def cluster_stability(
    estimator: BaseEstimator,
    X: ArrayLike,
    *,
    sample_weight: Any = None,
    n_resamples: int = 10,
    random_state: int | np.random.RandomState | None = 0,
) -> Array:
    """Return how well each cluster comes back when the clusterer is fitted on other rows.

    Each resample fits a clone on a random half of X, and matches each cluster with the most
    similar new one by the Jaccard index over all rows (after Hennig). Above about 0.85 a
    cluster is real, and below about 0.75 it is one of many ways to cut the data. A first
    `TableEncoder` is not fitted again.

    Parameters
    ----------
    estimator : fitted clusterer, or Pipeline that ends in one
    X : array-like of shape (n_samples, n_features)
    sample_weight : array-like of shape (n_samples,) or label, default=None
    n_resamples : int, default=10
    random_state : int, RandomState or None, default=0

    Returns
    -------
    stability : ndarray of shape (n_clusters,)
        From 0 to 1, and NaN for a cluster without a row of X.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import SOMClusterer, metrics
    >>> X = load_iris().data
    >>> metrics.cluster_stability(SOMClusterer(n_clusters=2).fit(X), X).round(1)
    array([1., 1.])
    """
    check_scalar(n_resamples, "n_resamples", Integral, min_val=1)
    model: Any = getattr(estimator, "best_estimator_", estimator)
    rows, rng = rows_for(model, trained_columns(model, X)), check_random_state(random_state)
    if (n_clusters := getattr(outermost(model), "n_clusters_", None)) is None:
        raise ValueError("cluster_stability needs a SOMClusterer or a SOCOMClusterer.")
    if isinstance(model, Pipeline) and isinstance(model[0], TableEncoder):
        # In half of the rows, a counter would no longer look like an id.
        rows, model = model[0].transform(rows), model[1:]
    labels, matches = model.predict(rows), np.zeros(n_clusters)
    weights = read_weights(X, sample_weight, len(labels))
    for _ in range(n_resamples):
        half = rng.permutation(len(labels)) < (len(labels) + 1) // 2
        refit, own = (
            seeded_clone(model, rng.randint(2**31 - 1)),
            None if weights is None else weights[half],
        )
        with config_context(enable_metadata_routing=False):  # no step need request them
            others = fit_weighted(refit, pick_rows(rows, half), own).predict(rows)
        # The first row and column hold the noise label, -1.
        shared = np.zeros((n_clusters + 1, max(others.max(), 0) + 2))
        np.add.at(shared, (labels + 1, others + 1), 1 if weights is None else weights)
        unions = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        matches += np.max(shared[1:, 1:] / unions[1:, 1:].clip(1e-100), axis=1)
    return np.where(np.isin(np.arange(n_clusters), labels), matches / n_resamples, np.nan)


def trustworthiness(
    estimator: BaseEstimator,
    X: ArrayLike,
    *,
    sample_weight: Any = None,
    n_neighbors: int = 5,
    max_samples: int = 2000,
) -> float:
    """Return how far rows that are near on the map are near in the data; 1 is best.

    This is Venna and Kaski's measure. Rows on equally distant units tie, and the result
    is the mean over all ways to break the ties.

    Parameters
    ----------
    estimator : fitted map
    X : array-like of shape (n_samples, n_features)
    sample_weight : array-like of shape (n_samples,) or label, default=None
        Weighs the mean over the rows. As a neighbour, a row with any weight counts once.
    n_neighbors : int, default=5
        Less than half of n_samples.
    max_samples : int, default=2000
        With more rows, a fixed random choice of this many is compared with the others:
        with all, or with 32,768 if those leave each unit 8 times `n_neighbors`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, metrics
    >>> X = load_iris().data
    >>> som = ReSTMap((3, 4)).fit(X)
    >>> round(metrics.trustworthiness(som, X), 2)
    0.94
    """
    return ranks.trustworthiness(
        *_weighted_rows(estimator, X, sample_weight), n_neighbors, max_samples
    )


def neighborhood_preservation(
    estimator: BaseEstimator,
    X: ArrayLike,
    *,
    sample_weight: Any = None,
    n_neighbors: int = 5,
    max_samples: int = 2000,
) -> float:
    """Return how far rows that are near in the data stay near on the map; 1 is best.

    Also called continuity: `trustworthiness`, with the map and the data swapped.
    The chosen rows are always compared with all others.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, metrics
    >>> X = load_iris().data
    >>> som = ReSTMap((3, 4)).fit(X)
    >>> round(metrics.neighborhood_preservation(som, X), 2)
    0.94
    """
    return ranks.continuity(
        *_weighted_rows(estimator, X, sample_weight), n_neighbors, max_samples
    )


def _weighted_rows(
    estimator: BaseEstimator, X: Any, sample_weight: Any
) -> tuple[FittedMap, Table, Array]:
    fitted = fitted_map(estimator)
    table = fitted.read(trained_columns(estimator, X))
    weights = read_weights(X, sample_weight, n_rows := table.values.shape[0])
    weights = np.ones(n_rows) if weights is None else weights
    return fitted, table.take(weights > 0), weights[weights > 0]


def _requesting_weights(scorer: Scorer) -> Scorer:
    """Metadata routing would pass a plain function no weights, and not say so."""
    request = MetadataRequest(owner=scorer.__name__)
    request.score.add_request(param="sample_weight", alias=True)
    scorer.__dict__["get_metadata_routing"] = lambda: request
    return scorer


@_requesting_weights
def quantization_scorer(
    estimator: BaseEstimator, X: ArrayLike, y: object = None, sample_weight: Any = None
) -> float:
    """Return minus `quantization_error`, for ``scoring=``. It favours the largest map.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sksom import ReSTMap
    >>> from sksom.metrics import quantization_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = quantization_scorer
    >>> cross_val_score(ReSTMap((3, 4)), X, y, scoring=scorer).shape
    (5,)
    """
    return -quantization_error(estimator, X, sample_weight=sample_weight)


@_requesting_weights
def topographic_scorer(
    estimator: BaseEstimator, X: ArrayLike, y: object = None, sample_weight: Any = None
) -> float:
    """Return minus `topographic_error`, for ``scoring=``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sksom import ReSTMap
    >>> from sksom.metrics import topographic_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = topographic_scorer
    >>> cross_val_score(ReSTMap((3, 4)), X, y, scoring=scorer).shape
    (5,)
    """
    return -topographic_error(estimator, X, sample_weight=sample_weight)


@_requesting_weights
def trustworthiness_scorer(
    estimator: BaseEstimator, X: ArrayLike, y: object = None, sample_weight: Any = None
) -> float:
    """Return `trustworthiness`, for ``scoring=``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sksom import ReSTMap
    >>> from sksom.metrics import trustworthiness_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = trustworthiness_scorer
    >>> cross_val_score(ReSTMap((3, 4)), X, y, scoring=scorer).shape
    (5,)
    """
    return trustworthiness(estimator, X, sample_weight=sample_weight)


@_requesting_weights
def neighborhood_preservation_scorer(
    estimator: BaseEstimator, X: ArrayLike, y: object = None, sample_weight: Any = None
) -> float:
    """Return `neighborhood_preservation`, for ``scoring=``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sksom import ReSTMap
    >>> from sksom.metrics import neighborhood_preservation_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = neighborhood_preservation_scorer
    >>> cross_val_score(ReSTMap((3, 4)), X, y, scoring=scorer).shape
    (5,)
    """
    return neighborhood_preservation(estimator, X, sample_weight=sample_weight)


@_requesting_weights
def purity_scorer(
    estimator: Any, X: ArrayLike, y: ArrayLike, sample_weight: Any = None
) -> float:
    """Return the `purity_score` of the estimator's predictions, for ``scoring=``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import cross_val_score
    >>> from sksom import ReSTMap
    >>> from sksom.metrics import purity_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = purity_scorer
    >>> cross_val_score(ReSTMap((3, 4)), X, y, scoring=scorer).shape
    (5,)
    """
    found = estimator.predict(trained_columns(estimator, X))
    return purity_score(values_of(X, y), found, sample_weight=values_of(X, sample_weight))
