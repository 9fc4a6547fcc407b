"""A detector in a stream: drift, faults and new regimes."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sksom import ReSTMap, SOMOutlierDetector

SENSORS = np.eye(6)


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


def run(detector, X, size=100, **options):
    """Return the share of the rows that were flagged as they came."""
    alarms = []
    for batch in np.split(X, range(size, len(X), size)):
        alarms.extend(detector.predict(batch) == -1)
        detector.partial_fit(batch, **options)
    return np.mean(alarms)


@pytest.fixture(scope="module")
def trained():
    X = np.random.default_rng(1).normal(size=(10_000, 6))
    return SOMOutlierDetector(random_state=0).fit(X)


@pytest.fixture
def detector(trained):
    return copy.deepcopy(trained)


@pytest.fixture
def normal(rng):
    return lambda n_rows: rng.normal(size=(n_rows, 6))


@pytest.mark.parametrize("size", [20, 4])
def test_a_fault_is_not_learned_and_hides_no_other(detector, normal, size):
    offset = detector.offset_
    assert run(detector, normal(300) + size * SENSORS[0], 20) > (
        0.99 if size == 20 else 0.6
    )
    assert run(detector, normal(200) + 15 * SENSORS[1], 20) == 1
    assert detector.offset_ == offset
    assert flagged(detector, normal(3000)) < 0.08


def test_a_long_burst_stays_flagged_and_leaves_no_trace(detector, normal):
    assert run(detector, 0.01 * normal(2000) + 14 * SENSORS[0]) == 1
    assert run(detector, normal(2000)) < 0.08


def test_a_fault_that_keeps_coming_is_not_learned(detector, normal):
    X = normal(15_000)
    X[::10] += 5 * SENSORS[0]
    run(detector, X)
    assert flagged(detector, normal(1000) + 5 * SENSORS[0]) > 0.9


@pytest.mark.parametrize("only_unflagged", [False, True])
def test_a_steady_stream_keeps_its_rate(normal, only_unflagged):
    detector = SOMOutlierDetector(random_state=0).fit(normal(2000))
    for batch in np.split(normal(20_000), 100):
        kept = detector.predict(batch) == 1 if only_unflagged else slice(None)
        detector.partial_fit(batch[kept])
    assert 0.03 < flagged(detector, normal(4000)) < 0.09


def test_slow_drift_is_followed(detector, normal):
    drift = np.outer(np.linspace(0, 6, 18_000), SENSORS[0])
    assert run(detector, normal(18_000) + drift, 200) < 0.1
    assert flagged(detector, normal(500) + drift[-1] + 6 * SENSORS[1]) > 0.9


def test_a_mode_is_remembered_while_the_plant_runs(normal):
    X = normal(3000)
    X[::15] -= 10
    detector = SOMOutlierDetector(random_state=0).fit(X)
    run(detector, normal(15_000), 500)
    assert flagged(detector, normal(1000) - 10) < 0.2


@pytest.mark.parametrize("how", ["patience", "confirmed", "confirmed once"])
def test_a_new_regime_is_flagged_until_it_is_accepted(rng, how):
    X = make_blobs(9000, 5, centers=6, random_state=0)[0]
    patience = 1000 if how == "patience" else None
    detector = SOMOutlierDetector(patience=patience, random_state=0).fit(X[:3000] + 1000)
    assert run(detector, X[3000:4000]) == 1
    if how == "confirmed once":
        detector.partial_fit(X[:20], confirmed=True)
    run(detector, X[4000:6000], confirmed=how == "confirmed")
    anew, fresh = SOMOutlierDetector(random_state=0).fit(X[4000:6000]), X[6000:]
    for rows in [fresh, fresh + rng.normal(0, 1.5, fresh.shape)]:
        assert flagged(detector, rows) == pytest.approx(flagged(anew, rows), abs=0.04)
    assert np.abs(detector.estimator_.prototypes_).max() < 20


def test_patience_starts_again_after_each_episode(detector, normal):
    detector.set_params(patience=300)
    for _ in range(3):
        assert run(detector, normal(280) + 10, 20) == 1
        run(detector, normal(200), 20)


def test_a_confirmed_mode_joins_the_old_one_until_that_stays_away(normal):
    detector = SOMOutlierDetector(random_state=0).fit(normal(1000))
    detector.partial_fit(normal(100) + 10, confirmed=True)
    for shift in [0, 10, 0]:
        assert run(detector, normal(300) + shift) < 0.12
    assert run(detector, normal(300) - 10) == 1
    run(detector, normal(11_000) + 10, 1000)
    assert flagged(detector, normal(100)) == 1


def test_confirmed_false_alarms_are_learned_and_start_no_regime(normal):
    detector, X = SOMOutlierDetector(random_state=0).fit(normal(2000)), normal(600)
    alarms = X[detector.predict(X) == -1]
    before, n_units = detector.score_samples(alarms), len(detector.estimator_.prototypes_)
    detector.partial_fit(alarms, confirmed=True)
    assert detector.score_samples(alarms).mean() > before.mean()
    assert len(detector.estimator_.prototypes_) == n_units


@pytest.mark.parametrize("size", [1, 7, 20])
@pytest.mark.parametrize("second_regime", [False, True])
def test_confirming_false_alarms_costs_no_recall(detector, normal, size, second_regime):
    if second_regime:
        detector.partial_fit(normal(100) + 10 * SENSORS[0], confirmed=True)
    X = normal(1500)
    run(detector, X[detector.predict(X) == -1], size, confirmed=True)
    assert flagged(detector, normal(1000) + 5 * SENSORS[1]) > 0.88


@pytest.mark.parametrize("first_rows", [30, 60, 100])
def test_a_young_regime_learns_no_recurring_fault(normal, first_rows):
    detector, X = SOMOutlierDetector(random_state=0), normal(400)
    X[::10] += 12 * SENSORS[2]
    run(detector.partial_fit(normal(first_rows)), X, 20)
    assert flagged(detector, normal(300) + 12 * SENSORS[2]) > 0.95


def test_drift_is_followed_after_dirty_data(normal):
    detector = SOMOutlierDetector(contamination=0.05, random_state=0).fit(normal(3000))
    run(detector, normal(24_000) + np.outer(np.linspace(0, 6, 24_000), SENSORS[0]), 300)
    assert flagged(detector, normal(1000) + 6 * SENSORS[0]) < 0.1
    assert flagged(detector, normal(1000)) > 0.9


def test_confirmed_normal_rows_end_an_episode(detector, normal):
    run(detector.set_params(patience=300), normal(260) + 10, 20)
    detector.partial_fit(normal(500), confirmed=True)
    assert run(detector, normal(100) + 10, 20) == 1


def test_patience_ends_within_a_large_batch(detector, normal):
    detector.set_params(patience=300).partial_fit(np.r_[normal(4000), normal(600) + 10])
    assert flagged(detector, normal(1000) + 10) < 0.1


def test_small_confirmations_add_up_between_other_rows(detector, normal):
    for _ in range(20):
        detector.partial_fit(normal(7) + 10 * SENSORS[0], confirmed=True)
        detector.partial_fit(normal(50))
    assert flagged(detector, normal(1000) + 10 * SENSORS[0]) < 0.12


def test_two_regimes_in_one_batch_both_follow_drift(normal):
    detector = SOMOutlierDetector(random_state=0).fit(normal(2000))
    detector.partial_fit(normal(2000) + 20 * SENSORS[0], confirmed=True)
    X = normal(24_000) + np.outer(np.linspace(0, 4, 24_000), SENSORS[1])
    X[::3] += 20 * SENSORS[0]
    run(detector, X, 400)
    for shift in [0, 20]:
        assert flagged(detector, normal(1000) + 4 * SENSORS[1] + shift * SENSORS[0]) < 0.15


def test_a_regime_nearby_is_dropped_too(normal):
    detector = SOMOutlierDetector(random_state=0).fit(normal(1000))
    detector.partial_fit(normal(2000) + 6 * SENSORS[0], confirmed=True)
    run(detector, normal(14_000) + 6 * SENSORS[0], 500)
    assert flagged(detector, normal(1000)) > 0.9


@pytest.mark.parametrize("n_confirmed", [1, 5, 50])
def test_a_confirmation_opens_no_door_for_faults(normal, n_confirmed):
    detector = SOMOutlierDetector(random_state=0).fit(normal(2000))
    confirmed = normal(n_confirmed) + 7 * SENSORS[0]
    before = detector.score_samples(confirmed)
    assert (
        detector.partial_fit(confirmed, confirmed=True).score_samples(confirmed) > before
    ).all()
    assert run(detector, normal(100) + 20 * SENSORS[3], 20) == 1
    assert flagged(detector, normal(100) + 20 * SENSORS[0]) == 1


def test_a_regime_can_be_confirmed_row_by_row_or_among_other_rows(normal):
    for rows, size in [
        (normal(60) + 40, 1),
        (np.vstack([normal(300), normal(100) + 40]), 400),
    ]:
        detector = SOMOutlierDetector(random_state=0).fit(normal(1000))
        run(detector, rows, size, confirmed=True)
        assert flagged(detector, normal(500) + 40) < 0.2
        assert flagged(detector, normal(2000)) < 0.1


def test_sensors_that_were_out_raise_no_alarms_when_they_return(normal):
    detector = SOMOutlierDetector(patience=100, random_state=0).fit(normal(2000))
    out = np.r_[np.nan, np.nan, np.nan, 1, 1, 1]
    assert run(detector, normal(3000) * out) < 0.1
    assert flagged(detector, normal(3000)) < 0.08
    run(detector, (normal(400) + 10) * out, 20)
    assert flagged(detector, (normal(1000) + 10) * out) < 0.12


@pytest.mark.parametrize("first_rows", [1, 2, 3, 500])
def test_a_stream_starts_from_any_first_batch(normal, first_rows):
    detector = SOMOutlierDetector(random_state=0).partial_fit(normal(first_rows))
    run(detector, normal(60), 5)
    run(detector, normal(3000))
    assert 0.025 < flagged(detector, normal(3000)) < 0.09
    assert flagged(detector, normal(100) + 4) == 1


def test_a_stream_does_not_learn_its_rare_outliers(normal):
    detector = SOMOutlierDetector(random_state=0).partial_fit(normal(50))
    for _ in range(30):
        detector.partial_fit(np.vstack([normal(98), np.full((2, 6), 1e4)]))
    assert detector.predict(np.full((1, 6), 1e4)) == -1
    assert detector.estimator_.prototypes_.max() < 5
    assert 0.03 < flagged(detector, normal(3000)) < 0.09


@pytest.mark.filterwarnings("error")
def test_a_pipeline_streams_behind_fixed_preprocessing(normal):
    def frame(n_rows, shift=0):
        return pd.DataFrame(
            (normal(n_rows) + shift) * 10.0 ** np.arange(6), columns=[*"abcdef"]
        )

    scaler = StandardScaler().set_output(transform="pandas")
    detector = SOMOutlierDetector(make_pipeline(scaler, ReSTMap()), random_state=0)
    first = detector.fit(frame(1000)).estimator_
    means, prototypes = first[0].mean_.copy(), first[1].prototypes_.copy()
    assert detector.partial_fit(frame(200)).estimator_[1].n_iter_ > first[1].n_iter_
    detector.partial_fit(frame(500, 20), confirmed=True).partial_fit(frame(50, 20))
    assert flagged(detector, frame(1000, 20)) < 0.1
    assert_array_equal(detector.estimator_[0].mean_, means)
    assert_array_equal(first[1].prototypes_, prototypes)


def test_a_stored_stream_goes_on_exactly(normal):
    wandering = normal(400) + np.outer(np.arange(400) / 20, SENSORS[0])
    detector = SOMOutlierDetector(patience=100, random_state=0).fit(wandering)
    detector.partial_fit(normal(100) + 50).partial_fit(normal(300) + 50)
    detector.partial_fit(normal(60) - 50)
    trusted = ["sksom.ReSTMap", "sksom.SOMOutlierDetector"]
    copies = [
        pickle.loads(pickle.dumps(detector)),
        skops.io.loads(skops.io.dumps(detector), trusted=trusted),
    ]
    batch, rows = normal(60) - 50, np.vstack([normal(9) + at for at in (0, 50, -50)])
    expected = detector.partial_fit(batch).p_values(rows)
    assert np.median(expected) > 0.05
    for stored in copies:
        assert_array_equal(stored.partial_fit(batch).p_values(rows), expected)


def test_a_wide_map_keeps_its_false_alarm_rate_once_it_learns(rng):
    X = np.tanh(rng.normal(size=(5000, 8)) @ rng.normal(size=(8, 200)))
    X = (X + rng.normal(0, 0.05, X.shape)).astype(np.float32)
    detector = SOMOutlierDetector(random_state=0).fit(X[:3000])
    before = detector.estimator_._mixture
    flagged = detector.partial_fit(X[3000:3060]).predict(X[3060:]) < 0
    assert detector.estimator_._mixture is not before
    assert 0.03 < flagged.mean() < 0.075
