"""What simple detectors see, the map must see: at any width and in raw tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from sksom import ReSTMap, SOMImputer, SOMOutlierDetector, SOMRegressor, TableEncoder


def fitted(X, **options):
    return SOMOutlierDetector(random_state=0, **options).fit(X)


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


def auroc(model, normal, novel):
    is_normal = np.arange(len(normal) + len(novel)) < len(normal)
    return roc_auc_score(is_normal, model.score_samples(np.vstack([normal, novel])))


def twin_sensors(rng, n_rows, n_features):
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1] = X[:, 0] + rng.normal(0, 0.014, n_rows)
    return X


def hidden(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("n_features", [20, 34, 140, 300])
def test_a_broken_relation_is_flagged_and_blamed_at_any_width(rng, n_features):
    X, normal = np.split(twin_sensors(rng, 2500, n_features), [2000])
    detector, broken = fitted(X), normal + 0.5 * np.eye(n_features)[1]
    assert 0.02 < flagged(detector, normal) < 0.09
    assert flagged(detector, broken) == 1
    assert np.mean(detector.explain(broken).argmax(axis=1) < 2) > 0.95


@pytest.mark.parametrize("n_features", [20, 200])
def test_missing_values_hide_no_broken_relation(rng, n_features):
    X, normal = np.split(twin_sensors(rng, 2500, n_features), [2000])
    som = ReSTMap().fit(hidden(X, 0.05, rng))
    normal[:, 5] = np.nan
    assert auroc(som, normal, normal + 0.5 * np.eye(n_features)[1]) > 0.99


@pytest.mark.parametrize("n_features", [10, 200])
def test_a_stream_keeps_a_relation(rng, n_features):
    som, X = ReSTMap((5, 5), random_state=0), twin_sensors(rng, 4500, n_features)
    for batch in np.split(X[:4000], [1, 10, 100, *range(400, 4000, 300)]):
        som.partial_fit(batch)
    assert auroc(som, X[4000:], X[4000:] + 0.5 * np.eye(n_features)[1]) > 0.98


@pytest.mark.parametrize("n_features", [64, 65, 128, 129, 182, 500, 1025])
def test_more_noise_among_many_factors_shows_at_any_width(rng, n_features):
    loadings = rng.normal(size=(28, n_features))

    def rows(n_rows, noise):
        X = rng.normal(size=(n_rows, 28)) @ loadings
        return X + rng.normal(0, noise, X.shape)

    assert auroc(ReSTMap().fit(rows(3000, 0.5)), rows(500, 0.5), rows(500, 0.7)) > 0.9


@pytest.mark.parametrize("form", ["torch", "sparse"])
def test_the_pool_watches_on_every_back_end(rng, form):
    X = rng.normal(size=(600, 40)) @ rng.normal(size=(40, 1100))
    X += rng.normal(0, 0.1, X.shape)
    som, rows = ReSTMap((2, 2)).fit(X[:500]), X[500:] + rng.normal(0, 0.1, (100, 1100))
    expected = som.score_samples(rows)
    assert np.median(expected) < som.score_samples(X[500:]).min()
    if form == "torch":
        found = som.set_params(backend="torch").score_samples(rows)
    else:
        found = som.score_samples(sparse.csr_array(rows))
    assert_allclose(found, expected, rtol=1e-6)


def test_fit_predict_finds_the_odd_rows_of_a_table(rng):
    X = rng.normal(size=(1000, 50))
    X[:10] *= 2
    detector = SOMOutlierDetector(random_state=0)
    assert (detector.fit_predict(X)[:10] == -1).all()
    assert set(detector.score_samples(X).argsort()[:10]) == set(range(10))


def test_a_map_ranks_its_own_odd_rows_low(rng):
    X = rng.normal(size=(1000, 200))
    X[:10] *= 2
    assert auroc(ReSTMap().fit(X), X[10:], X[:10]) > 0.8


@pytest.mark.parametrize("seed", range(10))
def test_one_column_of_counts_keeps_the_rate(seed):
    X, fresh = np.random.default_rng(seed).poisson(0.5, (2, 2000, 1))
    detector = fitted(X, false_alarm_rate=0.01)
    assert flagged(detector, fresh) < 0.025
    assert detector.predict([[12]]) == -1


@pytest.mark.parametrize("seed", range(20))
def test_the_rate_holds_for_any_discrete_table(seed):
    rng = np.random.default_rng(seed)
    kinds, sizes = rng.integers(3, size=rng.choice([1, 2, 4, 10])), rng.uniform(0.1, 3, 10)
    n_rows, rate = rng.choice([500, 2000]), rng.choice([0.01, 0.05])
    draws = [
        lambda size, n: rng.poisson(size, n),
        lambda size, n: rng.random(n) < size / 6,
        lambda size, n: rng.normal(0, size, n).round(),
    ]
    X = np.transpose(
        [draws[k](s, n_rows + 5000) for k, s in zip(kinds, sizes, strict=False)]
    )
    detector = fitted(X[:n_rows], false_alarm_rate=rate)
    error = (rate / n_rows + rate / 5000) ** 0.5  # of the threshold, and of the count
    assert flagged(detector, X[n_rows:]) < rate + 4 * error


def test_complete_rows_are_normal_where_most_rows_lack_some_columns(rng):
    X, fresh = rng.normal(size=(2, 2000, 8))
    X[:1760, :3] = np.nan
    detector = fitted(X)
    assert 0.015 < flagged(detector, fresh) < 0.08
    assert 0.03 < flagged(detector, fresh * np.r_[[np.nan] * 3, [1] * 5]) < 0.08


@pytest.mark.parametrize("seed", range(3))
def test_a_sluggish_sensor_that_jumps_is_flagged(seed):
    X = np.random.default_rng(seed).normal(size=(2500, 4))
    X[:, 0] = lfilter([(1 - 0.99**2) ** 0.5], [1, -0.99], X[:, 0])
    assert flagged(fitted(X[:2000]), X[2000:] + np.array([8, 0, 0, 0])) > 0.99


def test_the_order_of_the_rows_plays_no_part(rng):
    X, fresh = rng.normal(size=(2, 1000, 4))
    detector = fitted(X[np.argsort(X.sum(axis=1) + rng.normal(0, 0.3, 1000))])
    assert flagged(detector, fresh + 9) == 1
    assert_allclose(detector.p_values(fresh), fitted(X).p_values(fresh), atol=1e-6)


@pytest.mark.parametrize("n_levels", [2, 3, 12])
def test_an_unseen_level_is_flagged_and_blamed(rng, n_levels):
    X = pd.DataFrame(rng.normal(size=(2200, 4)), columns=[*"abcd"])
    X["kind"] = rng.choice([f"k{at}" for at in range(n_levels)], 2200)
    model = make_pipeline(TableEncoder(), SOMOutlierDetector(random_state=0)).fit(X[:2000])
    new = X[2000:].assign(kind="other")
    assert flagged(model, new) > 0.95
    blamed = model[-1].explain(model[0].transform(new)).argmax(axis=1)
    assert np.mean(blamed >= 4) > 0.95


def test_an_unseen_level_upsets_no_prediction_and_no_other_cell(rng):
    X = pd.DataFrame({"a": rng.normal(size=1200), "kind": rng.choice([*"pqrs"], 1200)})
    X["b"] = X["a"] + rng.normal(0, 0.1, 1200)
    new, known = X[1000:].assign(kind="other"), X[:1000].mask(rng.random((1000, 3)) < 0.05)
    regressor = make_pipeline(TableEncoder(), SOMRegressor(random_state=0))
    assert regressor.fit(known, X["b"][:1000]).score(new, new["b"]) > 0.95
    imputer = SOMImputer(make_pipeline(TableEncoder(), ReSTMap())).fit(known)
    filled = imputer.transform(new.assign(b=np.nan))
    assert (filled["kind"] == "other").all()
    assert np.std(filled["b"] - new["b"]) < 0.2


def test_a_flags_third_level_is_missing_to_a_regressor_and_no_number_is(rng):
    X = pd.DataFrame({"a": rng.normal(size=900), "on": rng.choice(2, 900, p=[0.7, 0.3])})
    y, plain = X["a"] + 3 * X["on"], SOMRegressor(random_state=0)
    rows = np.array([[0, 2 - 1e-6], [0, 2], [0, 2 + 1e-6]])
    assert np.ptp(plain.fit(X.to_numpy(), y).predict(rows)) < 1e-4
    X["on"] = X["on"].map({0: "no", 1: "yes"})
    encoded = make_pipeline(TableEncoder(), plain).fit(X, y)
    unknown, missing = (encoded.predict(X[:50].assign(on=v)) for v in ("maybe", ""))
    np.testing.assert_array_equal(unknown, missing)


def test_a_value_far_beyond_the_training_range_stays_far(rng):
    X, later = rng.normal(50, 5, (1000, 100)), rng.normal(50, 5, (200, 100))
    model = make_pipeline(TableEncoder(), SOMOutlierDetector(random_state=0)).fit(X)
    later[:, 7] = 500
    assert flagged(model, later) == 1
    assert_allclose(model[0].inverse_transform(model[0].transform(later)), later)


def test_a_third_level_of_a_flag_is_not_extrapolated_to(rng):
    X = pd.DataFrame({"a": rng.normal(size=600), "kind": rng.choice([*"ppq"], 600)})
    model = make_pipeline(TableEncoder(), SOMRegressor(random_state=0))
    predicted = model.fit(X, 10.0 * (X["kind"] == "q")).predict(X.assign(kind="other"))
    assert -0.1 < predicted.min() <= predicted.max() < 10.1


@pytest.mark.parametrize("n_features", [300, 1100])
def test_a_fault_shows_with_few_wide_rows(rng, n_features):
    X = rng.normal(size=(600, 3)) @ rng.normal(size=(3, n_features))
    X += rng.normal(0, 0.3, X.shape)
    detector, normal = fitted(X[:300]), X[300:]
    assert flagged(detector, normal) < 0.1
    assert flagged(detector, normal + 2.4 * (np.arange(n_features) < 5)) > 0.9
