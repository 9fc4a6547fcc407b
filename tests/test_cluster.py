import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.cluster.hierarchy import fcluster, is_monotonic, is_valid_linkage
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from sksom import ReSTMap, SOMClusterer
from sksom.metrics import cluster_stability, purity_score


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


@pytest.mark.parametrize("kind", ["normal", "random"])
@pytest.mark.parametrize(
    "shape", [(200, 2), (200, 50), (2000, 3), (2000, 8), (20_000, 2), (1000, 1)]
)
def test_noise_is_one_cluster(rng, kind, shape):
    clusterer = SOMClusterer(random_state=0).fit(getattr(rng, kind)(size=shape))
    assert clusterer.n_clusters_ == 1
    assert max(clusterer.cluster_scores_, key=clusterer.cluster_scores_.get) == 1


@pytest.mark.parametrize("n_features", [2, 6])
def test_copies_of_noise_are_one_cluster(rng, n_features):
    X = rng.normal(size=(200, n_features)).repeat(10, axis=0)
    assert SOMClusterer(random_state=0).fit(X).n_clusters_ == 1


@pytest.mark.parametrize("som", [None, ReSTMap()])
def test_auto_finds_the_digits(som):
    X, y = load_digits(return_X_y=True)
    assert adjusted_rand_score(y, SOMClusterer(som, random_state=0).fit_predict(X)) > 0.7


@pytest.mark.parametrize("n_clusters", [2, "auto"])
def test_a_far_heap_of_equal_rows_is_a_cluster(rng, n_clusters):
    X, y = labeled(rng.normal(20, size=(1000, 2)), np.zeros((300, 2)))
    assert_array_equal(SOMClusterer(None, n_clusters, random_state=0).fit_predict(X), y)


@pytest.mark.parametrize(("n_rows", "copies"), [(12, 1), (21, 1), (210, 10)])
def test_auto_takes_few_rows_and_repeated_ones(n_rows, copies):
    X = make_blobs(n_rows, centers=[[0, 0], [20, 0], [0, 20]], random_state=1)[0]
    assert SOMClusterer(random_state=0).fit(X.repeat(copies, axis=0)).n_clusters_ == 3


def test_thin_spirals(rng):
    turn = np.sqrt(rng.uniform(4, 100, 1200))
    angle = turn + np.pi * (np.arange(1200) % 2)
    X = turn[:, None] * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.1, (1200, 2))
    labels = SOMClusterer(n_clusters=2, random_state=0).fit_predict(X)
    assert adjusted_rand_score(np.arange(1200) % 2, labels) > 0.99


def test_small_groups_are_set_apart_before_a_large_one_is_split():
    centers = 8 * np.eye(5, 7)
    X, y = make_blobs([6000, 3000, 150, 80, 40], centers=centers, random_state=0)
    first, second = (
        SOMClusterer(n_clusters=5, random_state=s).fit_predict(X) for s in (0, 1)
    )
    assert min(adjusted_rand_score(y, first), adjusted_rand_score(first, second)) > 0.99


@pytest.mark.parametrize("n_clusters", ["auto", 3, 7])
def test_cuts_are_nested_and_agree_with_scipy(n_clusters):
    X = make_blobs(500, 4, centers=4, random_state=0)[0]
    clusterer = SOMClusterer(ReSTMap((14, 14)), n_clusters).fit(X)
    assert_array_equal(clusterer.cut(clusterer.n_clusters_), clusterer.labels_)
    assert is_valid_linkage(clusterer.linkage_)
    assert is_monotonic(clusterer.linkage_)
    assert np.sum(clusterer.linkage_[:, 2] > 1) + 1 == 4
    assert max(clusterer.cluster_scores_, key=clusterer.cluster_scores_.get) == 4
    for count in [1, 2, 4, 9, 40]:
        labels = clusterer.cut(count)
        by_scipy = fcluster(clusterer.linkage_, count, "maxclust")[
            clusterer.estimator_.labels_
        ]
        assert adjusted_rand_score(labels, by_scipy) == 1
        assert purity_score(labels, clusterer.cut(count + 1)) == 1
    with pytest.raises(ValueError, match="fewer clusters"):
        clusterer.cut(196)


def test_another_clusterer_keeps_its_own_number_and_has_no_tree(rng):
    clusterer = SOMClusterer(clusterer=KMeans()).fit(rng.normal(size=(200, 2)))
    assert clusterer.n_clusters_ == 8
    with pytest.raises(AttributeError, match="no tree"):
        clusterer.cut(2)


def test_stability_tells_real_clusters_from_parts_of_one():
    X = make_blobs([900, 100], centers=[[0] * 5, [9] * 5], random_state=0)[0]
    clusterer = SOMClusterer(n_clusters=4, random_state=0).fit(X)
    stability, real = cluster_stability(clusterer, X), clusterer.predict([[9] * 5])[0]
    assert stability[real] > 0.95
    assert np.delete(stability, real).max() < 0.8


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
