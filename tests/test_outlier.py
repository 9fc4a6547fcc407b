import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from sksom import ReSTMap, SOMClassifier, SOMClusterer, SOMOutlierDetector


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


@pytest.mark.parametrize("n_rows", [500, 5000])
@pytest.mark.parametrize("n_features", [5, 50])
@pytest.mark.parametrize("centers", [1, 4])
@pytest.mark.parametrize("criterion", ["density", "energy"])
def test_the_false_alarm_rate_holds(n_rows, n_features, centers, criterion):
    X, _ = make_blobs(n_rows + 5000, n_features, centers=centers, random_state=1)
    detector = SOMOutlierDetector(criterion=criterion, random_state=0).fit(X[:n_rows])
    assert 0.03 < flagged(detector, X[n_rows:]) < 0.08


def test_the_rate_holds_for_a_time_series(rng):
    series = lfilter([1], [1, -0.9], rng.normal(size=(6200, 8)), axis=0)[200:]
    detector = SOMOutlierDetector(drift=True, random_state=0).fit(series[:1000])
    assert 0.01 < flagged(detector, series[1000:]) < 0.08


def test_the_rate_holds_for_rows_recorded_twice(rng):
    X, fresh = rng.normal(size=(500, 8)), rng.normal(size=(5000, 8))
    assert (
        0.02 < flagged(SOMOutlierDetector(random_state=0).fit(X.repeat(2, 0)), fresh) < 0.09
    )


@pytest.mark.parametrize("n_rows", [1000, 30_000])
def test_the_rate_holds_for_rows_sorted_by_class(n_rows):
    X, y = make_blobs(n_rows + 5000, 6, centers=10, random_state=0)
    detector = SOMOutlierDetector(random_state=0).fit(X[y[:n_rows].argsort()])
    assert 0.02 < flagged(detector, X[n_rows:]) < 0.08


@pytest.mark.parametrize("share", [0.15, 0.2])
def test_a_machine_that_mostly_idles_may_also_run(rng, share):
    running = rng.random((5000, 1)) < share
    X = np.where(running, rng.normal(5, 1, (5000, 4)), rng.normal(0, 0.05, (5000, 4)))
    assert flagged(SOMOutlierDetector(random_state=0).fit(X[:1000]), X[1000:]) < 0.08


def test_a_rare_category_survives_calibration(rng):
    X = rng.choice(["a", "b"], (300, 2))
    X[7, 0] = "z"
    pipeline = make_pipeline(OneHotEncoder(sparse_output=False), ReSTMap((3, 3)))
    assert SOMOutlierDetector(pipeline).fit(X).score_samples(X).argmin() == 7


def test_a_rare_false_alarm_rate_holds(rng):
    X, fresh = rng.normal(size=(2, 30_000, 3))
    detector = SOMOutlierDetector(false_alarm_rate=0.005, random_state=0).fit(X)
    assert 0.003 < flagged(detector, fresh) < 0.008


@pytest.mark.parametrize("n_outliers", [1, 5])
@pytest.mark.parametrize(("distance", "width"), [(8, 0.01), (30, 5), (1e9, 1)])
def test_strays_in_the_training_data_stay_outliers(rng, n_outliers, distance, width):
    outliers = rng.normal(distance, width, (n_outliers, 4))
    detector = SOMOutlierDetector(random_state=0)
    labels = detector.fit_predict(np.vstack([rng.normal(size=(1000, 4)), outliers]))
    assert (labels[1000:] == -1).all()
    assert 0.02 < flagged(detector, rng.normal(size=(3000, 4))) < 0.09


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(("distance", "width"), [(8, 0.01), (30, 5), (1e9, 1)])
def test_a_remote_group_in_dirty_data_cannot_vouch_for_itself(rng, frozen, distance, width):
    X = np.vstack([rng.normal(size=(1000, 4)), rng.normal(distance, width, (80, 4))])
    som = FrozenEstimator(ReSTMap((4, 4)).fit(X)) if frozen else None
    labels = SOMOutlierDetector(som, contamination=0.1, random_state=0).fit_predict(X)
    assert (labels[1000:] == -1).all()
    assert np.sum(labels == -1) == 108


@pytest.mark.parametrize("criterion", ["density", "energy"])
def test_extreme_rows_get_no_unit(rng, criterion):
    X = np.vstack([rng.normal(size=(1000, 4)), np.full((5, 4), 100)])
    detector = SOMOutlierDetector(criterion=criterion, random_state=0).fit(X)
    assert detector.estimator_.prototypes_.max() < 5
    assert flagged(detector, X[1000:]) == 1


def test_holes_and_gaps_are_novel(rng):
    angle = rng.uniform(0, 2 * np.pi, 2000)
    ring = np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.03, (2000, 2))
    detector = SOMOutlierDetector(random_state=0).fit(ring)
    assert detector.predict([[0, 0], [0.7, 0], [1, 0]]).tolist() == [-1, -1, 1]


def test_a_score_does_not_depend_on_having_seen_the_row(rng):
    X = rng.normal(size=(300, 3))
    detector = SOMOutlierDetector(random_state=0).fit(X)
    assert_allclose(detector.score_samples(X), detector.score_samples(X + 1e-9), atol=1e-5)


def test_repeated_rows_are_normal():
    X = np.tile(np.eye(3), (100, 1))
    for rows in [X, X[:1].repeat(50, axis=0)]:
        detector = SOMOutlierDetector(random_state=0).fit(rows)
        assert flagged(detector, rows) == 0
        assert detector.predict([[5, 5, 5]]) == -1


