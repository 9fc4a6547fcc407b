"""Draw the borders of clusters that overlap, or that differ a little in many columns."""

import warnings
from itertools import product

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from sksom._base.sampling import by_weight
from sksom._base.types import Array
from sksom._clustering.unit_graph import UnitGraph
from sksom._model.principal import main_inputs

_AXES = 32
_MOST_ROWS = 3000
_MOST_CLUSTERS = 100  # of 30 rows each
_CLEAN_CUT = 0.01  # below which no row is in doubt
_RIDGE = 1e-4  # of the mean variance
_NOISE = 0.5  # of that which fills steps; more blurs tags, and less lets flags split
_STEPS = 20


def gaussian_groups(graph: UnitGraph, groups: Array) -> Array | None:
    """Return each node's component of a mixture, unless the tree's ``groups`` are better.

    Mixtures with tied and with full covariances start from those groups and from k-means.
    The lowest BIC wins, unless it cuts more than dimension / 2 times the tree's links: in
    few dimensions, that has cut through a shape.
    """
    points, count, cut = graph.points, groups.max() + 1, graph.normalized_cut(groups)
    if cut < _CLEAN_CUT or count > _MOST_CLUSTERS:
        return None
    axes = main_inputs(points.exact, points.weights, _AXES)
    values = axes.apply(points.exact)
    drawn = by_weight(points.weights, min(len(values), _MOST_ROWS))
    some = (1 - _NOISE) * values[drawn] + _NOISE * axes.apply(points.values[drawn])
    least, best, most_cut = np.inf, None, cut * max(graph.dimension / 2, 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        nearest = KMeans(count, n_init=4, random_state=0).fit_predict(some)
        starts = [s for s in (groups[points.nodes[drawn]], nearest) if len(set(s)) == count]
        for start, kind in product(starts, ["tied", "full"]):
            mixture = _started(some, start, kind).fit(some)
            votes = np.zeros((len(groups), count))
            np.add.at(votes, points.nodes, mixture.predict_proba(values))
            found, bic = votes.argmax(axis=1), mixture.bic(some)
            fair = len(set(found)) == count and graph.normalized_cut(found) <= most_cut
            if fair and bic < least:
                least, best = bic, found
    return best


def _started(rows: Array, labels: Array, kind: str) -> GaussianMixture:
    members = [rows[labels == label] for label in range(labels.max() + 1)]
    shares, ridge = np.bincount(labels) / len(labels), _RIDGE * np.eye(rows.shape[1])
    covariances = np.array([np.cov(own.T, bias=True) + ridge for own in members])
    return GaussianMixture(
        len(members),
        covariance_type=kind,
        reg_covar=_RIDGE,
        max_iter=_STEPS,
        weights_init=shares,
        means_init=[own.mean(axis=0) for own in members],
        precisions_init=np.linalg.pinv(
            covariances if kind == "full" else np.average(covariances, 0, shares),
            hermitian=True,
        ),
    )
