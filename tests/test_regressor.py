import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import scale

from sksom import SOMRegressor


@pytest.mark.parametrize(
    "table", [load_diabetes(return_X_y=True), make_friedman1(1000, noise=1, random_state=0)]
)
def test_it_is_as_good_as_ridge_and_as_neighbours(table):
    ours, *theirs = (
        cross_val_score(model, scale(table[0]), table[1], cv=KFold(5)).mean()
        for model in [SOMRegressor(random_state=0), RidgeCV(), KNeighborsRegressor(10)]
    )
    assert ours > max(theirs) - 0.005


def test_each_target_gets_its_own_smoothing_and_none_reaches_the_map(rng):
    X = rng.uniform(-2, 2, (2000, 2))
    truth = np.c_[1000 * np.sin(3 * X[:, 0]), X @ [1e-3, 2e-3]]
    y = truth + rng.normal(size=truth.shape) * [10, 1e-3]
    both = SOMRegressor(random_state=0).fit(X[:1500], y[:1500])
    errors = np.std(both.predict(X[1500:]) - truth[1500:], axis=0)
    assert (errors < [87, 1.5e-4]).all()
    alone = SOMRegressor(random_state=0).fit(X[:1500], y[:1500, 1])
    assert_array_equal(alone.estimator_.prototypes_, both.estimator_.prototypes_)


def test_a_line_is_followed_beyond_the_data_and_past_missing_values(rng):
    X = rng.normal(size=(500, 2))
    X = np.c_[X, X[:, 0] + rng.normal(0, 0.01, 500)]
    regressor = SOMRegressor(random_state=0).fit(X, 2 * X[:, 0] - X[:, 1] + 1e6)
    found = regressor.predict([[10, 0, 10], [np.nan, 1, 1]])
    assert_allclose(found - 1e6, [20, 1], atol=0.1)


def test_wide_sparse_rows(rng):
    X = sparse.csr_array((rng.random((400, 1500)) < np.r_[[0.3] * 5, [0.002] * 1495]) * 1.0)
    y = X[:, :5] @ np.arange(5.0)
    assert SOMRegressor(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9