def test_roc_auc_scoring_of_a_pipeline(rng):
    X = np.vstack([rng.normal(size=(570, 4)), rng.uniform(-8, 8, (30, 4))]) * [1, 9, 99, 1]
    y, order = np.repeat([1, -1], [570, 30]), rng.permutation(600)
    pipeline = make_pipeline(StandardScaler(), SOMOutlierDetector(random_state=0))
    assert (
        cross_val_score(pipeline, X[order], y[order], cv=3, scoring="roc_auc").min() > 0.9
    )


def test_a_frozen_map_is_only_calibrated(rng):
    X, held_out, fresh = rng.normal(size=(3, 2000, 6))
    som = ReSTMap().fit(X)
    prototypes = som.prototypes_.copy()
    detector = SOMOutlierDetector(FrozenEstimator(som), criterion="energy", random_state=1)
    assert 0.03 < flagged(detector.fit(held_out), fresh) < 0.08
    assert_array_equal(detector.score_samples(fresh), som.energy(fresh))
    assert_array_equal(som.prototypes_, prototypes)
    assert som.random_state is None
    assert not hasattr(detector, "partial_fit")


def test_explain_blames_the_faulty_column(rng):
    names = ["flow", "$ cost", "heat", "load"]
    X = pd.DataFrame(rng.normal(size=(1000, 4)) * [1, 10, 100, 1], columns=names)
    odd = X.iloc[[7, 3]] + np.array([[0, 200, 0, 0], [0, 0, 0, 20]])
    scaled_map = make_pipeline(StandardScaler(), ReSTMap())
    detector = SOMOutlierDetector(scaled_map, random_state=0).fit(X)
    shares, units = detector.explain(odd, return_units=True)
    assert shares.idxmax(axis=1).to_dict() == {7: "$ cost", 3: "load"}
    assert (shares.max(axis=1) > 0.8).all()
    assert_allclose(shares.sum(axis=1), 1)
    assert_array_equal(units, detector.estimator_.predict(odd))


def test_explain_keeps_a_polars_frame(rng):
    X = pl.DataFrame(rng.normal(size=(100, 2)), schema=["a", "b"])
    assert SOMOutlierDetector().fit(X).explain(X).columns == ["a", "b"]


def test_p_values_are_uniform_and_agree_with_the_alarms(rng):
    X, fresh = rng.normal(size=(2, 4000, 5))
    detector = SOMOutlierDetector(random_state=0).fit(X)
    p = detector.p_values(fresh)
    assert_allclose(np.quantile(p, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)
    assert_array_equal(p < 0.05, detector.predict(fresh) == -1)
    far = detector.p_values([[6, 0, 0, 0, 0], [12, 0, 0, 0, 0]])
    assert 0 < far[1] < far[0] < 1e-3


@pytest.mark.parametrize("fault", [-40, 15, 500])
@pytest.mark.parametrize("column", ["flow", "power"])
def test_expected_values_are_in_the_users_units(rng, fault, column):
    load = rng.uniform(0, 50, (2200, 1))
    values = load * [1, 3, -1, 0] + [100, 0, 60, 7] + rng.normal(0, 0.3, (2200, 4))
    X = pd.DataFrame(values, columns=["flow", "power", "slack", "room"])
    scaled_map = make_pipeline(StandardScaler(), ReSTMap())
    detector, sound = SOMOutlierDetector(scaled_map, random_state=0).fit(X[:2000]), X[2000:]
    for rows in [sound, sound.assign(**{column: sound[column] + fault})]:
        errors = (detector.expected_values(rows) - sound).abs()
        assert errors.shape == sound.shape
        assert (errors.quantile(0.95) < 2).all()


def test_expected_values_fill_in_and_stay_in_the_maps_space_if_they_must(rng):
    X = rng.normal(size=(500, 1)) + rng.normal(0, 0.01, (500, 2))
    detector = SOMOutlierDetector(random_state=0).fit(X)
    assert_allclose(detector.expected_values([[1, np.nan]])[0, 1], 1, atol=0.05)
    squared = make_pipeline(PolynomialFeatures(include_bias=False), ReSTMap((3, 3)))
    assert SOMOutlierDetector(squared).fit(X).expected_values(X).shape == (500, 5)


def test_expected_values_are_inverted_only_where_that_leads_back(rng):
    X = pd.DataFrame(rng.normal(100, 1, (300, 2)), columns=["a", "b"])
    for steps, level in [
        ([SimpleImputer(), StandardScaler()], 100),
        ([FunctionTransformer(np.log, np.exp)], 100),
        ([FunctionTransformer(np.log), StandardScaler()], 0),
    ]:
        detector = SOMOutlierDetector(make_pipeline(*steps, ReSTMap((3, 3)))).fit(X)
        assert_allclose(detector.expected_values(X).mean(), level, atol=0.5)


def test_a_search_for_the_size_needs_no_scorer_and_no_estimator():
    X, shapes = make_blobs(400, 4, centers=8, random_state=0)[0], [(1, 2), (4, 4)]
    search = GridSearchCV(SOMOutlierDetector(), {"grid_shape": shapes}, cv=2).fit(X)
    assert search.best_estimator_.estimator_.grid_shape_ == (4, 4)
    assert search.score(X) == search.best_estimator_.estimator_.score(X)


@pytest.mark.parametrize("wrapper", [SOMOutlierDetector, SOMClusterer, SOMClassifier])
def test_grid_shape_sizes_the_default_map(rng, wrapper):
    X, y = rng.normal(size=(60, 2)), np.arange(60) % 2
    assert wrapper(grid_shape=(2, 5)).fit(X, y).estimator_.grid_shape_ == (2, 5)
    with pytest.raises(ValueError, match="estimator__grid_shape"):
        wrapper(ReSTMap(), grid_shape=(2, 5)).fit(X, y)
