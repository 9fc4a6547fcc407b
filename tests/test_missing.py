"""Missing values."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t
from sklearn.datasets import load_iris, make_blobs

from sksom import ReSTMap, SOMClassifier, SOMClusterer, SOMOutlierDetector, metrics
from sksom._backends.engine import Engine
from sksom._input.tabular import as_checked
from sksom._model.energy import Objective
from sksom._model.grid import Grid
from sksom._model.metric import METRICS

IRIS, SPECIES = load_iris(return_X_y=True)


def hidden(X, share, seed=0):
    """Hide cells at random, but leave each row one."""
    rng = np.random.default_rng(seed)
    missing = rng.random(X.shape) < share
    missing[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] = False
    return np.where(missing, np.nan, X)


@pytest.mark.parametrize("metric", sorted(METRICS))
def test_distances_cover_the_observed_columns(metric):
    X = hidden(IRIS, 0.3)
    som = ReSTMap((3, 3), metric=metric).fit(X)
    for row, distances in zip(X, som.transform(X), strict=True):
        seen = ~np.isnan(row)
        power = {"euclidean": 0.5, "sqeuclidean": 1, "manhattan": 1}.get(metric, 0)
        factor = (4 / seen.sum()) ** power
        if metric == "correlation" and np.ptp(row[seen]) == 0:
            assert_allclose(distances, 1)
            continue
        expected = naive.distances([row[seen]], som.prototypes_[:, seen], metric)[0]
        assert_allclose(distances, factor * expected, atol=1e-7)
    assert_array_equal(som.labels_, som.predict(X))


def test_only_observed_values_pull(rng):
    X, prototypes = hidden(rng.normal(size=(50, 3)), 0.4), rng.normal(size=(6, 3))
    g = naive.neighborhood(naive.grid_distances(2, 3), 1)
    missing = X[:, None] - prototypes
    distances = np.sqrt(3 * np.nanmean(missing**2, axis=2))
    objective = Objective(Grid(2, 3).neighborhood(1), np.ones(6), np.zeros(6), floor=1e-9)
    with Engine(METRICS["euclidean"], X.dtype, None, 1).open(
        as_checked(X, training=True)
    ) as rows:
        cases = [
            (rows.ordering_sums(prototypes, objective), g[distances.argmin(1)]),
            (
                rows.energy_sums(prototypes, objective),
                g[(distances @ g.T).argmin(1)] / distances,
            ),
        ]
    for sums, strengths in cases:
        assert_allclose(sums.pull, np.nansum(strengths[..., None] * missing, axis=0) / 50)
        assert_allclose(sums.column_mass, strengths.T @ ~np.isnan(X) / 50)


def test_one_unit_finds_the_mean_of_what_is_observed():
    X = hidden(IRIS, 0.6)
    som = ReSTMap((1, 1), metric="sqeuclidean", init=np.zeros((1, 4))).fit(X)
    assert_allclose(som.prototypes_[0], np.nanmean(X, axis=0))


def test_the_density_is_marginalised_and_missing_values_get_their_expected_value():
    som, X = ReSTMap((2, 3)).fit(IRIS), hidden(IRIS[::10], 0.5)
    mixture = som._mixture
    weights = mixture.log_peaks - np.diag(
        naive.component_log_densities(mixture.means, mixture)
    )
    for row, score, filled in zip(X, som.score_samples(X), som.impute(X), strict=True):
        seen, terms, votes, means = ~np.isnan(row), [], [], []
        for mean, shape in zip(mixture.means, naive.scale_matrices(mixture), strict=True):
            block = shape[np.ix_(seen, seen)]
            terms.append(
                multivariate_t(mean[seen], block, mixture.degrees).logpdf(row[seen])
            )
            gate = multivariate_t(
                mean[seen], mixture.gate_width * block, mixture.gate_degrees
            )
            votes.append(gate.logpdf(row[seen]))
            means.append(mean + shape[:, seen] @ np.linalg.solve(block, (row - mean)[seen]))
        assert score == pytest.approx(logsumexp(weights + terms))
        assert_allclose(filled, softmax(weights + votes) @ means)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_impute_beats_column_means_and_leaves_the_rest_alone(digits, metric):
    X = hidden(digits, 0.2)
    missing, filled = np.isnan(X), ReSTMap(metric=metric).fit(X).impute(X)
    assert_array_equal(filled[~missing], digits[~missing])
    by_means = np.linalg.norm((np.nanmean(X, axis=0) - digits)[missing])
    assert np.linalg.norm((filled - digits)[missing]) < 0.7 * by_means
    assert np.isnan(X).sum() == missing.sum()


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize("n_features", [4, 30])
@pytest.mark.parametrize("training_missing", [0, 0.2])
def test_rows_are_not_flagged_just_for_missing_values(scale, n_features, training_missing):
    X = scale * make_blobs(3000, n_features, random_state=0)[0]
    detector = SOMOutlierDetector(false_alarm_rate=0.1, random_state=0)
    detector.fit(hidden(X[:1500], training_missing))
    for share in [training_missing, 0.3, 0.7]:
        assert np.mean(detector.predict(hidden(X[1500:], share, 1)) == -1) < 0.16
    odd = hidden(X[1500:1600] + 30 * scale, 0.5)
    assert (detector.predict(odd) == -1).all()
    shares = detector.explain(odd)
    assert_array_equal(shares[np.isnan(odd)], 0)
    assert_allclose(shares.sum(axis=1), 1)


def test_a_row_without_values_is_ignored_and_gets_the_most_probable_unit():
    X = np.vstack([IRIS, np.full((2, 4), np.nan)])
    som, reference = ReSTMap((3, 3)).fit(X), ReSTMap((3, 3)).fit(IRIS)
    assert_allclose(som.prototypes_, reference.prototypes_, atol=1e-5)
    likeliest = np.bincount(reference.labels_).argmax()
    with pytest.warns(UserWarning, match="2 row.*most probable unit"):
        assert_array_equal(som.predict(X), np.r_[reference.labels_, likeliest, likeliest])
    assert som.labels_[-1] == som.transform(X)[-1].argmin() == likeliest
    assert som.score_samples(X)[-1] == 0
    assert_allclose(som.impute(X)[-1], IRIS.mean(axis=0), rtol=0.05)
    assert som.partial_fit(X[-1:]).n_iter_ == reference.n_iter_


def test_a_stream_takes_batches_that_lack_a_column():
    som = ReSTMap((3, 3), random_state=0).fit(IRIS)
    before = som.prototypes_
    som.partial_fit(IRIS * [1, np.nan, 1, 1])
    assert_array_equal(som.prototypes_[:, 1], before[:, 1])
    assert not np.array_equal(som.prototypes_, before)
    assert metrics.quantization_error(som, IRIS) < 0.6


def test_wrappers_and_measures():
    X = hidden(IRIS, 0.2)
    assert (
        SOMClassifier(random_state=0)
        .fit(X[::2], SPECIES[::2])
        .score(X[1::2], SPECIES[1::2])
        > 0.85
    )
    clusterer = SOMClusterer(n_clusters=2, random_state=0).fit(X)
    assert metrics.purity_score(SPECIES == 0, clusterer.labels_) > 0.95
    assert metrics.trustworthiness(clusterer, X) > 0.9


def test_masked_values_are_missing():
    X = hidden(IRIS, 0.2)
    masked = np.ma.array(IRIS, mask=np.isnan(X))
    assert_array_equal(
        ReSTMap((3, 3)).fit(masked).impute(masked), ReSTMap((3, 3)).fit(X).impute(X)
    )


@pytest.mark.filterwarnings("ignore:.*have no value at all")
def test_rows_without_values_neither_vote_nor_flatter_the_errors():
    X, y = np.vstack([IRIS, np.full((100, 4), np.nan)]), np.r_[SPECIES, [7] * 100]
    classifier = SOMClassifier(ReSTMap((3, 3))).fit(X, y)
    assert 7 not in classifier.predict(IRIS)
    for measure in [metrics.quantization_error, metrics.topographic_error]:
        assert measure(classifier, X) == pytest.approx(measure(classifier, IRIS))
