"""Life inside scikit-learn."""

import importlib.util
import inspect
import pickle

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sksom import (
    ReSTMap,
    SOCOMClusterer,
    SOMClassifier,
    SOMClusterer,
    SOMImputer,
    SOMOutlierDetector,
    SOMRegressor,
    TableEncoder,
)

pytestmark = pytest.mark.usefixtures("as_shipped")
HAS_TORCH = importlib.util.find_spec("torch") is not None
ESTIMATORS = [ReSTMap(), SOMOutlierDetector(), SOMClusterer(), SOMClassifier()]
ESTIMATORS += [SOMRegressor(), SOMImputer(), TableEncoder()]
ESTIMATORS += [SOCOMClusterer(max_iter=10)] * HAS_TORCH
ON_TORCH = [ReSTMap(backend="torch")] * HAS_TORCH
TRANSFORMERS = [ReSTMap(), ReSTMap(output="coordinates"), SOMImputer(), TableEncoder()]
TRANSFORMERS += [
    SOCOMClusterer(max_iter=3, output=o) for o in ("distances", "embedding")
] * HAS_TORCH


def answers(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


@estimator_checks.parametrize_with_checks(ESTIMATORS + ON_TORCH)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_column_names(estimator):
    name = type(estimator).__name__
    estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("som", TRANSFORMERS, ids=str)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_output_names(check, som):
    check(type(som).__name__, som)


def test_a_parallel_grid_search_over_a_pipeline():
    pipeline = make_pipeline(
        StandardScaler(), ReSTMap(output="activities"), LogisticRegression()
    )
    grid = {"restmap__grid_shape": [(1, 1), (5, 5)]}
    search = GridSearchCV(pipeline, grid, n_jobs=2).fit(*load_iris(return_X_y=True))
    assert search.best_params_ == {"restmap__grid_shape": (5, 5)}
    assert search.best_score_ > 0.85


@pytest.mark.parametrize("solver", ["batch", "adam"])
def test_a_stored_stream_goes_on_exactly(digits, solver):
    som = ReSTMap(solver=solver, random_state=0).partial_fit(digits[:200])
    copies = [
        pickle.loads(pickle.dumps(som)),
        skops.io.loads(skops.io.dumps(som), trusted=["sksom.ReSTMap"]),
    ]
    expected = som.partial_fit(digits[200:400]).score_samples(digits)
    for copy in copies:
        assert_array_equal(
            copy.partial_fit(digits[200:400]).score_samples(digits), expected
        )


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_a_stored_model_holds_no_private_class(estimator, tmp_path):
    X, y = load_iris(return_X_y=True)
    fitted = clone(estimator).fit(X, y)
    trusted = ["sksom.ReSTMap", f"sksom.{type(fitted).__name__}"]
    loaded = skops.io.loads(skops.io.dumps(fitted), trusted=trusted)
    assert_array_equal(answers(loaded, X), answers(fitted, X))
    joblib.dump(fitted, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(answers(mapped, X), answers(fitted, X))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_a_class_shows_its_source_and_is_stored_under_its_public_name(estimator):
    kind = type(estimator)
    assert "def fit(" in inspect.getsource(kind)
    fitted = clone(estimator).fit(*load_iris(return_X_y=True))
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        stored = pickle.dumps(fitted, protocol)
        assert b"sksom." not in stored
        assert type(pickle.loads(stored)) is kind


def test_a_newer_format_is_refused():
    state = ReSTMap().fit(np.eye(3)).__getstate__()
    state["format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade sksom"):
        ReSTMap().__setstate__(state)
