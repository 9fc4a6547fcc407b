"""Wide rows train along their leading axes, and lose nothing by it."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sksom import ReSTMap
from sksom._restmap.subspace import Subspace
from sksom.metrics import quantization_error, topographic_error


def embeddings(rng, n_rows, n_features=200, decay=0.7):
    """Twenty topics, in a spectrum that falls as a power."""
    rows = rng.normal(size=(20, n_features))[rng.integers(20, size=n_rows)]
    rows = (rows + rng.normal(size=rows.shape)) / np.arange(1, n_features + 1) ** decay
    return rows @ np.linalg.qr(rng.normal(size=(n_features, n_features)))[0] + 0.1


@pytest.fixture
def in_full(monkeypatch):
    def fit(som, X):
        with monkeypatch.context() as patched:
            patched.setattr(Subspace, "of", lambda *_: None)
            return ReSTMap(**som.get_params()).fit(X)

    return fit


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "correlation"])
@pytest.mark.parametrize("decay", [0.7, 0], ids=["steep", "flat"])
def test_the_map_is_as_good_and_its_labels_exact(rng, in_full, metric, decay):
    X = embeddings(rng, 6000, 300, decay).astype(np.float32)
    som = ReSTMap((8, 8), metric=metric, random_state=0).fit(X)
    full = in_full(som, X)
    assert not np.allclose(som.prototypes_, full.prototypes_)
    assert quantization_error(som, X) < 1.01 * quantization_error(full, X)
    assert topographic_error(som, X) < topographic_error(full, X) + 0.05
    rows = naive.directions(X[:300].astype(float), metric)
    assert_array_equal(
        som.labels_[:300], naive.distances(rows, som.prototypes_, metric).argmin(1)
    )


def test_prototypes_keep_the_directions_beyond_the_axes(rng):
    X = embeddings(rng, 3000)
    group = X[:, 0] > np.median(X[:, 0])
    X[:, 0] += 30 * group
    X[:, 1] = 1e-4 * group
    som = ReSTMap((4, 4)).fit(X)
    assert np.median(abs(som.prototypes_[som.labels_, 1] - X[:, 1])) < 1e-5


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_weight_is_a_repeated_row_and_sparse_is_dense(rng, metric):
    X, weights = embeddings(rng, 150, 1100).clip(0.12) - 0.12, rng.integers(3, size=150)
    som = ReSTMap((3, 3), metric=metric)
    expected = som.fit(rng.permutation(X.repeat(weights, axis=0))).prototypes_
    for rows in (X, sparse.csr_array(X)):
        assert_allclose(
            som.fit(rows, sample_weight=weights).prototypes_, expected, atol=1e-6
        )


def test_an_offset_costs_single_precision_nothing(rng):
    X = embeddings(rng, 2000).astype(np.float32)
    near, far = (quantization_error(ReSTMap((5, 5)).fit(M), M) for M in (X, X + 1000))
    assert far == pytest.approx(near, rel=0.01)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_distinct", [1, 2, 3])
def test_a_few_distinct_rows_get_their_units(rng, metric, n_distinct):
    X = rng.normal(size=(n_distinct, 200)).repeat(5, axis=0)
    assert quantization_error(ReSTMap((3, 3), metric=metric).fit(X), X) < 0.01


def test_a_stream_goes_on_from_what_the_fit_has_learned(rng):
    X = embeddings(rng, 3000)
    som = ReSTMap((6, 6)).fit(X)
    before = quantization_error(som, X)
    assert quantization_error(som.partial_fit(X[:1]), X) < 1.001 * before


def test_the_axes_follow_the_weights(rng, in_full):
    X, weights = np.zeros((2000, 300)), np.r_[np.ones(200), np.full(1800, 1e-4)]
    X[200:, :150] = rng.normal(size=(1800, 150))
    X[:200, 150:] = rng.normal(size=(200, 150)) / np.arange(1, 151)
    som = ReSTMap((4, 4)).fit(X, sample_weight=weights)
    expected = quantization_error(in_full(som, X[:200]), X[:200])
    assert quantization_error(som, X[:200]) < 1.03 * expected
