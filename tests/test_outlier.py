import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sksom import ReSTMap, SOMOutlierDetector


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


@pytest.mark.parametrize("n_rows", [500, 20_000])
@pytest.mark.parametrize("n_features", [5, 50])
@pytest.mark.parametrize("centers", [1, 4])
@pytest.mark.parametrize("criterion", ["density", "energy"])
def test_the_false_alarm_rate_holds(n_rows, n_features, centers, criterion):
    X, _ = make_blobs(n_rows + 5000, n_features, centers=centers, random_state=1)
    detector = SOMOutlierDetector(criterion=criterion, random_state=0).fit(X[:n_rows])
    assert 0.03 < flagged(detector, X[n_rows:]) < 0.08


def test_the_rate_holds_for_a_time_series(rng):
    series = lfilter([1], [1, -0.9], rng.normal(size=(6200, 8)), axis=0)[200:]
    detector = SOMOutlierDetector(random_state=0).fit(series[:1000])
    assert 0.02 < flagged(detector, series[1000:]) < 0.12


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


@pytest.mark.parametrize("n_outliers", [1, 5, 80])
@pytest.mark.parametrize(("distance", "width"), [(8, 0.01), (30, 5), (1e9, 1)])
def test_outliers_in_the_training_data_stay_outliers(rng, n_outliers, distance, width):
    outliers = rng.normal(distance, width, (n_outliers, 4))
    detector = SOMOutlierDetector(random_state=0)
    labels = detector.fit_predict(np.vstack([rng.normal(size=(1000, 4)), outliers]))
    assert (labels[1000:] == -1).all()
    assert 0.02 < flagged(detector, rng.normal(size=(3000, 4))) < 0.09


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


@pytest.mark.parametrize("first_rows", [1, 2, 3, 500])
def test_the_threshold_follows_a_stream(rng, first_rows):
    detector = SOMOutlierDetector(random_state=0)
    detector.partial_fit(rng.normal(size=(first_rows, 4)))
    for mean, deviation, n_batches in [(0, 1, 60), (20, 3, 150)]:
        for _ in range(n_batches):
            detector.partial_fit(rng.normal(mean, deviation, (100, 4)))
        assert 0.02 < flagged(detector, rng.normal(mean, deviation, (3000, 4))) < 0.08
        assert flagged(detector, rng.normal(mean + 5 * deviation, 1, (100, 4))) == 1


def test_a_stream_does_not_learn_its_rare_outliers(rng):
    detector = SOMOutlierDetector(random_state=0).fit(rng.normal(size=(1000, 4)))
    for _ in range(30):
        detector.partial_fit(np.vstack([rng.normal(size=(98, 4)), np.full((2, 4), 1e4)]))
    assert detector.predict(np.full((1, 4), 1e4)) == -1
    assert detector.estimator_.prototypes_.max() < 5
    assert 0.03 < flagged(detector, rng.normal(size=(3000, 4))) < 0.08
