import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import manifold
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from sksom import ReSTMap, SOMClassifier, SOMClusterer, metrics
from sksom.metrics import quantization_error, topographic_error


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_quantization_error_is_a_mean_distance(metric):
    som = ReSTMap((1, 1), metric=metric).fit([[5, 6, 7, 8]])
    assert quantization_error(som, [[1, 2, 3, 4]]) == 8


@pytest.mark.parametrize("shape", [(11, 7), (7, 11)])
@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("boundary", ["zpc", "periodic"])
def test_topographic_error_by_brute_force(rng, shape, topology, boundary):
    if (topology, boundary) == ("hexagonal", "periodic"):
        shape = (shape[0] + 1, shape[1])
    X = rng.normal(size=(500, 5))
    som = ReSTMap(shape, topology=topology, boundary=boundary).fit(X)
    on_grid = naive.grid_distances(*shape, topology, boundary)
    expected = naive.topographic_error(X, som.prototypes_, on_grid)
    assert topographic_error(som, X) == expected > 0


def test_a_single_unit_makes_no_topographic_error():
    assert topographic_error(ReSTMap((1, 1)).fit(np.eye(3)), np.eye(3)) == 0


@pytest.mark.parametrize("shape", [(4, 7), (6, 3), (2, 2)])
@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("boundary", ["zpc", "periodic"])
def test_measures_by_brute_force(rng, shape, topology, boundary):
    X = rng.normal(size=(40, 4))
    som = ReSTMap(shape, topology=topology, boundary=boundary).fit(X)
    on_grid = naive.grid_distances(*shape, topology, boundary)
    expected = np.reshape(naive.u_matrix(som.prototypes_, on_grid), shape)
    assert_allclose(metrics.u_matrix(som), expected)

    units = naive.distances(X, som.prototypes_).argmin(axis=1)
    hits = metrics.hit_counts(som, X)
    for row, col in np.ndindex(shape):
        assert hits[row, col] == np.sum(units == row * shape[1] + col)

    on_map, in_data = on_grid[np.ix_(units, units)], naive.distances(X, X)
    assert metrics.trustworthiness(som, X, n_neighbors=4) == pytest.approx(
        naive.rank_agreement(on_map, in_data, 4)
    )
    assert metrics.neighborhood_preservation(som, X, n_neighbors=4) == pytest.approx(
        naive.rank_agreement(in_data, on_map, 4)
    )


def test_without_ties_trustworthiness_is_scikit_learns(rng):
    units = 2 ** np.arange(11) - 1  # no two pairs are equally far apart
    som = ReSTMap((1, 1024), max_iter=1).fit(rng.normal(size=(5, 3)))
    som.prototypes_ = rng.normal(size=(1024, 3))
    X = som.prototypes_[units]
    expected = manifold.trustworthiness(X, units[:, None], n_neighbors=3)
    assert metrics.trustworthiness(som, X, n_neighbors=3) == pytest.approx(expected)


def test_a_sample_of_rows_estimates_trustworthiness(digits):
    som = ReSTMap().fit(digits)
    estimate = metrics.trustworthiness(som, digits, max_samples=300)
    assert estimate == pytest.approx(metrics.trustworthiness(som, digits), abs=0.005)


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_the_u_matrix_of_an_even_sheet_is_flat(rng, topology):
    som = ReSTMap((5, 4), topology=topology).fit(rng.normal(size=(30, 2)))
    som.prototypes_ = som.unit_coordinates_
    assert_allclose(metrics.u_matrix(som), 1)


def test_purity():
    assert metrics.purity_score(list("aabbbc"), [7, 7, 7, 2, 2, 2]) == pytest.approx(4 / 6)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda som: make_pipeline(StandardScaler(), som),
        lambda som: make_pipeline("passthrough", make_pipeline(StandardScaler(), som)),
        lambda som: make_pipeline(StandardScaler(), SOMClusterer(som)),
        lambda som: SOMClassifier(make_pipeline(StandardScaler(), som)),
        lambda som: GridSearchCV(make_pipeline(StandardScaler(), som), {}, cv=2),
    ],
)
def test_the_map_is_found_wherever_it_sits(wrap):
    X, y = load_iris(return_X_y=True)
    with pytest.raises(NotFittedError):
        metrics.u_matrix(wrap(ReSTMap()))
    alone, wrapped = ReSTMap((4, 5)).fit(scale(X)), wrap(ReSTMap((4, 5))).fit(X, y)
    for estimator in [wrapped, FrozenEstimator(wrapped)]:
        assert_array_equal(
            metrics.hit_counts(estimator, X), metrics.hit_counts(alone, scale(X))
        )
        assert_allclose(metrics.u_matrix(estimator), metrics.u_matrix(alone))


def test_another_estimator_is_refused():
    with pytest.raises(ValueError, match="Expected a map"):
        metrics.u_matrix(StandardScaler())


@pytest.mark.parametrize(
    ("scorer", "best"),
    [
        (metrics.quantization_scorer, (6, 6)),
        (metrics.topographic_scorer, (1, 2)),
        (metrics.trustworthiness_scorer, (6, 6)),
        (metrics.neighborhood_preservation_scorer, (6, 6)),
        (metrics.purity_scorer, (6, 6)),
    ],
)
def test_scorers_point_the_right_way(digits, scorer, best):
    X = digits[:600]
    y = SOMClusterer(n_clusters=10, random_state=0).fit_predict(X)
    grid = {"grid_shape": [(1, 2), (6, 6)]}
    search = GridSearchCV(ReSTMap(), grid, scoring=scorer, cv=KFold(2)).fit(X, y)
    assert search.best_params_ == {"grid_shape": best}


def test_many_rows_give_the_trustworthiness_of_all(rng, monkeypatch):
    X = rng.normal(size=(6000, 4))
    som, measures = (
        ReSTMap((4, 4), random_state=0).fit(X),
        (metrics.trustworthiness, metrics.neighborhood_preservation),
    )
    expected = [measure(som, X, max_samples=1500) for measure in measures]
    monkeypatch.setattr("sksom._describing.ranks._RANKED_ROWS", 1500)
    found = [measure(som, X, max_samples=1500) for measure in measures]
    assert found[0] == pytest.approx(expected[0], abs=0.01)
    assert found[1] == expected[1]
