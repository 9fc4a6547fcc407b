"""The SOMRegressor estimator."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length

from sksom._backends.stored_rows import stays_sparse
from sksom._base.callbacks import watching
from sksom._base.devices import on_host
from sksom._base.estimator import PublicModule
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._encoding.scaling import Scaling
from sksom._input.checks import check_some_weight
from sksom._migrations import upgrade_regressor
from sksom._model.principal import Linear
from sksom._regressor.trend import Tail, fit_trend
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.base import CONSTRAINTS, MapWrapper
from sksom._wrapping.linear import BLENDED_UNITS, Examples, blend_of, read_known
from sksom._wrapping.local_models import LocalModels, fit_local_models, local_inputs
from sksom._wrapping.unwrap import fitted_map

_ROWS_PER_UNIT = 8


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
    _records: ClassVar = {
        "_trend": Linear,
        "_inputs": Linear,
        "_local": LocalModels,
        "_tails": Tail,
        "scaling": Scaling,
    }
    _upgrade = staticmethod(upgrade_regressor)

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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the map on X alone, and then the linear models.

        A weight of 2 is the row twice.
        """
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
        weights = check_some_weight(sample_weight, len(targets))
        with self._all_or_nothing(), watching(self, X, y, 1, params, weights) as watch:
            n_units = self._count_rows(X, weights) / _ROWS_PER_UNIT
            som = self._new_map(X, n_units, self._draw_seed())
            fitted = fitted_map(self._fit_map(som, X, weights, watch))
            self._target_shape, self._n_blended = targets.shape[1:], BLENDED_UNITS
            table, targets = fitted.read(X), targets.reshape(len(targets), -1)
            learned = fitted.learned_weights(table, weights)
            examples = Examples.of(fitted, table, learned, targets)
            self._fit_models(fitted, examples, targets[examples.positions])
            aside = (learned == 0) * (1.0 if weights is None else weights)
            self._fit_limits(fitted, table, targets, aside)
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
        return self._predict(fitted, table, self._limits).reshape(-1, *self._target_shape)

    def _predict(self, fitted: FittedMap, table: Table, limits: Array | None) -> Array:
        if limits is not None:
            table = Table(table.dense().clip(*limits).astype(table.dtype), table.dtype)
        rows, blend = fitted.complete_rows(table), blend_of(fitted, table, self._n_blended)
        return self._global(rows) + self._local.predict(self._inputs.apply(rows), blend)

    def _fit_limits(
        self, fitted: FittedMap, table: Table, targets: Array, weights: Array
    ) -> None:
        """Let the extreme rows that were set aside tell if the line holds out there."""
        self._limits: Array | None = None
        aside = (weights > 0) & table.has_values
        if not aside.any() or stays_sparse(table.values):
            return
        table, (low, high) = fitted.imputed(table.take(aside)), fitted.bounds
        passed = [table.dense().min(axis=0) < low, table.dense().max(axis=0) > high]
        limits = np.where(passed, fitted.bounds, [[-np.inf], [np.inf]])
        errors = (self._predict(fitted, table, a) - targets[aside] for a in (None, limits))
        free, limited = (np.sum(weights[aside] @ own**2) for own in errors)
        self._limits = limits if limited < free else None

    def _fit_models(self, fitted: FittedMap, examples: Examples, targets: Array) -> None:
        self._trend, self._tails = fit_trend(examples, targets)
        self._inputs, rows = local_inputs(examples, self._trend), examples.rows
        self._local = fit_local_models(
            self._inputs.apply(rows), targets - self._global(rows), examples, fitted.grid
        )[0]

    def _global(self, rows: Any) -> Array:
        return self._trend.apply(rows) + sum(tail.apply(rows) for tail in self._tails)
