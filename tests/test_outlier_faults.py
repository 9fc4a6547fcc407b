"""A detector that is fitted once, on data as plants and logs have it."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from sksom import SOMOutlierDetector


def fitted(X, **options):
    return SOMOutlierDetector(random_state=0, **options).fit(X)


def flagged(detector, X):
    return np.mean(detector.predict(X) == -1)


def hidden(X, share, rng):
    X = np.where(rng.random(X.shape) < share, np.nan, X)
    return X[~np.isnan(X).all(axis=1)]


@pytest.mark.parametrize(
    ("n_rows", "idle_rows", "shift", "width"),
    [
        (10_000, slice(None, None, 20), -10, 1),
        (5000, slice(None, None, 50), -10, 1),
        (30_000, slice(None, None, 250), -10, 1),
        (5000, slice(2000, 2100), -4, 1),
        (5000, slice(None, None, 50), 1e6, 1),
        (5000, slice(None, None, 20), -10, 0.02),
    ],
)
def test_an_idle_mode_is_normal_and_is_watched(rng, n_rows, idle_rows, shift, width):
    X = rng.normal(size=(n_rows, 6))
    X[idle_rows] = width * X[idle_rows] + shift
    detector, idle = fitted(X), rng.normal(shift, width, (1000, 6))
    faulty = idle + 6 * width * np.eye(6)[2]
    assert flagged(detector, idle) < 0.15
    assert 0.03 < flagged(detector, rng.normal(size=(3000, 6))) < 0.08
    scores = detector.score_samples(np.vstack([idle, faulty]))
    assert roc_auc_score(np.arange(2000) < 1000, scores) > 0.95
    assert flagged(detector, faulty) > 0.7
    assert np.mean(detector.explain(faulty).argmax(axis=1) == 2) > 0.9


def test_strays_beside_a_remote_mode_get_no_unit(rng):
    X = rng.normal(size=(3000, 4))
    X[::20] -= 20
    X[1:6] = 15
    detector = fitted(X)
    assert detector.estimator_.prototypes_.max() < 5
    assert flagged(detector, X[1:6]) == 1


def test_a_scaler_hides_no_new_flag_among_rare_ones(rng):
    X = np.c_[rng.normal(size=(2500, 5)), rng.random((2500, 6)) < 0.003, np.zeros(2500)]
    X = StandardScaler().fit(X[:2000]).transform(X)
    assert flagged(fitted(X[:2000]), X[2000:] + np.eye(12)[11]) > 0.9


def test_a_flag_that_never_changed_is_noticed_and_named(rng):
    X = np.c_[rng.normal(size=(2500, 20)), np.zeros(2500)]
    detector, changed = fitted(X[:2000]), X[2000:] + np.eye(21)[20]
    assert flagged(detector, changed) == 1
    assert (detector.explain(changed).argmax(axis=1) == 20).all()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("power", "least"), [(1, 0.9), (2, 0.8)])
def test_a_relation_is_kept_in_either_order(rng, shuffled, power, least):
    x = np.linspace(1, 100, 1000)
    X, fresh = (
        np.c_[x, 100 * (x / 100) ** power + rng.normal(0, 0.5, 1000)] for _ in range(2)
    )
    detector = fitted(rng.permutation(X) if shuffled else X)
    assert flagged(detector, fresh + np.array([0, 5])) > least
    assert flagged(detector, fresh) < 0.09


@pytest.mark.parametrize("copies", [2, 3, 20])
def test_repeated_rows_do_not_raise_the_alarms(rng, copies):
    X = rng.permutation(rng.normal(size=(2000, 10)).repeat(copies, axis=0))
    assert 0.03 < flagged(fitted(X), rng.normal(size=(4000, 10))) < 0.08


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 0.7])
def test_the_rate_holds_for_complete_and_incomplete_rows(rng, share):
    detector = fitted(hidden(rng.normal(size=(1500, 10)), share, rng))
    for later in {0, 0.3, share}:
        assert (
            0.02 < flagged(detector, hidden(rng.normal(size=(3000, 10)), later, rng)) < 0.1
        )


def test_contamination_flags_fresh_rows_at_about_its_rate(rng):
    X, fresh = rng.normal(size=(2, 2000, 10))
    assert 0.03 < flagged(fitted(X, contamination=0.05), fresh) < 0.1


@pytest.mark.parametrize("n_rows", [100, 300])
def test_p_values_agree_with_the_alarms_for_dirty_data(rng, n_rows):
    X, fresh = rng.normal(size=(n_rows, 6)), rng.normal(1, 1.5, (3000, 6))
    X[::10] += 8
    detector = fitted(X, contamination=0.1)
    assert np.array_equal(detector.p_values(fresh) < 0.1, detector.predict(fresh) == -1)


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_finer_than_the_rows_comes_from_a_tail(seed):
    rng = np.random.default_rng(seed)
    detector = fitted(rng.normal(size=(1000, 4)), false_alarm_rate=1e-4)
    assert flagged(detector, rng.normal(size=(200_000, 4))) < 4e-4
    assert flagged(detector, rng.normal(size=(500, 4)) + 12 * np.eye(4)[0]) > 0.9


def test_a_row_without_any_value_gets_a_warning(rng):
    detector = fitted(rng.normal(size=(200, 3)))
    with pytest.warns(UserWarning, match="1 row.*no value at all"):
        assert detector.predict([[np.nan] * 3, [9, 9, 9]]).tolist() == [1, -1]


@pytest.mark.parametrize("rough", [False, True])
def test_sensors_that_wandered_may_go_on_but_not_apart(rng, rough):
    drift = rng.normal(0, 0.3, 2500).cumsum() if rough else np.linspace(0, 50, 2500)
    X = rng.normal(size=(2500, 5)) + np.outer(drift, [1, 2, 0, 0, 0])
    detector, later = fitted(X[:1000], drift=True), X[1000:]
    assert flagged(detector, later) < 0.12
    for fault in [[0, 15, 0, 0, 0], [0, 0, 0, 7, 0], [1000, 2000, 0, 0, 0]]:
        assert flagged(detector, later + np.array(fault)) > 0.9


def test_sorted_tables_and_cycles_do_not_wander(rng):
    X, classes = make_blobs(
        1500, 3, centers=[[0, 0, 0], [3, 0, 0], [6, 0, 0]], random_state=0
    )
    cycles = np.outer(3 + 3 * np.sin(np.arange(1500) / 8), [1, 0, 0]) + X[:, [1, 2, 1]] / 3
    flat = np.c_[np.sort(rng.uniform(0, 6, 1500)), X[:, 1:]]
    stepped = np.c_[(2 * flat[:, 0]).round() / 2, X[:, 1:]]
    for rows in [X[classes.argsort()], X[X[:, 0].argsort()], flat, stepped, cycles]:
        assert fitted(rows).predict([[16, 0, 0]]) == -1


def test_a_constant_column_does_not_wander(rng):
    X = np.c_[rng.normal(size=700), np.full(700, 0.1) / 3]
    assert flagged(fitted(X), X + np.array([0, 0.01])) == 1


def random_plant(rng):
    """Return a function that draws rows: from modes, with discrete and constant columns."""
    n_features, n_modes = rng.choice([3, 6, 12, 30]), rng.integers(1, 5)
    centers = rng.normal(0, rng.choice([2, 20]), (n_modes, n_features))
    mixing = np.eye(n_features) + rng.normal(0, 0.3, (n_modes, n_features, n_features))
    mixing *= rng.choice([0.3, 1, 2], (n_modes, 1, 1))
    shares, kinds = rng.dirichlet(np.full(n_modes, 3)), rng.integers(6, size=n_features)
    kinds[:2], missing = 0, rng.choice([0, 0, 0.1, 0.3])

    def draw(n_rows):
        modes = rng.choice(n_modes, n_rows, p=shares)
        noise = rng.normal(size=(n_rows, n_features))
        X = centers[modes] + np.einsum("nk,nkj->nj", noise, mixing[modes])
        X = np.select(
            [kinds == 3, kinds == 4, kinds == 5], [X.round(), noise > 1, 0 * X], X
        )
        X[:, 1:][rng.random((n_rows, n_features - 1)) < missing] = np.nan
        return X, modes

    return draw


@pytest.mark.parametrize("seed", range(15))
def test_the_false_alarm_rate_holds_on_any_plant(seed):
    rng = np.random.default_rng(seed)
    draw = random_plant(rng)
    X, modes = draw(1200)
    rows = np.arange(1200).repeat(rng.integers(1, rng.choice([2, 4]), 1200))
    orders = [rows, rng.permutation(rows), rows[modes[rows].argsort(kind="stable")]]
    assert 0.025 < flagged(fitted(X[orders[seed % 3]]), draw(3000)[0]) < 0.08


@pytest.mark.parametrize(("n_features", "levels"), [(3, 5), (8, 4), (20, 2)])
def test_the_rate_holds_when_all_columns_are_discrete(rng, n_features, levels):
    X, fresh = rng.binomial(levels - 1, 0.3, (2, 4000, n_features))
    assert 0.02 < flagged(fitted(X), fresh) < 0.09
