import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import make_blobs, make_moons
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from sksom import ReSTMap, SOMClusterer


def labeled(*clusters):
    return np.vstack(clusters), np.repeat(range(len(clusters)), list(map(len, clusters)))


def ring(rng, n_rows):
    angle = rng.uniform(0, 2 * np.pi, n_rows)
    circle = np.c_[np.cos(angle), np.sin(angle), 0 * angle]
    return circle + rng.normal(0, 0.05, circle.shape)


def shell(rng, n_rows):
    points = rng.normal(size=(n_rows, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


SHAPES = {
    "linked rings": lambda rng: labeled(
        ring(rng, 500), ring(rng, 500)[:, [0, 2, 1]] + np.array([1, 0, 0])
    ),
    "core and shell": lambda rng: labeled(rng.normal(0, 0.1, (400, 3)), shell(rng, 400)),
    "moons": lambda rng: make_moons(600, noise=0.06, random_state=0),
    "unequal blobs": lambda rng: labeled(
        rng.normal(size=(1900, 2)), rng.normal([12, 0], size=(100, 2))
    ),
    "a tiny far group": lambda rng: labeled(
        rng.normal(size=(1990, 2)), rng.normal([30, 0], 0.3, size=(10, 2))
    ),
    "twelve blobs": lambda rng: make_blobs(3000, 8, centers=12, random_state=0),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("told", [True, False])
def test_clusters_of_any_shape_come_out_whole(rng, shape, told):
    X, y = SHAPES[shape](rng)
    clusterer = SOMClusterer(n_clusters=y.max() + 1 if told else "auto", random_state=0)
    assert adjusted_rand_score(y, clusterer.fit_predict(X)) > 0.99
    assert clusterer.n_clusters_ == y.max() + 1
    assert_array_equal(clusterer.predict(X), clusterer.labels_)
    assert (np.diff(np.bincount(clusterer.labels_)) <= 0).all()


def test_auto_finds_many_clusters():
    X, y = make_blobs(3000, 8, centers=25, random_state=0)
    assert adjusted_rand_score(y, SOMClusterer(random_state=0).fit_predict(X)) > 0.9


def test_a_small_group_counts_for_more_than_half_a_large_one():
    X, y = make_blobs([5000, 20], centers=[[0, 0], [12, 0]], random_state=0)
    labels = SOMClusterer(n_clusters=2, random_state=0).fit_predict(X)
    assert np.sum(labels != y) <= 1


def test_stray_rows_do_not_take_a_cluster(rng):
    X, y = make_blobs(1000, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
    X[:6] = rng.uniform(-40, 40, (6, 2))
    assert adjusted_rand_score(y, SOMClusterer(n_clusters=3).fit_predict(X)) > 0.95


@pytest.mark.parametrize(
    "params",
    [
        {"topology": "hexagonal", "boundary": "periodic"},
        {"grid_shape": (1, 40)},
        {"grid_shape": (50, 50)},
        {"metric": "cosine"},
        {"metric": "sqeuclidean"},
        {"assign": "energy"},
    ],
    ids=str,
)
def test_any_fitted_map_can_be_grouped(params):
    X, y = make_blobs(4000, 6, centers=4, random_state=1)
    som = ReSTMap(**params).fit(X)
    clusterer = SOMClusterer(FrozenEstimator(som), 4, random_state=0).fit(X)
    assert adjusted_rand_score(y, clusterer.labels_) > 0.99
    assert som.random_state is None


def test_empty_units_join_the_nearest_group():
    X, _ = make_blobs(60, centers=3, random_state=0)
    clusterer = SOMClusterer(ReSTMap((12, 12)), 3).fit(X)
    prototypes, used = (
        clusterer.estimator_.prototypes_,
        np.unique(clusterer.estimator_.labels_),
    )
    nearest = used[pairwise_distances_argmin(prototypes, prototypes[used])]
    assert_array_equal(clusterer.unit_labels_, clusterer.unit_labels_[nearest])


@pytest.mark.parametrize(
    ("grouper", "n_clusters"),
    [
        (KMeans(n_init=5), 3),
        (KMeans(3, n_init=5), "auto"),
        (AgglomerativeClustering(), 3),
        (make_pipeline(PCA(2), KMeans(n_init=5)), 3),
        (GaussianMixture(n_init=5), 3),
        (DBSCAN(2.5, min_samples=30), "auto"),
    ],
    ids=str,
)
def test_a_clusterer_from_scikit_learn(grouper, n_clusters):
    X, y = make_blobs(600, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
    labels = SOMClusterer(None, n_clusters, grouper, random_state=0).fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.99
    assert not hasattr(grouper, "n_features_in_")


def test_noise_keeps_its_label(rng):
    X = np.vstack([rng.normal(size=(300, 2)), np.full((4, 2), 50)])
    clusterer = SOMClusterer(clusterer=DBSCAN(2, min_samples=20)).fit(X)
    assert clusterer.labels_[[0, -1]].tolist() == [0, -1]
    assert clusterer.n_clusters_ == 1


def test_impossible_requests_are_refused(rng):
    X = rng.normal(size=(100, 2))
    with pytest.raises(ValueError, match="only 4 units"):
        SOMClusterer(ReSTMap((2, 2)), 5).fit(X)
    with pytest.raises(ValueError, match="must be 'auto'"):
        SOMClusterer(None, 2, DBSCAN()).fit(X)


@pytest.mark.parametrize("n_distinct", [1, 2, 3])
def test_few_distinct_rows(n_distinct):
    X = np.tile(np.eye(3)[:n_distinct], (20, 1))
    assert SOMClusterer(n_clusters=n_distinct).fit(X).n_clusters_ == n_distinct
    assert min(2, n_distinct) <= SOMClusterer().fit(X).n_clusters_ <= n_distinct
