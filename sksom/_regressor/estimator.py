"""The SOMRegressor estimator."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.linear_model import RidgeCV
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.sparsefuncs import mean_variance_axis

from sksom._backends.array.host import NumpyArrays
from sksom._backends.array.smoothing import Smoother
from sksom._base.callbacks import watching
from sksom._base.devices import on_host
from sksom._base.estimator import PublicModule
from sksom._base.table import Table
from sksom._base.threads import Workers
from sksom._base.types import Array
from sksom._model.grid import Grid
from sksom._regressor.local_models import LocalModels, fit_local_models
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.base import CONSTRAINTS, MapWrapper
from sksom._wrapping.linear import (
    BLENDED_UNITS,
    Linear,
    blend_of,
    complete_rows,
    main_inputs,
    read_known,
)
from sksom._wrapping.unwrap import fitted_map

_ROWS_PER_UNIT = 8
_MOST_DIRECTIONS = 24  # principal axes, as inputs of the local models
# The global model's penalties, in units of a feature's mean variance.
_PENALTIES = np.logspace(-6, 4, 21)
# Leaving out single rows takes a matrix of the table's shorter side, squared.
_MOST_EXACT_SIDE = 3000


class SOMRegressor(MultiOutputMixin, RegressorMixin, MapWrapper):
    """Predicts one or several targets with linear models on the units of a map.

    A ridge regression fits all rows. Each unit then fits what that leaves unexplained in
    its neighbourhood, and a row blends its nearest units. Penalties and the neighbourhood's
    size are chosen by leaving rows out, so on linear data it stays a ridge regression.
    The map is trained without the targets, and fills in missing values.

    Parameters
    ----------
    estimator : map, Pipeline that ends in one, or None, default=None
        Is cloned and fitted, unless it is in a `FrozenEstimator`. None is a `ReSTMap` with
        a unit for 8 rows, up to 40x40. For image files it is a `SOCOMClusterer`.
    grid_shape : (int, int) or "auto", default="auto"
        The size of the default map, if `estimator` is None.
    random_state : int, RandomState or None, default=None
        Seeds the map, unless it has a seed of its own.

    Attributes
    ----------
    estimator_ : the fitted map
    paths_ : ndarray of shape (n_samples,)
        The training files in order. Only if X was image files or a folder.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> import numpy as np
    >>> from sksom import SOMRegressor
    >>> X = np.random.default_rng(0).uniform(-3, 3, (1000, 2))
    >>> regressor = SOMRegressor().fit(X, np.abs(X[:, 0]) + X[:, 1])
    >>> regressor.predict([[-2, 1], [2, 1]]).round(1)
    array([3., 3.])
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints: ClassVar = CONSTRAINTS
    _records: ClassVar = {"_trend": Linear, "_inputs": Linear, "_local": LocalModels}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        grid_shape: tuple[int, int] | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.grid_shape = grid_shape
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Self:
        """Fit the map on X alone, and then the linear models."""
        self._validate_params()
        if y is None:
            raise ValueError(
                "SOMRegressor requires y to be passed, but the target y is None."
            )
        X, targets = (
            self._rows(X),
            check_array(on_host(y), dtype=np.float64, ensure_2d=False, input_name="y"),
        )
        check_consistent_length(X, targets)
        with self._all_or_nothing(), watching(self, X, y, 1, params) as watch:
            som = self._new_map(X, X.shape[0] / _ROWS_PER_UNIT, self._draw_seed())
            fitted = fitted_map(self._fit_map(som, X, watch))
            self._target_shape, self._n_blended = targets.shape[1:], BLENDED_UNITS
            table = fitted.read(X)
            targets = targets.reshape(len(targets), -1)[table.has_values]
            self._fit_models(fitted, fitted.imputed(table.take(table.has_values)), targets)
        return self

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the R² of the predictions."""
        return float(super().score(X, on_host(y), on_host(sample_weight)))

    def predict(self, X: ArrayLike) -> Array:
        """Return the targets, with as many axes as y had."""
        self._check_columns(X)
        fitted = fitted_map(self.estimator_)
        table = fitted.imputed(read_known(fitted, X))
        rows, blend = complete_rows(fitted, table), blend_of(fitted, table, self._n_blended)
        found = self._trend.apply(rows) + self._local.predict(
            self._inputs.apply(rows), blend
        )
        return found.reshape(-1, *self._target_shape)

    def _fit_models(self, fitted: FittedMap, table: Table, targets: Array) -> None:
        rows, blend = complete_rows(fitted, table), blend_of(fitted, table, self._n_blended)
        main = main_inputs(rows, _MOST_DIRECTIONS)
        self._trend = _ridge(rows, targets)
        trend = self._trend.apply(rows)
        # The trend is an input too, as the main directions may miss it.
        scales = (
            np.where(np.ptp(trend, axis=0) > 0, trend.std(axis=0), 1) * len(trend.T) ** 0.5
        )
        slopes, offsets = (
            self._trend.matrix / scales,
            (self._trend.offsets - trend.mean(axis=0)) / scales,
        )
        self._inputs = Linear(
            np.c_[main.matrix, slopes[:, :_MOST_DIRECTIONS]],
            np.r_[main.offsets, offsets[:_MOST_DIRECTIONS]],
        )
        self._local = fit_local_models(
            self._inputs.apply(rows),
            targets - trend,
            blend,
            fitted.grid,
            partial(_spread, fitted.grid),
        )


def _ridge(rows: Any, targets: Array) -> Linear:
    variances = mean_variance_axis(rows, 0)[1] if issparse(rows) else rows.var(axis=0)
    if len(targets) < 3 or not variances.any():
        return Linear(np.zeros((rows.shape[1], targets.shape[1])), targets.mean(axis=0))
    exact = min(rows.shape) <= _MOST_EXACT_SIDE
    penalties = variances.mean() * (_PENALTIES if exact else _PENALTIES[10::2])
    ridge = RidgeCV(penalties, cv=None if exact else 3, alpha_per_target=exact)
    slopes = ridge.fit(rows, targets).coef_.reshape(targets.shape[1], -1).T
    return Linear(slopes, np.ravel(ridge.intercept_))


def _spread(grid: Grid, values: Array, radius: float) -> Array:
    arrays = NumpyArrays(values.dtype, Workers())
    return Smoother.of(grid.neighborhood(radius), arrays).convolve(values)
