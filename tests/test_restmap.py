"""What a fitted map answers, and how it treats its input."""

import itertools
import tracemalloc

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import cosine_distances

from sksom import ReSTMap
from sksom._input.checks import check_grid_shape
from sksom.metrics import quantization_error

METRICS = ["euclidean", "sqeuclidean", "cosine"]
SOLVERS = ["batch", "sgd", "adam"]


def assert_finite_answers(som, X):
    answers = [som.prototypes_, som.energy(X), som.score_samples(X)]
    answers += som.history_.values()
    for output in ["distances", "activities", "log_activities", "coordinates"]:
        answers.append(som.set_params(output=output).transform(X))
    assert all(np.isfinite(answer).all() for answer in answers)


@pytest.mark.parametrize("metric", METRICS)
def test_answers_follow_the_fitted_attributes(rng, metric):
    X, new = rng.normal(size=(200, 3)), rng.normal(size=(50, 3))
    som = ReSTMap((4, 5), topology="hexagonal", metric=metric, radius_end=0.9).fit(X)
    d = naive.distances(new, som.prototypes_, metric)
    logs = som.activity_offsets_ - som.selectivities_ * d
    c = logs @ naive.neighborhood(naive.grid_distances(4, 5, "hexagonal"), 0.9).T

    assert_allclose(som.transform(new), d)
    assert_allclose(som.set_params(output="log_activities").transform(new), logs)
    assert_allclose(som.set_params(output="activities").transform(new), np.exp(logs))
    assert_allclose(som.energy(new), c.max(axis=1), atol=1e-8)
    assert_array_equal(som.predict(new), d.argmin(axis=1))
    som.set_params(assign="energy", output="coordinates")
    assert_array_equal(som.predict(new), c.argmax(axis=1))
    assert_array_equal(som.transform(new), som.unit_coordinates_[c.argmax(axis=1)])
    assert som.get_feature_names_out().tolist() == ["restmap_x", "restmap_y"]


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_give_consistent_finite_maps(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features = rng.choice([1, 2, 7, 129, 5000]), rng.choice([1, 2, 9, 130])
    dtype = np.dtype(rng.choice(["f4", "f8", ">f4", "f2", "i8", "u1", "?"]))
    scale = 10.0 ** rng.integers(-12, 13) if dtype.char in "fd" else 1
    X = (scale * rng.uniform(0, 9, (n_rows, n_features)).round(seed % 3)).astype(dtype)
    X = np.asfortranarray(X) if seed % 2 else X
    X.flags.writeable = False
    choices = {
        "topology": ["rectangular", "hexagonal"],
        "boundary": ["zpc", "periodic"],
        "metric": METRICS,
        "solver": SOLVERS,
        "init": ["pca", "sample", "random"],
        "assign": ["nearest", "energy"],
        "self_adaptation": ["late", "always", "never"],
        "softmax_beta": [None, None, 50],
    }
    params = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    som = ReSTMap((2 * rng.integers(1, 4), rng.integers(1, 8)), **params)
    som.set_params(max_iter=12, random_state=seed)
    learn = som.partial_fit if seed % 4 == 0 else som.fit
    learn(X, sample_weight=rng.exponential(size=n_rows) if seed % 5 == 0 else None)

    expected_dtype = np.float32 if dtype.char in "ef" else np.float64
    assert som.prototypes_.dtype == som.transform(X).dtype == expected_dtype
    assert_array_equal(som.labels_, som.predict(X))
    assert_finite_answers(som, X)


DEGENERATE = {
    "one feature": ((5, 5), np.arange(30.0)[:, None]),
    "one row": ((5, 5), np.array([[1.0, 2.0]])),
    "a chain": ((1, 9), np.eye(12)),
    "one unit": ((1, 1), np.eye(12)),
    "more units than rows": ((12, 14), np.sin(np.arange(153.0)).reshape(51, 3)),
    "equal rows": ((5, 5), np.full((20, 3), 0.1)),
    "zeros": ((5, 5), np.zeros((20, 3))),
    "a constant column": ((5, 5), np.c_[np.arange(20.0), np.ones(20)]),
}


@pytest.mark.parametrize("name", DEGENERATE)
@pytest.mark.parametrize(("solver", "metric"), list(itertools.product(SOLVERS, METRICS)))
def test_degenerate_input(name, solver, metric):
    shape, X = DEGENERATE[name]
    som = ReSTMap(shape, solver=solver, metric=metric, max_iter=20, random_state=0)
    assert_finite_answers(som.fit(X), X)
    assert_finite_answers(som.partial_fit(X + 1), X)


@pytest.mark.parametrize(
    "params",
    [
        {"max_iter": 1},
        {"radius_end": 0},
        {"radius_start": 0},
        {"phases": (1, 1, 1)},
        {"schedule": "energy", "radius_end": 0, "plateau_window": np.uint8(2)},
    ],
    ids=str,
)
def test_extreme_parameters(digits, params):
    assert_finite_answers(ReSTMap(**params).fit(digits), digits)


def test_cosine_ignores_lengths():
    som = ReSTMap((1, 2), metric="cosine").fit(np.eye(2))
    som.prototypes_ = np.array([[10.0, 0.0], [1.0, 1.0]])
    assert som.predict([[1.0, 0.0]]) == 0
    assert quantization_error(som, [[1.0, 0.0]]) == 0
    X = [[0, 0], [1e-20, 0], [-3, 1]]
    expected = cosine_distances([[0, 0], [1, 0], [-3, 1]], som.prototypes_)
    assert_allclose(som.transform(X), expected, atol=1e-12)


def test_prototypes_are_at_distance_zero_from_themselves(digits):
    som = ReSTMap().fit(digits.astype(np.float32))
    assert not np.diag(som.transform(som.prototypes_)).any()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-6, 0), (1e6, 0)])
