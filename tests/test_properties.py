"""Random, awkward tables give finite answers or a clear error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sksom import ReSTMap, SOMClassifier, SOMClusterer, SOMOutlierDetector

CLEAR_ERRORS = (
    "from sparse|only missing values|nothing to learn|non-zero|all zero|Rescale X"
)
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*have no value at all"),
    pytest.mark.usefixtures("as_shipped"),
]


def awkward_table(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    X = rng.normal(pick(0, 0, 100), size=(pick(1, 2, 7, 40, 200), pick(1, 2, 5, 20, 70)))
    X = pick(X, X, X.round(), X[rng.integers(pick(1, 3), size=len(X)) % len(X)])
    X[:, 0] *= pick(1, 1, 0, 100)
    dtype = np.dtype(pick("f8", "f8", "f4", "f4", "f2", "i4", "u1", "?", ">f8"))
    if dtype.kind == "f":
        X *= 10.0 ** rng.integers(-12, 13) if dtype.itemsize > 2 else 1
        X[rng.random(X.shape) < pick(0, 0.05, 0.5)] = np.nan
    X = (abs(X) % 200 if dtype.kind == "u" else X).astype(dtype)
    layouts = [X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[::-1, ::2]]
    if dtype in ("f4", "f8"):
        widened = sparse.hstack(
            [sparse.csr_array(X), sparse.csr_array((len(X), 1100), dtype=dtype)]
        )
        layouts += [sparse.csc_array(X), widened]
    weights = pick(
        None, None, rng.integers(3, size=len(X)), 10 ** rng.uniform(-6, 6, len(X))
    )
    options = {
        "grid_shape": pick((1, 1), (1, 4), (4, 3), "auto"),
        "topology": pick("rectangular", "hexagonal"),
        "metric": pick("euclidean", "sqeuclidean", "cosine", "manhattan"),
        "solver": pick("batch", "batch", "sgd", "adam"),
        "assign": pick("nearest", "nearest", "energy"),
        "output": pick("distances", "activities", "coordinates"),
    }
    return pick(*layouts), weights, ReSTMap(max_iter=12, random_state=0, **options)


def refusal_or_nothing(fit, *args, **kwargs):
    try:
        fit(*args, **kwargs)
    except ValueError as error:
        return error
    return None


def assert_clear(error):
    with pytest.raises(ValueError, match=CLEAR_ERRORS):
        raise error


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


@pytest.mark.parametrize("seed", range(150))
def test_a_map(seed):
    X, weights, som = awkward_table(np.random.default_rng(seed))
    before = dense(X).copy()
    if error := refusal_or_nothing(som.fit, X, sample_weight=weights):
        return assert_clear(error)
    assert_array_equal(som.labels_, som.predict(X))
    som.partial_fit(X)
    for method in [som.transform, som.energy, som.score_samples, som.impute]:
        assert np.isfinite(dense(method(X))).all()
    assert_array_equal(dense(X), before)


@pytest.mark.parametrize("seed", range(150, 175))
def test_the_wrappers(seed):
    X, _, som = awkward_table(np.random.default_rng(seed))
    if error := refusal_or_nothing(som.fit, X):
        return assert_clear(error)
    detector, y = SOMOutlierDetector(som, random_state=0).fit(X), np.arange(X.shape[0]) % 2
    assert np.isfinite(detector.decision_function(X)).all()
    assert_allclose(detector.explain(X).sum(axis=1), 1, rtol=1e-5)
    assert_allclose(SOMClassifier(som).fit(X, y).predict_proba(X).sum(axis=1), 1)
    clusterer = SOMClusterer(som, random_state=0).fit(X)
    assert_array_equal(clusterer.predict(X), clusterer.labels_)
