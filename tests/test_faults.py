"""Interruptions, rejected batches, concurrent use, and scikit-learn's callbacks."""

import _thread
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import parse as parse_version
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import sksom
from sksom import ReSTMap, SOMClassifier, SOMClusterer, SOMOutlierDetector
from sksom._backends.numba import kernels

pytestmark = pytest.mark.usefixtures("as_shipped")
X, y = load_iris(return_X_y=True)
ROUTES_TO_CALLBACKS = parse_version(sklearn.__version__).release >= (1, 10)
ESTIMATORS = [ReSTMap, SOMOutlierDetector, SOMClusterer, SOMClassifier]


@pytest.fixture
def keyboard():
    """A process started in the background ignores Ctrl-C, unless it is told not to."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_ctrl_c_drops_the_waiting_work_and_leaves_no_model(estimator, monkeypatch, rng):
    rows, find, calls = rng.normal(size=(300_000, 8)), kernels.sum_moments, []

    def interrupt_the_last_pass(span, *args):
        if span.X.base is not None and len(span.X) < len(rows):  # not a drawn batch
            calls.append(len(span.X))
            if np.shares_memory(span.X[0], rows[0]):
                _thread.interrupt_main()
        find(span, *args)

    som = ReSTMap((20, 20), max_iter=2, n_jobs=2)
    model = som if estimator is ReSTMap else estimator(som)
    monkeypatch.setattr(kernels, "sum_moments", interrupt_the_last_pass)
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, np.arange(len(rows)) % 2)
    assert sum(calls) < len(rows) / 2
    with pytest.raises(NotFittedError):
        model.predict(rows)


@pytest.mark.parametrize("estimator", [ReSTMap, SOMOutlierDetector])
@pytest.mark.parametrize("batch", [X[:, :3], X * np.inf, X.astype(str), X[:0]])
def test_a_rejected_batch_leaves_the_model_as_it_was(estimator, batch):
    model = estimator(random_state=0).partial_fit(X)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"features|infinity|strings|0 sample"):
        model.partial_fit(batch)
    assert pickle.dumps(model) == before


def test_a_detector_interrupted_after_its_map_has_learned(monkeypatch):
    detector = SOMOutlierDetector(random_state=0).partial_fit(X)
    before = detector.decision_function(X)
    monkeypatch.setattr("sksom._detector.drift.with_map", lambda *_: _thread.exit())
    with pytest.raises(SystemExit):
        detector.partial_fit(X[:20] + 0.01)
    assert_array_equal(detector.decision_function(X), before)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_several_threads_predict_with_one_model(estimator, digits):
    model = estimator(random_state=0).fit(digits[:300], np.arange(300) % 3)
    batches = [
        digits[at::12] * np.where(np.arange(64) == 2 * at + 50, np.nan, 1)
        for at in range(12)
    ]
    with ThreadPoolExecutor(4) as pool:
        for batch, answer in zip(batches, pool.map(model.predict, batches), strict=True):
            assert_array_equal(answer, model.predict(batch))


class Recorder:
    max_propagation_depth = None

    def __init__(self, stop_after=None):
        self.events, self.stop_after = [], stop_after

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        self.events.append(context.task_name)
        return self.events.count("step") == self.stop_after


@pytest.fixture
def callback():
    return pytest.importorskip("sklearn.callback")


@pytest.mark.parametrize("name", [*[e.__name__ for e in ESTIMATORS], "SOCOMClusterer"])
def test_a_callback_follows_the_steps_and_can_stop_them(callback, name):
    bases = (Recorder,)
    if ROUTES_TO_CALLBACKS:
        bases += (callback.AutoPropagatedCallbackMixin, callback.FitCallback)
    recorder = type("Recorder", bases, {})(stop_after=7)
    model = getattr(sksom, name)().set_callbacks(recorder).fit(X, y)
    assert recorder.events == [
        "setup",
        *["step"] * 7,
        *["fit"] * (1 + ("SOM" in name)),
        "teardown",
    ]
    assert getattr(model, "estimator_", model).n_iter_ == 7
    assert len(model.predict(X)) == len(X)


def logs_of(monitor, rows):
    logs = monitor.get_logs()
    return getattr(logs, f"{rows}_scores") if ROUTES_TO_CALLBACKS else logs.data


@pytest.mark.skipif(not ROUTES_TO_CALLBACKS, reason="new in scikit-learn 1.10")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_validation_rows_reach_a_callback(callback, estimator):
    def scorer(model, rows, y=None):
        return sksom.metrics.quantization_scorer(model, rows)

    with sklearn.config_context(enable_metadata_routing=True):
        monitor = callback.ScoringMonitor(scoring_val={"score": scorer})
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model = estimator().set_callbacks(monitor)
        model.fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    scores = [entry["score"] for entry in logs_of(monitor, "val")]
    assert pytest.approx(scorer(model, X[1::2])) in scores


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("routing", [False, True])
def test_an_argument_that_nobody_takes_is_refused(estimator, routing):
    name = "weights"
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        pytest.raises(TypeError, match=name),
    ):
        estimator().fit(X, y, **{name: y})


def test_a_scoring_monitor_sees_the_map_improve_and_does_not_change_it(callback):
    name = "scoring_train" if ROUTES_TO_CALLBACKS else "scoring"
    monitor = callback.ScoringMonitor(
        **{name: {"score": sksom.metrics.quantization_scorer}}
    )
    plain = ReSTMap((5, 5), max_iter=8)
    som = clone(plain).set_callbacks(monitor).fit(X, y)
    scores = [entry["score"] for entry in logs_of(monitor, "train")]
    assert len(scores) == 9
    assert scores[1] < scores[4] < scores[-1] < 0
    assert_allclose(som.prototypes_, plain.fit(X).prototypes_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("code", [9999, 999_999, 99_999_999])
def test_a_small_table_with_a_far_code_gets_its_nearest_units(rng, code, dtype):
    rows = rng.normal(size=(1000, 3)).astype(dtype)
    rows[:300, 0] = code
    som = ReSTMap().fit(rows)
    distances = cdist(rows, som.prototypes_)
    assert_allclose(som.transform(rows), distances, rtol=1e-5, atol=1e-5)
    assert_allclose(distances[np.arange(1000), som.labels_], distances.min(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_zero_rows_unit_does_not_depend_on_the_batch(rng, dtype):
    rows = (rng.exponential(size=(600, 3)) * (rng.random((600, 3)) < 0.2)).astype(dtype)
    som = ReSTMap((5, 5), metric="cosine").fit(rows)
    assert np.array_equal(som.predict(np.tile(rows, (60, 1)))[:600], som.labels_)
    assert np.array_equal(som.predict(rows), som.labels_)