def test_scale_and_offset_do_not_matter(rng, solver, scale, offset):
    X = rng.normal(size=(500, 4))
    som = ReSTMap((5, 6), solver=solver, max_iter=40, random_state=0)
    assert np.mean(som.fit_predict(X) == som.fit_predict(X * scale + offset)) > 0.99


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.int64),
        lambda X: X.astype(object),
        lambda X: X.tolist(),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]),
    ],
)
def test_the_form_of_the_input_does_not_matter(digits, convert):
    X = digits[:400] * 15
    expected = ReSTMap((4, 4)).fit(X).prototypes_
    assert_array_equal(ReSTMap((4, 4)).fit(convert(X)).prototypes_, expected)


def test_fitting_twice_is_one_fresh_fit(digits):
    som = ReSTMap(random_state=0).fit(digits[:50, :9]).partial_fit(digits[:9, :9])
    fresh = ReSTMap(random_state=0).fit(digits)
    assert_array_equal(som.fit(digits).score_samples(digits), fresh.score_samples(digits))
    assert som.n_iter_ == fresh.n_iter_


@pytest.mark.parametrize("metric", METRICS)
def test_arguments_and_the_global_generator_are_left_alone(rng, metric):
    X, weights, init = rng.normal(size=(50, 3)), rng.uniform(size=50), np.eye(4, 3)
    copies = [X.copy(), weights.copy(), init.copy()]
    generator = np.random.get_state()  # noqa: NPY002
    ReSTMap((2, 2), metric=metric, init=init).fit(X, sample_weight=weights).transform(X)
    np.testing.assert_equal([X, weights, init], copies)
    np.testing.assert_equal(np.random.get_state(), generator)  # noqa: NPY002


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_memory_stays_far_below_the_data(rng, dtype):
    X = rng.integers(0, 255, (400_000, 200), np.uint8).astype(dtype)
    ReSTMap(max_iter=2).fit(X[:100])  # the compiler allocates too
    tracemalloc.start()
    quantization_error(ReSTMap((20, 20), max_iter=4, n_jobs=2).fit(X), X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 160e6  # a float32 copy takes 320 MB, and rows x units 640 MB


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([[1, np.inf]], "infinity"),
        ([[1, np.nan]], "NaN"),
        ([[1, None]], "NaN"),
        ([["a", "b"]], "string"),
        (pd.DataFrame({"size": [1], "kind": ["a"]}), "string"),
        (pd.DataFrame({"size": [1], "day": pd.to_datetime(["2020-01-01"])}), "'day'"),
        (np.float32([[1, 0], [1, 1e-25]]), "Rescale"),
        (np.ma.masked_equal([[1, 2]], 2), "NaN"),
        (np.array([["2020-01-01"]], "datetime64[D]"), "must hold numbers"),
        (np.empty((0, 3)), "0 sample"),
        (np.arange(5), "2D"),
        (np.float32([[1e20, 0]]), "convert it to float64"),
        ([[1e-200, 0]], "Rescale"),
    ],
)
def test_bad_input_is_refused(X, cause):
    som = ReSTMap()
    with pytest.raises(ValueError, match=cause):
        som.fit(X)
    with pytest.raises(NotFittedError):
        som.predict([[1, 2]])


