"""The density on awkward but ordinary data: extreme cells, weights, scales, few rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine, make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale

from sksom import ReSTMap, metrics


def blobs(n_rows, n_features=5):
    """Return training rows, fresh rows, and those again with noise as novelties."""
    X = make_blobs(n_rows + 1000, n_features, centers=6, random_state=0)[0]
    noise = np.random.default_rng(0).normal(size=(1000, n_features))
    return X[:n_rows], X[n_rows:], X[n_rows:] + noise * 5 / n_features**0.75


def auroc(som, normal, novel):
    is_normal = np.arange(len(normal) + len(novel)) < len(normal)
    return roc_auc_score(is_normal, som.score_samples(np.vstack([normal, novel])))


def spoiled(X, value, cells=((11_000, 2),)):
    X = X.copy()
    for row, column in cells:
        X[row % len(X), column] = value
    return X


def streamed(X, size):
    som = ReSTMap(random_state=0)
    for batch in np.split(X, [1000, *range(1000 + size, len(X), size)]):
        som.partial_fit(batch)
    return som


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("value", [1e9, -9999])
@pytest.mark.parametrize("how", ["batch", "adam", "stream"])
def test_extreme_cells_change_nothing_for_other_rows(dtype, value, how):
    X, fresh, novel = (part.astype(dtype) for part in blobs(20_000))
    dirty = spoiled(X, value, [(5, 0), *((row, 2) for row in range(11_000, 20_000, 1500))])
    if how == "stream":
        clean, som = (streamed(rows, 500) for rows in (X, dirty))
    else:
        clean, som = (ReSTMap(solver=how, random_state=0).fit(rows) for rows in (X, dirty))
    assert auroc(som, fresh, novel) == pytest.approx(auroc(clean, fresh, novel), abs=0.01)
    qe, te = metrics.quantization_error, metrics.topographic_error
    assert qe(som, fresh) == pytest.approx(qe(clean, fresh), rel=0.02)
    assert te(som, fresh) < te(clean, fresh) + 0.04
    assert np.abs(som.prototypes_).max() < 20


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_zeros", [0, 1100])
def test_a_row_with_an_extreme_cell_counts_as_absent(form, n_zeros):
    X = np.pad(blobs(500)[0], [(0, 0), (0, n_zeros)])
    som = ReSTMap((3, 3)).fit(form(spoiled(X, 1e7, [(0, 1)])))
    clean = ReSTMap((3, 3)).fit(form(X[1:]))
    assert_allclose(som.prototypes_, clean.prototypes_, atol=1e-6)
    assert_allclose(som.score_samples(form(X)), clean.score_samples(form(X)), rtol=1e-3)
    assert len(som.labels_) == len(X)


def test_an_extreme_row_alone_is_skipped_but_a_lasting_jump_is_followed(rng):
    som = ReSTMap((3, 3), random_state=0).fit(rng.normal(size=(500, 3)))
    before = som.prototypes_
    assert_array_equal(som.partial_fit([[0, 1e9, 0]]).prototypes_, before)
    for row in rng.normal(1000, size=(150, 1, 3)):
        som.partial_fit(row)
    assert 300 < som.prototypes_.max() < 1100


def test_remote_modes_heavy_rows_and_heavy_tails_are_not_extreme(rng):
    X = rng.normal(size=(2000, 4))
    with_mode = spoiled(X, 1e4, [(row, 0) for row in range(30)])
    assert ReSTMap().fit(with_mode).prototypes_.max() == pytest.approx(1e4)
    group = np.vstack([X, rng.normal(100, size=(6, 4))])
    assert ReSTMap().fit(group).prototypes_.max() > 95
    heavy = ReSTMap().fit(spoiled(X, 1e4), sample_weight=spoiled(X * 0 + 1, 500)[:, 2])
    assert heavy.prototypes_.max() == pytest.approx(1e4)
    for wide in [rng.lognormal(0, 3, (200, 300)), rng.random((200, 300)) < 0.005]:
        assert ReSTMap((3, 3)).fit(wide).__sksom_map__().hits.sum() >= 196


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_features", [4, 20])
def test_a_code_in_many_cells_does_not_blind_its_column(seed, n_features):
    X, fresh = np.random.default_rng(seed).normal(size=(2, 1000, n_features))
    X[:18, 0] = -9999
    novel = np.c_[np.full(1000, 8), fresh[:, 1:]]
    assert auroc(ReSTMap((14, 14), radius_end=0.45).fit(X), fresh, novel) > 0.99


def test_an_extreme_cell_fills_no_other_row(rng):
    X = np.where(rng.random((3000, 5)) < 0.1, np.nan, blobs(3000)[0])
    filled = ReSTMap().fit(spoiled(X, -9999, [(0, 1)])).impute(X[1:])
    assert_allclose(filled, ReSTMap().fit(X[1:]).impute(X[1:]), atol=1e-4)


@pytest.mark.parametrize("n_codes", [25, 150, 450])
def test_a_code_in_many_cells_fills_no_other_row(rng, n_codes):
    X = blobs(3000)[0]
    given = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    given[:n_codes, 1] = -9999
    assert np.abs(ReSTMap().fit(given).impute(given) - X)[n_codes:].max() < 20


def test_a_remote_value_is_filled_in_where_the_row_tells_it(rng):
    X = rng.normal(size=(2000, 3))
    X[:100] += [8, 8, 1e4]
    filled = ReSTMap().fit(X).impute([[8, 8, np.nan], [0, 0, np.nan]])
    assert_allclose(filled[:, 2], [1e4, 0], atol=1)


@pytest.mark.parametrize("n_features", [20, 100])
@pytest.mark.parametrize("unit", [1e-3, 1, 1e5])
def test_a_constant_column_that_changes_is_noticed(rng, n_features, unit):
    X = np.c_[rng.normal(0, unit, (2500, n_features)), np.zeros(2500)]
    som, changed = ReSTMap().fit(X[:2000]), X[2000:] + np.eye(n_features + 1)[-1]
    assert som.score_samples(changed).max() < som.score_samples(X[2000:]).min()


@pytest.mark.parametrize("n_features", [4, 40, 100])
def test_a_small_column_keeps_its_scale(rng, n_features):
    X = rng.normal(size=(1000, n_features)) * np.r_[1e-3, [100] * (n_features - 1)]
    novel = X[500:] + np.eye(n_features)[0] * 0.012
    assert auroc(ReSTMap().fit(X[:500]), X[500:], novel) > 0.98


@pytest.mark.parametrize("n_features", [10, 200])
def test_correlations_survive_with_a_row_or_two_to_a_unit(rng, n_features):
    X = rng.normal(size=(650, 3)) @ rng.normal(size=(3, n_features))
    X += rng.normal(0, 0.01, X.shape)
    novel = X[150:] + rng.normal(0, 0.05, (500, n_features))
    assert auroc(ReSTMap().fit(X[:150]), X[150:], novel) > 0.95


def test_a_tight_mode_is_not_blurred_by_a_wide_one(rng):
    X = np.vstack([rng.normal(0, 0.01, (400, 5)), rng.normal(8, 1, (1600, 5))])
    idle = rng.normal(0, 0.01, (500, 5))
    assert auroc(ReSTMap().fit(X), idle, idle + 0.06 * np.eye(5)[0]) > 0.95


def test_large_weights_and_repeated_rows_are_no_extra_evidence(rng):
    X, fresh, _ = blobs(1000, 20)
    plain = ReSTMap().fit(X).score_samples(fresh)
    heavy = ReSTMap().fit(X, sample_weight=np.full(1000, 1000))
    assert_allclose(heavy.score_samples(fresh), plain)
    repeated = ReSTMap().fit(rng.permutation(X.repeat(3, axis=0)))
    assert_allclose(repeated.score_samples(fresh), plain)


def test_one_heavy_row_does_not_starve_the_others():
    X, fresh, _ = blobs(10_000)
    weights = np.r_[1e9, np.ones(9999)]
    sampled, full = (
        ReSTMap(batch_size=size, random_state=0).fit(X, sample_weight=weights)
        for size in ("auto", len(X))
    )
    error = metrics.quantization_error
    assert error(sampled, fresh) == pytest.approx(error(full, fresh), rel=0.1)


@pytest.mark.filterwarnings("ignore:.*have no value at all")
@pytest.mark.parametrize("share", [0.2, 0.5, 0.7])
@pytest.mark.parametrize("seed", range(3))
def test_imputing_noise_is_hardly_worse_than_column_means(share, seed):
    rng = np.random.default_rng(seed)
    X, missing = rng.normal(size=(1500, 10)), rng.random((1500, 10)) < share
    given = np.where(missing, np.nan, X)
    by_means = np.linalg.norm((np.nanmean(given, axis=0) - X)[missing])
    assert np.linalg.norm(ReSTMap().fit(given).impute(given) - X) < 1.05 * by_means


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_a_search_without_a_scorer_finds_a_usable_map(load):
    X, shapes = scale(load().data), [(side, side) for side in (1, 2, 3, 5, 8, 12, 20)]
    rows, cols = (
        GridSearchCV(ReSTMap(), {"grid_shape": shapes}).fit(X).best_params_["grid_shape"]
    )
    assert 4 <= rows * cols <= len(X) / 2
