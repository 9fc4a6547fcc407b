"""Tables as they come: with flags, counts, gaps, repeats and rare groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine, make_blobs, make_circles, make_moons
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score, f1_score
from sklearn.preprocessing import scale

from sksom import ReSTMap, SOMClusterer, TableEncoder


def found(X, n_clusters="auto"):
    return SOMClusterer(n_clusters=n_clusters, random_state=0).fit_predict(X)


def far_blobs():
    return make_blobs(1500, centers=10 * np.eye(3, 4), random_state=0)


@pytest.mark.parametrize("n_clusters", [3, "auto"])
@pytest.mark.parametrize("shares", [[0.5], [0.5, 0.3], [0.5, 0.3, 0.4], [0.05]])
def test_unrelated_flags_make_no_clusters(rng, shares, n_clusters):
    X, y = far_blobs()
    X = TableEncoder().fit_transform(np.c_[X, rng.random((1500, len(shares))) < shares])
    assert adjusted_rand_score(y, found(X, n_clusters)) > 0.99


def test_an_unrelated_category_makes_no_clusters(rng):
    X, y = far_blobs()
    X = pd.DataFrame(X, columns=[*"abcd"]).assign(shop=rng.choice([*"wxyz"], 1500))
    assert adjusted_rand_score(y, found(TableEncoder().fit_transform(X))) > 0.99


@pytest.mark.parametrize("mean", [0.5, 3])
def test_independent_counts_are_one_cluster(rng, mean):
    assert not found(TableEncoder().fit_transform(rng.poisson(mean, (3000, 3)))).any()


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_missing_values_make_no_clusters(rng, share):
    X = rng.normal(size=(3000, 2))
    hidden = np.flatnonzero(rng.random(3000) < 2 * share)
    X[hidden, hidden % 2] = np.nan
    assert not found(X).any()


def test_a_group_that_lacks_a_column_is_still_found():
    X, y = far_blobs()
    X[y == 0, 3] = np.nan
    assert adjusted_rand_score(y, found(X)) > 0.99


def test_rows_drawn_with_replacement_keep_their_shape(rng):
    X, y = make_moons(1000, noise=0.06, random_state=0)
    drawn = rng.integers(1000, size=1000)
    assert adjusted_rand_score(y[drawn], found(X[drawn])) == 1


@pytest.mark.parametrize("n_rows", [50_000, 50_001])
def test_many_repeats_make_no_clusters(rng, n_rows):
    assert not found(np.resize(rng.normal(size=(500, 3)), (n_rows, 3))).any()


def test_a_rare_population_gets_its_own_cluster(rng):
    centers = rng.normal(0, 4, (4, 8))
    centers = np.vstack([centers, centers[0] + 10 * np.eye(8)[0]])
    X, y = make_blobs([60_000, 25_000, 10_000, 4900, 100], centers=centers, random_state=0)
    labels = found(X)
    assert labels.max() == 4
    assert f1_score(y == 4, labels == 4) > 0.8


def test_a_few_far_rows_come_before_an_arbitrary_cut(rng):
    X, y = make_circles(1000, noise=0.03, factor=0.4, random_state=0)
    corners = 2.5 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]).repeat(3, axis=0)
    X, y = np.r_[X, rng.normal(corners, 0.05)], np.r_[y, np.arange(2, 6).repeat(3)]
    assert adjusted_rand_score(y, found(X, 6)) == 1


def test_the_largest_difference_comes_first():
    X, y = make_blobs([1000, 1000, 50], centers=[[0, 0], [12, 0], [0, 90]], random_state=0)
    assert_array_equal(found(X, 2), y == 2)


def tags(rng):
    y = rng.integers(3, size=1500)
    return 1.0 * (
        rng.random((1500, 12)) < np.where(np.arange(12) // 4 == y[:, None], 0.8, 0.1)
    ), y


def topics(rng):
    y, words = rng.integers(5, size=600), rng.dirichlet(np.full(1500, 0.1), 6)
    counts = [rng.multinomial(60, 0.3 * words[topic] + 0.7 * words[5]) for topic in y]
    return TfidfTransformer().fit_transform(counts), y


def wines(rng):
    X, y = load_wine(return_X_y=True)
    return scale(X), y


@pytest.mark.parametrize("table", [tags, topics, wines])
def test_groups_that_differ_in_many_columns_come_out_as_by_kmeans(rng, table):
    X, y = table(rng)
    peer = KMeans(y.max() + 1, n_init=5, random_state=0).fit_predict(X)
    ours = adjusted_rand_score(y, found(X, y.max() + 1))
    assert ours > adjusted_rand_score(y, peer) - 0.05  # a unit is never divided


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_membership_is_shared_on_a_border_and_low_far_away(metric):
    X = make_blobs(2000, centers=[[0, 0], [5, 0]], random_state=0)[0]
    clusterer = SOMClusterer(ReSTMap(metric=metric), 2).fit(X)
    own = clusterer.membership(X)
    assert np.mean(own.argmax(axis=1) == clusterer.labels_) > 0.99
    assert np.mean(np.isclose(own.sum(axis=1), 1)) > 0.97
    core, far, partial = clusterer.membership([[-1, 0], [0, 30], [-1, np.nan]])
    assert_allclose([core.max(), partial.max()], 1)
    assert far.max() < 0.01
    across = clusterer.membership(np.linspace([1, 0], [4, 0], 100))
    assert across.min(axis=1).max() > 0.3


def test_membership_knows_only_the_rows_of_the_clusterer():
    X, y = far_blobs()
    clusterer = SOMClusterer(FrozenEstimator(ReSTMap().fit(X))).fit(X[y < 2])
    assert clusterer.membership(X[y == 2]).max() < 0.2
    assert_allclose(SOMClusterer(n_clusters=2).fit(X[:5]).membership(X[:5]).sum(axis=1), 1)


@pytest.mark.parametrize("seed", range(3))
def test_an_idle_state_leaves_the_other_rows_whole(seed):
    X = np.r_[np.zeros((1000, 3)), np.random.default_rng(seed).normal(20, 1, (200, 3))]
    assert_array_equal(found(X), X.any(axis=1))


def test_levels_that_dwarf_the_other_columns_are_clusters(rng):
    y = np.arange(300) % 3
    assert adjusted_rand_score(y, found(np.c_[100 * y, rng.normal(size=(300, 2))])) == 1


@pytest.mark.parametrize(
    ("n_rows", "side"), [(24, None), (30, None), (36, None), (1500, 40)]
)
def test_few_rows_and_fine_maps(rng, n_rows, side):
    y, som = np.arange(n_rows) % 3, side and ReSTMap((side, side), radius_end=0.3)
    X = rng.normal(12 * y[:, None], size=(n_rows, 2))
    assert adjusted_rand_score(y, SOMClusterer(som).fit_predict(X)) == 1


def test_counts_make_no_clusters_under_the_cosine(rng):
    X = rng.poisson(3, (500, 3)) + 1.0
    assert SOMClusterer(ReSTMap(metric="cosine")).fit(X).n_clusters_ == 1
