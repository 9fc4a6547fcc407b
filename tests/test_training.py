"""What training must achieve."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

from sksom import ReSTMap
from sksom._model.grid import Grid
from sksom._model.metric import METRICS
from sksom._restmap.initialization import initial_prototypes
from sksom.metrics import quantization_error, topographic_error


def feed(som, X, batch_rows):
    for start in range(0, len(X), batch_rows):
        som.partial_fit(X[start : start + batch_rows])
    return som


@pytest.fixture(scope="module")
def default_error(digits):
    return quantization_error(ReSTMap(random_state=0).fit(digits), digits)


def test_the_default_map_of_digits(digits, default_error):
    assert default_error < 19.9
    assert topographic_error(ReSTMap(random_state=0).fit(digits), digits) < 0.08


@pytest.mark.parametrize(
    "params",
    [
        {"solver": "sgd"},
        {"solver": "adam"},
        {"schedule": "energy"},
        {"schedule": "energy", "solver": "sgd"},
        {"schedule": "linear"},
        {"softmax_beta": 300},
        {"softmax_beta": 300, "solver": "adam"},
        {"self_adaptation": "always"},
        {"self_adaptation": "never"},
        {"metric": "sqeuclidean"},
        {"topology": "hexagonal"},
        {"boundary": "periodic"},
        {"init": "random"},
        {"init": "sample"},
        {"batch_size": 64},
    ],
    ids=str,
)
def test_every_way_to_train_comes_close(digits, default_error, params):
    som = ReSTMap(random_state=0, **params).fit(digits)
    assert quantization_error(som, digits) < 1.1 * default_error
    assert topographic_error(som, digits) < 0.15


@pytest.mark.parametrize(
    ("solver", "batch_rows", "passes"),
    [
        ("batch", 64, 1),
        ("batch", 1, 1),
        ("batch", 2000, 1),
        ("sgd", 64, 10),
        ("adam", 64, 10),
    ],
)
def test_a_stream_comes_close(
    digits, default_error, rng, monkeypatch, solver, batch_rows, passes
):
    monkeypatch.setattr("sksom._restmap.summary._STALE_SHARE", 0.5)  # the density is slow
    stream = np.vstack([rng.permutation(digits) for _ in range(passes)])
    som = feed(ReSTMap(solver=solver, random_state=0), stream, batch_rows)
    assert quantization_error(som, digits) < 1.1 * default_error
    assert topographic_error(som, digits) < 0.15


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activities_meet_their_targets(rng, metric, dtype):
    X = rng.lognormal(size=(6000, 5)).astype(dtype)
    som = ReSTMap(metric=metric, activity_median=0.2, activity_spread=2, random_state=0)
    logs = som.set_params(output="log_activities").fit_transform(X).astype(float)
    assert_allclose(np.exp(logs.mean(axis=0)), 0.2, rtol=1e-3)
    assert_allclose(np.exp(logs.std(axis=0)), 2, rtol=1e-3)


def test_moving_averages_follow_equation_14(rng):
    X, batch = rng.normal(size=(200, 3)), rng.normal(size=(50, 3))
    som = ReSTMap((2, 3), adaptation_rate=0.25).fit(X)
    old, new = som.transform(X), som.transform(batch)
    mean, square = (0.75 * (old**k).mean(0) + 0.25 * (new**k).mean(0) for k in (1, 2))
    som.partial_fit(batch)
    assert_allclose(som.selectivities_, np.log(3) / np.sqrt(square - mean**2))
    assert_allclose(som.activity_offsets_, np.log(0.1) + som.selectivities_ * mean)


def test_without_self_adaptation_all_units_share_s_and_o(digits):
    som = ReSTMap(self_adaptation="never").fit(digits)
    assert np.ptp(som.selectivities_) == np.ptp(som.activity_offsets_) == 0


def test_one_sgd_step_is_equation_20(rng):
    X, start = rng.normal(size=(80, 3)), rng.uniform(-1, 1, (6, 3))
    som = ReSTMap((2, 3), solver="sgd", self_adaptation="always", init=start)
    som.set_params(max_iter=1, learning_rate=0.05, radius_end=1).fit(X)

    d, g = naive.distances(X, start), naive.neighborhood(naive.grid_distances(2, 3), 1)
    s = np.log(3) / d.std(axis=0)
    winners = ((s * (d.mean(axis=0) - d)) @ g.T).argmax(axis=1)
    pull, _ = naive.pull_and_mass(X, np.ones(80), start, g[winners] / d)
    assert_allclose(som.prototypes_, start + 0.05 * s[:, None] * pull)


def test_the_phases_of_algorithm_1(rng):
    X = rng.normal(size=(100, 2))
    som = ReSTMap((4, 4), solver="sgd", max_iter=100, phases=(0.1, 0.2, 0.6), tol=0)
    history = som.set_params(radius_start=2, radius_end=0.5).fit(X).history_
    expected = np.r_[[2] * 20, np.geomspace(2, 0.5, 41), [0.5] * 39]
    assert_allclose(history["radius"], expected)
    assert np.ptp(history["energy"][:11]) < 1e-12 < np.ptp(history["energy"][:12])
    linear = som.set_params(schedule="linear").fit(X).history_["radius"]
    assert_allclose(linear[20:61], np.linspace(2, 0.5, 41))


def test_a_stricter_plateau_shrinks_the_radius_later(digits):
    def radii(plateau_tol):
        som = ReSTMap((6, 6), schedule="energy", plateau_tol=plateau_tol)
        return som.fit(digits).history_["radius"]

    loose, strict = radii(0.05), radii(0.002)
    assert loose.argmin() < strict.argmin()
    assert set(np.round(strict[1:] / strict[:-1], 9)[: strict.argmin() - 1]) == {
        0.95,
        1,
    }


def test_an_unfinished_energy_schedule_warns(digits):
    with pytest.warns(ConvergenceWarning, match="radius only fell"):
        ReSTMap(schedule="energy", max_iter=5).fit(digits)


def test_tol_ends_a_settled_fit(rng):
    som = ReSTMap((2, 2), max_iter=400, phases=(0, 0, 0.1))
    X = rng.normal(size=(100, 2))
    assert som.fit(X).n_iter_ < 200
    assert som.set_params(tol=0).fit(X).n_iter_ == len(som.history_["energy"]) == 400


@pytest.mark.parametrize("n_rows", [2000, 40_000])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("share", [0.05, 0.01])
def test_a_small_far_cluster_gets_prototypes(rng, n_rows, shuffled, share):
    X, size = rng.normal(size=(n_rows, 5)), round(share * n_rows)
    X[-size:, 0] += 12
    som = ReSTMap(random_state=0).fit(rng.permutation(X) if shuffled else X)
    assert (som.prototypes_[:, 0] > 10).sum() >= (2 if share == 0.05 else 1)
    assert quantization_error(som, X[-size:]) < 2.2


def test_late_adaptation_moves_no_prototype(rng):
    X = rng.lognormal(0, 1.5, (5000, 5))
    late, never = (
        ReSTMap(self_adaptation=a, random_state=0).fit(X) for a in ["late", "never"]
    )
    assert np.array_equal(late.prototypes_, never.prototypes_)
    assert np.ptp(late.selectivities_) > 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("solver", ["batch", "sgd"])
def test_one_extreme_value_leaves_a_good_map(rng, dtype, solver):
    clean = rng.normal(size=(3000, 5)).astype(dtype)
    dirty = clean.copy()
    dirty[7, 0] = 1e6
    som = ReSTMap(solver=solver, random_state=0)
    expected = quantization_error(som.fit(clean), clean)
    assert quantization_error(som.fit(dirty), clean) < 1.1 * expected


def test_a_stream_recovers_from_a_jump(rng):
    old, new = rng.normal(size=(3000, 5)), rng.normal(10, size=(20_000, 5))
    som = ReSTMap(random_state=0)
    expected = quantization_error(som.fit(new), new)
    assert quantization_error(feed(som.fit(old), new, 100), new) < 1.1 * expected


def test_the_pca_start_spans_the_long_axes(rng):
    rotation = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    X = rng.normal(size=(2000, 4)) * [10, 3, 0.1, 0.1] @ rotation + 100
    start = initial_prototypes("pca", Grid(12, 8), X, np.ones(2000), rng)
    assert_allclose(start.mean(axis=0), X.mean(axis=0))
    along_axes = (start @ rotation.T).reshape(12, 8, 4)
    assert_allclose(along_axes.std(axis=(0, 1)), [10, 3, 0, 0], atol=0.3)
    assert np.ptp(along_axes[:, 0, 0]) > 25  # the longest axis runs down the long side


@pytest.mark.parametrize("solver", ["batch", "sgd", "adam"])
def test_prototypes_stay_within_the_range_of_the_data(digits, solver):
    prototypes = ReSTMap(solver=solver, max_iter=40).fit(digits).prototypes_
    assert (prototypes >= digits.min(axis=0)).all()
    assert (prototypes <= digits.max(axis=0)).all()


def test_the_automatic_shape_follows_size_and_proportions(rng):
    X = rng.normal(size=(1600, 3)) * [2, 1, 0.1]
    assert ReSTMap("auto").fit(X).grid_shape_ == (10, 20)


def test_a_warm_start_refines_the_map_in_place(digits, default_error):
    som = ReSTMap(warm_start=True, random_state=0).fit(digits)
    before = som.labels_
    assert np.ptp(som.fit(digits).history_["radius"]) == 0
    assert np.mean(som.labels_ == before) > 0.85
    assert quantization_error(som, digits) < 1.005 * default_error


def test_a_small_batch_does_not_undo_a_fit(digits, default_error):
    som = ReSTMap(random_state=0).fit(digits).partial_fit(digits[:10])
    assert quantization_error(som, digits) < 1.005 * default_error
    assert_array_equal(som.labels_, som.predict(digits[:10]))


@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_rows_of_weight_zero_leave_no_trace(rng, n_rows):
    X = rng.normal(size=(n_rows, 3))
    with_junk = np.vstack([X, np.full((n_rows, 3), 1e6)])
    weighted = ReSTMap(random_state=0).fit(with_junk, None, np.repeat([1, 0], n_rows))
    plain = ReSTMap(random_state=0).fit(X)
    assert_allclose(weighted.prototypes_, plain.prototypes_)
    assert_allclose(weighted.selectivities_, plain.selectivities_)


def test_weights_decide_where_sampled_units_go(rng):
    X = rng.uniform(size=(20_000, 2))
    som = ReSTMap(random_state=0).fit(X, sample_weight=np.where(X[:, 0] < 0.5, 50, 1))
    assert np.mean(som.prototypes_[:, 0] < 0.5) > 0.8


def showers(rng, n_days=3000):
    """Half of the days are dry at all stations."""
    wet = rng.gamma(0.7, 8, (n_days, 1)) * (rng.random((n_days, 1)) < 0.5)
    return (wet * rng.gamma(3, 1 / 3, (n_days, 8))).round(1)


@pytest.mark.parametrize("shape", [(2, 2), (3, 4), (5, 7)])
def test_a_small_maps_prototypes_are_as_large_as_their_rows(rng, shape):
    X = showers(rng)
    som, center = ReSTMap(shape).fit(X), X.mean(axis=0)
    means = np.array([X[som.labels_ == unit].mean(axis=0) for unit in som.labels_])
    size = np.linalg.norm(som.prototypes_[som.labels_] - center)
    assert size > 0.9 * np.linalg.norm(means - center)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(3, 4), (8, 8)])
def test_no_two_units_end_on_one_point(rng, shape, metric):
    X = showers(rng) + np.arange(8) / 10
    som = ReSTMap(shape, metric=metric).fit(X)
    gaps = pdist(som.prototypes_)
    assert gaps.min() > 2e-3 * gaps.mean()
    assert topographic_error(som, X) < 0.2


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(2, 2), (4, 5)])
def test_a_unit_between_clusters_does_not_join_its_neighbor(shape, metric):
    X = make_blobs(600, 5, centers=2 + shape[0] // 2, random_state=0)[0]
    som = ReSTMap(shape, metric=metric, topology="hexagonal", boundary="periodic").fit(X)
    assert pdist(som.prototypes_).min() > 2e-3 * pdist(som.prototypes_).mean()


def test_a_tight_mode_keeps_its_units(rng):
    X = np.vstack([rng.normal(size=(1500, 3)), rng.normal(9, 1e-3, (1500, 3))])
    assert np.sum(np.abs(ReSTMap().fit(X).prototypes_ - 9).max(axis=1) < 0.01) >= 5
