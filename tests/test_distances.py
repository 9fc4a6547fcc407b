"""What the Manhattan and correlation metrics are chosen for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

from sksom import ReSTMap, SOMClusterer, SOMImputer, SOMOutlierDetector, metrics


@pytest.fixture
def profiles(rng):
    """Three shapes, each row at a level and a scale of its own."""
    kinds = rng.integers(3, size=600)
    shapes = np.sin(np.outer(1 + kinds, np.linspace(0, 3, 12))) + rng.normal(
        0, 0.1, (600, 12)
    )
    return rng.normal(0, 50, (600, 1)) + rng.uniform(1, 9, (600, 1)) * shapes, kinds


@pytest.mark.parametrize("missing", [0, 0.2])
def test_manhattan_prototypes_are_medians(rng, missing):
    X = rng.exponential(size=(2000, 3)) * [1, 5, 0.3]
    X[rng.random(X.shape) < missing] = np.nan
    som = ReSTMap((1, 1), metric="manhattan").fit(X)
    assert_allclose(som.prototypes_[0], np.nanmedian(X, axis=0), rtol=0.03)


@pytest.mark.parametrize("solver", ["batch", "sgd", "adam"])
def test_a_manhattan_map_is_closer_in_its_own_metric(digits, solver):
    ours, usual = (
        ReSTMap((4, 4), metric=metric, solver=solver, random_state=0).fit(digits[:400])
        for metric in ("manhattan", "euclidean")
    )
    errors = [
        cdist(digits[:400], m.prototypes_, "cityblock").min(1).mean() for m in (ours, usual)
    ]
    assert metrics.quantization_error(ours, digits[:400]) == pytest.approx(errors[0])
    assert errors[0] < 0.97 * errors[1]


@pytest.mark.parametrize(
    ("metric", "name"), [("manhattan", "cityblock"), ("correlation",) * 2]
)
def test_measures_and_sparse_rows_use_the_metric(digits, metric, name):
    som = ReSTMap((1, 2), metric=metric).fit(digits[:200])
    assert_allclose(metrics.u_matrix(som), cdist(*som.prototypes_[:, None], name)[0, 0])
    assert_allclose(
        som.transform(sparse.csr_array(digits[:9])),
        cdist(digits[:9], som.prototypes_, name),
    )
    with pytest.raises(ValueError, match="Use metric='cosine'"):
        som.fit(sparse.eye_array(5, 2000))


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_correlation_ignores_a_rows_level_and_scale(rng, profiles, missing, backend):
    if backend == "torch":
        pytest.importorskip("torch")
    X, kinds = profiles
    X[rng.random(X.shape) < missing] = np.nan
    som = ReSTMap((4, 4), metric="correlation", backend=backend).fit(X)
    assert_allclose(som.prototypes_.mean(axis=1), 0, atol=1e-12)
    assert_allclose(clone(som).fit(3 * X + 1e4).prototypes_, som.prototypes_, atol=1e-6)
    assert_allclose(som.score_samples(3 * X + 1e4), som.score_samples(X), atol=1e-5)
    assert_array_equal(som.transform(np.full((1, 12), 0.1)).round(9), 1)
    assert adjusted_rand_score(kinds, SOMClusterer(som, 3).fit_predict(X)) > 0.98


def test_correlation_answers_at_a_rows_own_level_and_scale(rng, profiles):
    X, som = profiles[0], ReSTMap((4, 4), metric="correlation")
    hidden = rng.random(X.shape) < 0.2
    filled = SOMImputer(som).fit_transform(np.where(hidden, np.nan, X))
    assert np.median(abs(filled - X)[hidden]) < 0.5  # the noise's deviation
    detector = SOMOutlierDetector(som, random_state=0).fit(X)
    faulty = X[:20] + 20 * np.eye(12)[4]
    assert (detector.predict(faulty) == -1).all()
    assert np.median(abs(detector.expected_values(faulty) - X[:20])[:, 4]) < 1


def test_correlation_needs_two_features():
    with pytest.raises(ValueError, match="needs 2 features"):
        ReSTMap(metric="correlation").fit(np.arange(9.0)[:, None])


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_rows_with_few_values_are_filled_within_reason(metric):
    X = load_wine().data
    hidden = np.where(np.random.default_rng(1).random(X.shape) < 0.5, np.nan, X)
    filled = ReSTMap((8, 8), metric=metric).fit(hidden).impute(hidden)
    assert abs(filled).max() < 3 * X.max()


def test_rounding_does_not_choose_the_unit_of_two_values(rng):
    X = rng.normal(size=(400, 5)).astype(np.float32)
    som = ReSTMap((4, 4), metric="correlation").fit(X)
    X[:, 2:] = np.nan
    alike = np.sign(X[:, :1] - X[:, 1:2]) == np.sign(np.subtract(*som.prototypes_.T[:2]))
    assert_array_equal(som.predict(X), alike.argmax(axis=1))
