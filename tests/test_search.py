"""The searches that skip units, against the naive reference."""

import itertools

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from sksom import ReSTMap, metrics
from sksom._backends.engine import Engine
from sksom._backends.numba.rows import NumbaRows
from sksom._base.threads import workers
from sksom._input.tabular import as_checked
from sksom._model.energy import Objective
from sksom._model.metric import METRICS

ERRORS = metrics.quantization_error, metrics.topographic_error


@pytest.fixture
def always_pruned(monkeypatch):
    monkeypatch.setattr("sksom._backends.numba.search.may_pay", lambda *sizes: True)
    monkeypatch.setattr("sksom._backends.numba.search._MOST_WORK", np.inf)


def sheets(rng, n_rows, n_features):
    """Rows in six clusters of few dimensions, and prototypes among them."""
    X = make_blobs(n_rows + 250, 3, centers=6, random_state=0)[0]
    X = X @ rng.normal(size=(3, n_features)) + rng.normal(0, 0.1, (len(X), n_features))
    return X[:n_rows], X[n_rows:]


def altered(case, X, prototypes, rng):
    if case == "ties":
        return np.rint(X / 8), np.rint(prototypes / 8)
    if case == "duplicates":
        return np.r_[X, prototypes], prototypes[rng.integers(40, size=250)]
    if case == "one point":
        return X, prototypes[[0] * 250]
    if case == "offset":
        return X + 1e4, prototypes + 1e4
    if case == "far apart":
        return [a + rng.choice([0, 1e4], (len(a), 1)) for a in (X, prototypes)]
    if case == "noise":
        return rng.normal(size=X.shape), rng.normal(size=prototypes.shape)
    scale = {"tiny": 1e-12, "huge": 1e12}.get(case, 1)
    return scale * X, scale * prototypes


@pytest.mark.parametrize("n_features", [1, 7, 130])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "case",
    [
        "plain",
        "ties",
        "duplicates",
        "one point",
        "offset",
        "far apart",
        "noise",
        "tiny",
        "huge",
    ],
)
def test_a_pruned_search_is_exact(rng, always_pruned, case, dtype, n_features):
    X, prototypes = (
        a.astype(dtype) for a in altered(case, *sheets(rng, 700, n_features), rng)
    )
    d = naive.distances(X, prototypes, "sqeuclidean")
    with workers(2) as pool:
        rows = NumbaRows(X, X.dtype, METRICS["sqeuclidean"], pool)
        for count in [1, 2, 20]:
            units, found = rows.find_bmus(prototypes, count)
            assert_allclose(found, np.sort(d)[:, :count], rtol=1e-5)
            assert_allclose(found, np.take_along_axis(d, units, 1), rtol=1e-5)
            assert (np.diff(np.sort(units)) > 0).all()
            if case in ("ties", "one point") or dtype == np.float64:  # the lowest unit wins
                assert_array_equal(units, d.argsort(kind="stable")[:, :count])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", ["plain", "ties", "duplicates", "offset", "far apart"])
@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_missing_values_and_manhattan(rng, always_pruned, metric, missing, case, dtype):
    X, prototypes = (a.astype(dtype) for a in altered(case, *sheets(rng, 300, 7), rng))
    X[:, 1:][rng.random((len(X), 6)) < missing] = np.nan
    power = 1 if metric == "manhattan" else 2
    sizes = abs(X[:, None].astype(float) - prototypes) ** power
    d = (7 * np.nanmean(sizes, axis=2)) ** (1 / power)
    with Engine(METRICS[metric], X.dtype, None, 2).open(
        as_checked(X, training=True)
    ) as rows:
        assert_allclose(rows.distances(prototypes), d, rtol=2e-3)
        units, found = rows.find_bmus(prototypes, 3)
    assert_allclose(found, np.sort(d)[:, :3], rtol=1e-5)
    assert_allclose(found, np.take_along_axis(d, units, 1), rtol=1e-5)
    if case == "ties" or dtype == np.float64:
        assert_array_equal(units, d.argsort(kind="stable")[:, :3])


@pytest.mark.parametrize("n_features", [8, 130])
@pytest.mark.parametrize("metric", sorted(METRICS))
def test_answers_do_not_depend_on_the_search_or_the_threads(rng, metric, n_features):
    X = sheets(rng, 9000, n_features)[0]
    X[0] = 0
    som = ReSTMap((15, 15), metric=metric, max_iter=8, n_jobs=2, random_state=0).fit(X)
    assert_array_equal(
        som.labels_[1:900], naive.distances(X[1:900], som.prototypes_, metric).argmin(1)
    )
    assert_array_equal(som.predict(X)[:300], som.predict(X[:300]))
    assert_allclose(som.score_samples(X)[:300], som.score_samples(X[:300]))
    prototypes, scores = som.prototypes_, som.score_samples(X)
    assert_array_equal(som.set_params(n_jobs=1).fit(X).prototypes_, prototypes)
    assert_array_equal(som.score_samples(X), scores)