@pytest.mark.parametrize(
    "params",
    [
        {"grid_shape": (0, 3)},
        {"grid_shape": (2.5, 3)},
        {"grid_shape": (2, 3, 4)},
        {"grid_shape": 5},
        {"grid_shape": (5000, 5000)},
        {"grid_shape": (1, 10**5)},
        {"radius_start": 1, "radius_end": 2},
        {"radius_end": np.inf},
        {"phases": (0.5, 0.2, 1)},
        {"init": np.zeros((3, 3))},
        {"init": np.full((100, 3), np.nan)},
        {"activity_spread": 1},
        {"n_jobs": 0},
    ],
    ids=lambda params: next(iter(params)),
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        ReSTMap(**params).fit(np.eye(3))


def test_parameters_changed_after_fit_are_checked():
    som = ReSTMap((2, 2)).fit(np.eye(3))
    with pytest.raises(ValueError, match="output"):
        som.set_params(output="distance").transform(np.eye(3))
    with pytest.raises(ValueError, match="cannot change"):
        som.set_params(output="distances", metric="cosine").partial_fit(np.eye(3))


def test_an_interrupted_fit_leaves_the_earlier_model(digits, monkeypatch):
    som = ReSTMap((3, 3)).fit(digits)
    before = som.score_samples(digits)

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("sksom._restmap.fit.take_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        som.set_params(grid_shape=(2, 2)).fit(digits[:, :5])
    assert_array_equal(som.score_samples(digits), before)


@pytest.mark.parametrize("verbose", [False, True])
def test_the_progress_bar(capsys, verbose):
    ReSTMap(verbose=verbose, tol=0).fit(np.eye(3))
    assert ("40/40" in capsys.readouterr().err) == verbose


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_no_steps_keep_a_codebook_and_take_the_rest_from_the_rows(
    rng, metric, dtype, method
):
    X, codebook = rng.normal(size=(300, 3)).astype(dtype), rng.normal(0, 3, (6, 3))
    som = ReSTMap((2, 3), metric=metric, init=codebook, max_iter=0, output="log_activities")
    getattr(som, method)(X)
    assert_array_equal(som.prototypes_, codebook)
    som.set_params(warm_start=True).fit(X)
    assert_array_equal(som.prototypes_, codebook)
    assert_array_equal(som.labels_, naive.distances(X, codebook, metric).argmin(axis=1))
    assert_allclose(som.transform(X).mean(axis=0), np.log(0.1), rtol=1e-4)
    assert np.isfinite([som.energy(X), som.score_samples(X)]).all()
    assert som.n_iter_ == len(som.history_["radius"]) == 0


def test_a_reused_codebook_answers_as_its_map_did_and_streams_on(digits):
    trained = ReSTMap((5, 5)).fit(digits[:500])
    som = ReSTMap((5, 5), init=trained.prototypes_, max_iter=0).fit(digits[:500])
    assert_allclose(som.energy(digits), trained.energy(digits))
    assert_allclose(som.score_samples(digits), trained.score_samples(digits))
    assert som.partial_fit(digits[500:600]).history_["radius"].tolist() == [
        trained.history_["radius"][-1]
    ]


def test_a_fitted_map_outlives_the_next_fit(digits):
    som = ReSTMap((3, 3)).fit(digits)
    fitted, labels = som.__sksom_map__(), som.labels_
    som.fit(digits[:, :5])
    assert_array_equal(fitted.predict(digits), labels)


@pytest.mark.parametrize(
    ("accepted", "refused", "n_features"),
    [((1, 4000), (1, 4001), 2), ((438, 438), (439, 439), 2), ((10, 10), (10, 11), 335_544)],
)
def test_a_map_beyond_the_limits_is_refused(accepted, refused, n_features):
    assert check_grid_shape(accepted, n_features) == accepted
    with pytest.raises(ValueError, match=r"too large.*The limit is"):
        ReSTMap(refused).fit(np.eye(2, n_features))
