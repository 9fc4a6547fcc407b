"""Monitoring a time series: windows, forward folds, episodes and timestamps."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sksom import ReSTMap, SOMOutlierDetector, TableEncoder

SENSORS = np.eye(20)


def fitted(X, **options):
    options = {"window": 10, "false_alarm_rate": 0.01, "random_state": 0} | options
    return SOMOutlierDetector(**options).fit(X)


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


def run(detector, X, size=50):
    alarms = []
    for start in range(0, len(X), size):
        alarms.extend(detector.predict(X[start : start + size]) == -1)
        detector.partial_fit(X[start : start + size])
    return np.array(alarms)


def sluggish(rng, n_rows, n_sensors, memory):
    noise = rng.normal(0, (1 - memory**2) ** 0.5, (n_rows + 500, n_sensors))
    return lfilter([1], [1, -memory], noise, axis=0)[500:]


@pytest.fixture(scope="module")
def trained():
    X = np.random.default_rng(1).normal(size=(2000, 20))
    return {window: fitted(X, window=window) for window in (None, 10)}


@pytest.fixture
def detector(trained):
    return copy.deepcopy(trained[10])


@pytest.fixture
def normal(rng):
    return lambda n_rows: rng.normal(size=(n_rows, 20))


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("options", [{}, {"window": None, "drift": True}], ids=str)
def test_the_rate_is_about_the_future(rng, memory, options):
    X = sluggish(rng, 8000, 6, memory)
    assert (
        0.01 < flagged(fitted(X[:2000], false_alarm_rate=0.05, **options), X[2000:]) < 0.08
    )


@pytest.mark.parametrize("shift", [2 * SENSORS[3], np.full(20, 0.8)], ids=["one", "all"])
def test_a_weak_lasting_shift_adds_up(trained, normal, shift):
    X = normal(500) + shift
    assert flagged(trained[None], X) < 0.4
    assert flagged(trained[10], X) > 0.7


def test_a_single_spike_is_still_flagged_at_once(detector, normal):
    X = normal(1000)
    X[20::40, 0] = 9
    assert np.mean(detector.predict(X)[20::40] == -1) > 0.9


def test_a_frozen_sensor_is_flagged_blamed_and_not_learned(detector, normal):
    frozen = normal(1500) * (1 - SENSORS[7])
    assert np.mean(detector.explain(frozen)[10:].argmax(axis=1) == 7) > 0.99
    assert run(detector, frozen)[10:].all()
    assert run(detector, normal(500))[10:].mean() < 0.03


def test_a_frozen_sensor_can_be_confirmed(detector, normal):
    detector.partial_fit(normal(400) * (1 - SENSORS[7]), confirmed=True)
    assert flagged(detector, normal(500) * (1 - SENSORS[7])) < 0.05


def test_a_sluggish_sensor_that_starts_to_jump_is_flagged(rng):
    X = sluggish(rng, 3500, 4, 0.99)
    detector, later = fitted(X[:3000]), X[3000:]
    later[:, 2] = X[:3000, 2].mean() + rng.normal(0, 0.6, 500)
    assert flagged(detector, later) > 0.7
    assert detector.alarms(later)["features"].iloc[-1] == "x2"


@pytest.mark.parametrize("window", [None, 10])
def test_a_weak_step_is_not_learned(trained, normal, window):
    detector, X = copy.deepcopy(trained[window]), normal(2000) + 3.5 * SENSORS[0]
    before = flagged(detector, X)
    assert run(detector, X)[-1000:].mean() > 0.9 * before > 0.1


def test_a_weak_step_is_normal_once_it_is_confirmed(trained, normal):
    detector, step = copy.deepcopy(trained[None]), 3.5 * SENSORS[0]
    detector.partial_fit(normal(500) + step, confirmed=True)
    assert flagged(detector, normal(1000) + step) < 0.04


def test_a_window_follows_slow_drift(rng):
    detector = fitted(rng.normal(size=(2000, 4)))
    X = rng.normal(size=(10_000, 4)) + np.outer(np.linspace(0, 2, 10_000), [1, 0, 0, 0])
    assert flagged(detector, X[-500:]) > 0.9
    assert run(detector, X, 200).mean() < 0.05


def test_a_call_sees_its_own_rows_and_the_last_that_were_streamed(detector, normal):
    X = normal(60) + 6 * SENSORS[0]  # a fault, from which nothing is learned
    X[3:5], X[20, :4] = np.nan, np.nan
    with pytest.warns(UserWarning, match="no value at all"):
        whole = detector.score_samples(X)
    tails = [detector.score_samples(X[at - 10 : at + 1])[-1] for at in range(15, 60)]
    assert_allclose(tails, whole[15:], rtol=1e-9)
    detector.partial_fit(X[:7])
    for at in range(7, 60):
        assert detector.score_samples(X[[at]]) == pytest.approx(whole[at], rel=1e-9)
        detector.partial_fit(X[[at]])


def test_a_stored_window_goes_on_exactly(detector, normal):
    detector.partial_fit(normal(107))
    trusted, X = ["sksom.ReSTMap", "sksom.SOMOutlierDetector"], normal(100)
    copies = [
        pickle.loads(pickle.dumps(detector)),
        skops.io.loads(skops.io.dumps(detector), trusted=trusted),
    ]
    expected = detector.partial_fit(X[:50]).p_values(X[50:])
    for stored in copies:
        assert_array_equal(stored.partial_fit(X[:50]).p_values(X[50:]), expected)
    with pytest.raises(ValueError, match="window cannot change"):
        detector.set_params(window=5).partial_fit(X)


@pytest.mark.parametrize("window", [None, 10])
def test_calibrate_moves_the_threshold_and_no_score(trained, normal, window):
    detector, later = copy.deepcopy(trained[window]), 1.2 * normal(9000)
    scores = detector.score_samples(later[4000:])
    assert flagged(detector, later) > 0.1
    detector.set_params(false_alarm_rate=0.05).calibrate(later[:4000])
    assert_array_equal(detector.score_samples(later[4000:]), scores)
    assert 0.03 < flagged(detector, later[4000:]) < 0.07
    assert_array_equal(detector.p_values(later) < 0.05, detector.predict(later) == -1)
    with pytest.raises(ValueError, match="needs 20 rows"):
        detector.calibrate(later[:5])


def test_alarms_lists_episodes_by_the_frames_own_index(rng):
    index = pd.date_range("2024-03-01", periods=1300, freq="min", tz="Asia/Tokyo")
    X = pd.DataFrame(rng.normal(size=(1300, 3)), index, [*"abc"])
    detector, later = fitted(X[:1000], false_alarm_rate=1e-5), X[1000:].copy()
    assert detector.alarms(later).shape == (0, 5)
    later.iloc[50:70, 0] += 20
    later.iloc[200:210, 1:] += 20
    episodes = detector.alarms(later)
    assert episodes["start"].tolist() == later.index[[50, 200]].tolist()
    assert [sorted(f.split(", ")) for f in episodes["features"]] == [["a"], ["b", "c"]]
    last = np.flatnonzero(detector.predict(later) == -1)[-1]
    assert episodes.loc[1, ["end", "length"]].tolist() == [later.index[last], last - 199]
    assert episodes["p_value"].min() == detector.p_values(later).min()
    assert detector.alarms(pl.from_pandas(later))["start"].to_list() == [50, 200]


def test_without_a_window_an_episode_is_a_run_of_alarms(rng):
    detector, X = fitted(rng.normal(size=(300, 2)), window=None), np.zeros((9, 2))
    X[[0, 1, 3, 8], 1] = 9
    episodes = detector.alarms(X)[["start", "end", "length"]]
    assert episodes.to_numpy().tolist() == [[0, 1, 2], [3, 3, 1], [8, 8, 1]]


def test_a_mode_that_came_up_late_costs_no_sensitivity(rng):
    X = rng.normal(size=(2000, 4))
    X[1200:] += 30
    detector = fitted(X, window=None, drift=True)
    assert flagged(detector, X[1200:] + np.array([7, -7, 0, 0])) > 0.9


@pytest.mark.parametrize(
    "kind", ["gaps", "glitch", "sparse", "frozen", "dirty", "energy", "counter"]
)
def test_a_window_works_with(rng, kind):
    X, options = rng.normal(size=(2000, 5)), {}
    if kind == "gaps":
        X[rng.random(X.shape) < 0.1] = np.nan
    elif kind == "glitch":
        X[[100, 800], 1] = -9999
    elif kind == "counter":
        X[:, 4] = np.arange(2000) / 300
    elif kind == "frozen":
        options["estimator"] = FrozenEstimator(ReSTMap((4, 4)).fit(X[::-1] * 1.01))
    options |= {"dirty": {"contamination": 0.01}, "energy": {"criterion": kind}}.get(
        kind, {}
    )
    given = sparse.csr_array if kind == "sparse" else np.asarray
    detector = fitted(given(X[:1000]), **options)
    assert flagged(detector, given(X[1000:])) < 0.05
    assert flagged(detector, given(X[1000:] + np.array([0, 4, 0, 0, 0]))) > 0.9


@pytest.mark.parametrize("n_rows", [1, 2, 5, 12])
def test_a_stream_with_a_window_starts_from_any_rows(rng, n_rows):
    detector = SOMOutlierDetector(window=20, random_state=0)
    run(detector.partial_fit(rng.normal(size=(n_rows, 3))), rng.normal(size=(600, 3)), 25)
    assert flagged(detector, rng.normal(size=(1000, 3))) < 0.15
    assert flagged(detector, rng.normal(3, 1, (200, 3))) > 0.9


@pytest.mark.parametrize("options", [{}, {"window": 10}, {"drift": True}], ids=str)
def test_the_nights_load_at_the_evening_peak_is_odd_and_a_later_date_is_not(rng, options):
    times = pd.date_range("2024-01-01", periods=168 * 12, freq="h")
    load = 100 + 30 * np.sin((times.hour - 12) * np.pi / 12) + rng.normal(0, 3, len(times))
    X = pd.DataFrame({"time": times, "load": load})
    model = make_pipeline(TableEncoder(), SOMOutlierDetector(random_state=0, **options))
    later = X[168 * 6 :].copy()
    assert flagged(model.fit(X[: 168 * 6]), later) < 0.1
    peak = (later["time"].dt.hour == 18).to_numpy()
    later.loc[peak, "load"] -= 60
    assert np.mean(model.predict(later)[peak] == -1) > 0.9


def test_an_estimated_date_stays_near_the_known_ones(rng):
    X = pd.DataFrame({"t": pd.date_range("2010", periods=600, freq="h")})
    X["meter"] = np.arange(600) + rng.normal(0, 5, 600)
    detector = fitted(X, window=None, estimator=make_pipeline(TableEncoder(), ReSTMap()))
    assert (detector.expected_values(X)["t"] - X["t"]).abs().max() < pd.Timedelta(days=5)


def test_a_few_first_rows_set_no_limits_for_good():
    X = np.random.default_rng(1).normal(size=(800, 5))
    detector = SOMOutlierDetector(window=10, random_state=0).partial_fit(X[:20])
    run(detector, X[20:500], 20)
    assert flagged(detector, X[500:]) < 0.15


def test_a_young_regime_keeps_its_calibration(rng):
    detector = SOMOutlierDetector(random_state=0).partial_fit(rng.normal(size=(100, 3)))
    offset = detector.calibrate(rng.normal(0, 1.2, (500, 3))).offset_
    assert detector.partial_fit(rng.normal(size=(300, 3))).offset_ == offset


def test_a_clock_is_expected_as_it_is_and_never_blamed(rng):
    X = pd.DataFrame({"hours": np.arange(900.0), "a": rng.normal(size=900)})
    detector = fitted(X[:600], estimator=make_pipeline(StandardScaler(), ReSTMap()))
    assert_allclose(detector.expected_values(X[600:])["hours"], X["hours"][600:])
    assert detector.explain(X[600:])["hours"].max() < 0.01
    assert detector.score(X[600:]) == pytest.approx(detector.score(X[:600]), abs=0.5)


@pytest.mark.parametrize(
    ("frequency", "count", "cycles"),
    [
        ("h", 48, []),
        ("min", 5000, ["day"]),
        ("h", 600, ["day", "week"]),
        ("B", 30, ["week"]),
        ("D", 14, []),
        ("11D", 300, []),
    ],
)
def test_a_timestamp_gives_the_cycles_that_it_spans(frequency, count, cycles):
    X = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=2 * count, freq=frequency)})
    encoder = TableEncoder().fit(X[:count])
    assert encoder.get_feature_names_out()[1::2].tolist() == [
        f"t ({c} sin)" for c in cycles
    ]
    assert encoder.transform(X[:count]).var(axis=0).sum() == pytest.approx(1)
    assert_array_equal(encoder.inverse_transform(encoder.transform(X))["t"], X["t"])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_the_time_of_day_is_local_in_summer_too(library):
    times = pd.date_range("2024-03-20", periods=600, freq="h", tz="Europe/Rome")
    X = pd.DataFrame({"t": times.where(np.arange(600) != 3)})
    encoder = TableEncoder().fit(library(X))
    features = encoder.transform(library(X))
    assert np.ptp(features[times.hour == 8, 1:3], axis=0).max() < 1e-9
    in_utc = X.assign(t=X["t"].dt.tz_convert("UTC"))
    assert_array_equal(encoder.transform(library(in_utc)), features)