@pytest.mark.parametrize("n_features", [32, 200])
def test_units_are_skipped_in_clusters_and_not_in_noise(rng, n_features):
    for case, pruned in [("plain", True), ("noise", False)]:
        X, prototypes = altered(case, *sheets(rng, 6000, n_features), rng)
        with workers(1) as pool:
            rows = NumbaRows(X, X.dtype, METRICS["euclidean"], pool)
            assert bool(rows._pruned_search(np.r_[prototypes, X[:650]], 1)) == pruned


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_the_estimated_bmus_are_nearly_all_the_energys(rng, topology, metric):
    X = sheets(rng, 1000, 5)[0]
    som = ReSTMap((10, 25), topology=topology, metric=metric, assign="energy")
    som.set_params(self_adaptation="never").fit(X)
    neighborhood = som._grid.neighborhood(som._final_radius)
    objective = Objective(neighborhood, som.selectivities_, som.activity_offsets_)
    with workers(1) as pool:
        rows = NumbaRows(X, X.dtype, METRICS[metric], pool)
        assert (
            np.mean(rows._estimated_bmus(som.prototypes_, objective) == som.labels_) > 0.95
        )


@pytest.mark.parametrize("kind", ["sheets", "square"])
def test_a_large_map_loses_little_by_its_estimates(rng, monkeypatch, kind):
    X = sheets(rng, 24_000, 12)[0] if kind == "sheets" else rng.random((24_000, 2))
    X = X.astype(np.float32)
    X, held_out = X[:20_000], X[20_000:]
    estimated = ReSTMap((41, 41), random_state=0).fit(X)
    monkeypatch.setattr("sksom._restmap.train_config._LARGE_MAP_UNITS", np.inf)
    exact = ReSTMap((41, 41), random_state=0).fit(X)
    qe, te = ([error(som, held_out) for som in (estimated, exact)] for error in ERRORS)
    assert qe[1] != qe[0] < 1.01 * qe[1]
    assert te[0] < te[1] + 0.02
    logs = np.log(estimated.set_params(output="activities").transform(X[::4]))
    assert_allclose(logs.std(axis=0), np.log(estimated.activity_spread), rtol=0.05)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_complete_rows_get_the_same_map_without_masks(rng, monkeypatch, metric):
    X = sheets(rng, 1000, 6)[0]
    X[rng.random(X.shape) < 0.03] = X[5] = np.nan
    weights = rng.integers(3, size=1000)
    mixed = ReSTMap((4, 5), metric=metric).fit(X, sample_weight=weights)
    answers = mixed.score_samples(X), mixed.energy(X), mixed.impute(X)
    monkeypatch.setattr("sksom._backends.engine._LEAST_COMPLETE_ROWS", np.inf)
    masked = ReSTMap((4, 5), metric=metric).fit(X, sample_weight=weights)
    assert_array_equal(mixed.labels_, masked.labels_)
    for ours, method in zip(answers, ["score_samples", "energy", "impute"], strict=True):
        assert_allclose(ours, getattr(masked, method)(X), atol=1e-4)


def test_sampled_moments_give_each_cluster_its_share(rng):
    X, prototypes = sheets(rng, 60_000, 8)
    with workers(1) as pool:
        rows = NumbaRows(X, X.dtype, METRICS["euclidean"], pool, rng.uniform(0, 2, len(X)))
        sampled, exact = rows.assign(prototypes), rows._assign_by_all(prototypes)
    assert_array_equal(sampled.labels, exact.labels)
    assert 0 < np.abs(sampled.moments.mean / exact.moments.mean - 1).max() < 0.004


@pytest.mark.parametrize(
    "options",
    [{}, {"topology": "hexagonal", "boundary": "periodic"}],
    ids=["plain", "torus"],
)
def test_a_coarse_grid_orders_the_map_as_well(rng, monkeypatch, options):
    X, held_out = np.split(sheets(rng, 12_000, 12)[0].astype(np.float32), [9000])
    coarse = ReSTMap((26, 35), random_state=0, **options).fit(X)
    monkeypatch.setattr("sksom._restmap.train_config._COARSE_UNITS", np.inf)
    fine = ReSTMap((26, 35), random_state=0, **options).fit(X)
    qe, te = ([error(som, held_out) for som in (coarse, fine)] for error in ERRORS)
    assert qe[0] != qe[1] == pytest.approx(qe[0], rel=0.03)
    assert te[0] < te[1] + 0.02
    assert_array_equal(coarse.history_["radius"], fine.history_["radius"])


def test_a_fit_that_stops_on_a_coarse_grid_gives_the_whole_map(rng, monkeypatch):
    def five_steps(self, steps, snapshot):
        return itertools.islice(steps, 5)

    monkeypatch.setattr("sksom._base.callbacks.Watch.steps", five_steps)
    X = sheets(rng, 5000, 4)[0]
    som = ReSTMap((30, 30), random_state=0).fit(X)
    assert len(np.unique(som.prototypes_, axis=0)) == len(som.selectivities_) == 900
    assert np.isfinite(som.partial_fit(X[:50]).score(X))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_sampled_moments_hold_for_heavy_tails(rng, always_pruned, metric):
    X = rng.lognormal(0, 1.5, (40_000, 4))
    with workers(1) as pool:
        rows = NumbaRows(X, X.dtype, METRICS[metric], pool)
        sampled, exact = rows.assign(X[:250]), rows._assign_by_all(X[:250])
    assert_allclose(sampled.moments, exact.moments, rtol=0.02)
