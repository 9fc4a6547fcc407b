"""ReSTMap.score_samples, and the summaries behind it."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.datasets import make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

from sksom import ReSTMap
from sksom._backends.numba.rows import NumbaRows
from sksom._base.threads import Workers
from sksom._density.filling import Filler
from sksom._density.projection import LeadingAxes
from sksom._density.unit_stats import UnitStats
from sksom._model.metric import METRICS


@pytest.mark.parametrize("n_features", [1, 3, 10, 90, 150, 300])
def test_the_density_is_a_mixture_of_t_distributions(rng, n_features):
    X, new = np.split(rng.normal(size=(340, n_features)), [300])
    new /= 2  # well within the pool's limit
    som = ReSTMap((4, 4)).fit(X)
    mixture = som._mixture
    weights = (np.bincount(som.labels_, minlength=16) + 1) / 316
    parts = naive.component_log_densities(new, mixture) + np.log(weights)
    nearest = naive.distances(new, mixture.means).argsort(axis=1)[:, : mixture.n_summed]
    expected = logsumexp(np.take_along_axis(parts, nearest, axis=1), axis=1)
    assert_allclose(som.score_samples(new), expected)
    assert som.score(new) == pytest.approx(expected.mean())


@pytest.mark.parametrize(("n_features", "points"), [(1, 20_001), (2, 501)])
@pytest.mark.parametrize("n_rows", [30, 2000])
def test_the_density_integrates_to_one(rng, n_features, points, n_rows):
    X = rng.gamma(2, size=(n_rows, n_features))
    axis, step = np.linspace(-8, 17, points, retstep=True)
    mesh = np.stack(np.meshgrid(*[axis] * n_features), axis=-1).reshape(-1, n_features)
    density = np.exp(ReSTMap().fit(X).score_samples(mesh))
    assert density.sum() * step**n_features == pytest.approx(1, abs=0.01)


def test_the_density_is_close_to_the_true_one(rng):
    X, new = rng.normal(size=(2, 5000, 2))
    true_mean = -np.log(2 * np.pi) - (new**2).sum(axis=1).mean() / 2
    assert true_mean - 0.1 < ReSTMap(random_state=0).fit(X).score(new) < true_mean


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(500, 2), (500, 20), (10, 300)])
def test_the_density_falls_steadily(rng, dtype, shape):
    som = ReSTMap().fit(rng.normal(size=shape).astype(dtype))
    ray = np.geomspace(10, 1e12, 60)[:, None] * rng.normal(size=shape[1])
    scores = som.score_samples(ray.astype(dtype))
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


def test_local_covariances_notice_a_broken_correlation(rng):
    along = rng.normal(size=(2500, 3)) @ rng.normal(size=(3, 100))
    X = along + rng.normal(0, 0.05, along.shape)
    X[-250:] += rng.normal(0, 0.1, (250, 100))  # far less than the gap between units
    som, normal = ReSTMap((4, 4)).fit(X[:2000]), np.arange(500) < 250
    assert roc_auc_score(normal, som.score_samples(X[2000:])) > 0.95
    assert roc_auc_score(normal, -som.transform(X[2000:]).min(axis=1)) < 0.7


def test_grid_search_prefers_a_middling_map():
    X, _ = make_blobs(600, 4, centers=8, random_state=0)
    shapes = [(1, 2), (3, 3), (6, 6), (12, 12), (30, 30)]
    search = GridSearchCV(ReSTMap(), {"grid_shape": shapes}, cv=3).fit(X)
    assert search.best_params_["grid_shape"] in shapes[1:-1]


def test_weights_count_as_rows_whatever_their_unit(rng):
    X, counts = rng.normal(size=(200, 4)), rng.integers(0, 4, 200)
    som = ReSTMap((3, 3))
    repeated = som.fit(X.repeat(counts, axis=0)).score_samples(X)
    assert_allclose(som.fit(X, sample_weight=counts).score_samples(X), repeated)
    plain = som.fit(X).score_samples(X)
    assert_allclose(som.fit(X, sample_weight=np.full(200, 1e-9)).score_samples(X), plain)


@pytest.mark.parametrize("n_features", [6, 200])
def test_a_summary_built_in_pieces_has_the_covariance_of_the_whole(rng, n_features):
    X = rng.normal(size=(400, 6)) @ rng.normal(size=(6, n_features)) + 50
    weights = rng.uniform(0.1, 2, 400)
    leading = LeadingAxes.of(X, np.full(len(X), 1 / len(X)), Workers())
    stats = UnitStats.empty(X[:1], leading, np.zeros(n_features))
    rows = NumbaRows(X, X.dtype, METRICS["euclidean"], Workers())
    for part in np.split(np.arange(400), [1, 3, 150]):
        rows.take(part, weights[part]).summarize(X[:1], stats, Filler.plain(X[:1]))
    covariance = np.cov(X.T, aweights=weights, bias=True)
    assert_allclose(stats.means[0], np.average(X, axis=0, weights=weights))
    factors = (
        stats.factors[0] @ stats.leading.axes if n_features > 128 else stats.factors[0]
    )
    assert_allclose(factors.T @ factors, covariance, atol=1e-6)
    assert_allclose(stats.traces[0], np.trace(covariance))
    assert stats.counts[0] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


@pytest.mark.parametrize("forgetting_rate", ["auto", 0.005])
def test_the_map_and_its_density_follow_a_drifting_stream(rng, forgetting_rate):
    som = ReSTMap(forgetting_rate=forgetting_rate, random_state=0)
    for position in np.r_[np.linspace(0, 6, 100), [6] * 100]:
        som.partial_fit(rng.normal(position, size=(100, 3)))
    new = rng.normal(6, size=(2000, 3))
    assert som.score(new) > ReSTMap().fit(new[:1000]).score(new[1000:]) - 0.5
    assert som.score(new - 6) < som.score(new) - 3


def test_without_forgetting_the_past_stays(rng):
    old, new = rng.normal(size=(3000, 3)), rng.normal(8, size=(6000, 3))

    def score_of_the_past(forgetting_rate):
        som = ReSTMap(forgetting_rate=forgetting_rate, random_state=0).fit(old)
        for batch in np.split(new, 30):
            som.partial_fit(batch)
        return som.score(old)

    assert score_of_the_past(0) > score_of_the_past(0.01) + 1


def test_the_energy_drops_and_recovers_when_a_class_arrives(rng):
    som = ReSTMap(random_state=0).fit(rng.normal(size=(3000, 5)))
    familiar, novel = rng.normal(size=(500, 5)), rng.normal(4, size=(500, 5))
    before = som.energy(familiar).mean()
    drop = before - som.energy(novel).mean()
    for _ in range(60):
        som.partial_fit(rng.normal(size=(100, 5)) + 4 * (rng.random((100, 1)) < 0.3))
    assert drop > 3
    assert som.energy(novel).mean() > before - 0.1 * drop


def test_the_density_of_rounded_data_is_no_spike(rng):
    som = ReSTMap((30, 30)).fit(rng.normal(size=(600, 2)).round())
    on_a_row, beside_it = som.score_samples([[0, 0], [0.01, 0]])
    assert on_a_row - beside_it < 1


def test_single_rows_wait_and_then_count_as_they_would_have(monkeypatch, rng):
    X = rng.normal(size=(3100, 4))
    X[3000:] /= 2
    X[3005, 1], weights = np.nan, np.r_[1.0, 0.0, 2.0]
    ours, eager = (ReSTMap((3, 3), random_state=0).fit(X[:3000]) for _ in range(2))
    factors = ours._unit_stats.factors
    for batch in np.split(X[3000:3099], 33):
        ours.partial_fit(batch, sample_weight=weights)
        if ours._n_rows_seen < 3020:
            assert ours._unit_stats.factors is factors
        with monkeypatch.context() as patch:
            patch.setattr("sksom._restmap.summary.SCRATCH_SIZE", 0)
            eager.partial_fit(batch, sample_weight=weights)
        assert_allclose(*(som.__sksom_map__().hits for som in (ours, eager)))
    assert ours._unit_stats.factors is not factors
    assert_allclose(ours.score_samples(X), eager.score_samples(X), atol=0.01)
