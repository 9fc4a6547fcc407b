"""The SOMOutlierDetector estimator."""

import copy
import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array
from sklearn.base import BaseEstimator, OutlierMixin, clone
from sklearn.utils.metaestimators import available_if

from sksom._backends.devices import on_host
from sksom._base import PublicModule, is_auto
from sksom._callbacks import Watch, watching
from sksom._core.calibration import (
    DensityCeiling,
    alarm_threshold,
    calibration_folds,
    is_extreme,
)
from sksom._core.table import Table
from sksom._core.types import Array
from sksom._input.tabular import indexable_rows, is_frame, like_frame
from sksom._meta.base import CONSTRAINTS, MapWrapper, sized_map
from sksom._meta.residuals import feature_shares, squared_from_center
from sksom._meta.unwrap import (
    feature_names,
    fitted_map,
    is_frozen,
    learns_an_encoder,
    preprocess,
    unwrap,
)
from sksom._migrations import upgrade_detector
from sksom._restmap.estimator import ReSTMap
from sksom._restmap.params import AUTO
from sksom._sklearn_compat import Interval, StrOptions, safe_indexing

# Each fold's map lacks only a tenth of the rows, so it scores like the final one.
_FOLDS = 10
# Calibration holds out enough rows to expect this many false alarms among them.
_CALIBRATION_ALARMS = 100
_MOST_SET_ASIDE = 0.2


def _can_stream(detector: "SOMOutlierDetector") -> bool:
    estimator = ReSTMap() if detector.estimator is None else detector.estimator
    # FrozenEstimator passes partial_fit on, which would change the user's map.
    return hasattr(estimator, "partial_fit") and not is_frozen(estimator)


class SOMOutlierDetector(OutlierMixin, MapWrapper):
    """Flags the rows that a map finds unfamiliar.

    The training data may be clean (novelty detection) or hold outliers itself.

    Parameters
    ----------
    estimator : map, Pipeline that ends in one, or None, default=None
        Is cloned and fitted. None is a `ReSTMap` with about 3 * sqrt(n_samples) units, or
        10 x 10 for a stream. A fitted map in a `FrozenEstimator` is only calibrated, so
        give `fit` rows that it has not seen.
    contamination : float in (0, 0.5] or "auto", default="auto"
        A number is the share of the training rows to flag, for `fit_predict`: a larger
        share of fresh rows will be. In a stream it is the share of the recent rows,
        scored before they were learned. "auto" sets the threshold by `false_alarm_rate`.
    false_alarm_rate : float in (0, 1), default=0.05
        The share of fresh normal rows to flag, calibrated on held-out rows.
    criterion : {"density", "energy"}, default="density"
        "density" is the map's `score_samples`, capped for rows far from the bulk of the
        data, so that a remote group of outliers cannot vouch for itself. "energy" is the
        map's `energy`, as in the paper.
    random_state : int, RandomState or None, default=None
        Seeds the calibration, and the map unless it has a seed of its own.

    Attributes
    ----------
    estimator_ : the fitted map
    offset_ : float
        Rows that score lower are flagged.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> import numpy as np
    >>> from sksom import SOMOutlierDetector
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> detector = SOMOutlierDetector(random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [0, 9, 0]])
    array([ 1, -1])
    >>> detector.explain([[0, 9, 0]]).argmax(axis=1)
    array([1])
    """

    __module__ = PublicModule(__name__)
    _held_out: Array  # the measures of the rows that set the threshold
    _records: ClassVar = {"_ceiling": DensityCeiling}
    _upgrade = staticmethod(upgrade_detector)
    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "contamination": [AUTO, Interval(Real, 0, 0.5, closed="right")],
        "false_alarm_rate": [Interval(Real, 0, 1, closed="neither")],
        "criterion": [StrOptions({"density", "energy"})],
    }

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        contamination: float | str = "auto",
        false_alarm_rate: float = 0.05,
        criterion: str = "density",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.contamination = contamination
        self.false_alarm_rate = false_alarm_rate
        self.criterion = criterion
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the map and set the threshold. `y` is ignored."""
        self._validate_params()
        table = indexable_rows(X)
        with self._all_or_nothing(), watching(self, X, y, 1) as watch:
            self._start(table, sized_map(3 * table.shape[0] ** 0.5), "fit", watch)
        return self

    @available_if(_can_stream)
    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from a batch of new rows, of any size, and let the threshold follow."""
        self._validate_params()
        table = indexable_rows(X)
        with self._all_or_nothing(), watching(self, X, y, 1) as watch:
            if not self.__sklearn_is_fitted__():
                self._start(table, sized_map(100), "partial_fit", watch)
                return self
            if self.criterion != self._criterion:
                raise ValueError("criterion cannot change in a stream. Call fit instead.")
            # Rows are held out for free: they are scored before the map learns them.
            fresh = self._measure(self.estimator_, table)
            self._rows_seen += len(fresh)
            # While the map is young, older scores come from a much poorer one.
            window = max(len(self._held_out), self._rows_seen // 2)
            window = min(window, self._calibration_rows)
            self._held_out = np.vstack([self._held_out, fresh])[-max(window, len(fresh)) :]
            inliers = ~is_extreme(fresh[:, 1], self._held_out[:, 1])
            if inliers.any():
                # A copy learns, so that an interruption leaves the map as it was too.
                self.estimator_ = copy.copy(self.estimator_).partial_fit(
                    _pick(table, inliers)
                )
            self._set_offset(self._held_out)
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's score by `criterion`; higher is more normal."""
        self._check_columns(X)
        return self._scores(self._measure(self.estimator_, X))

    def decision_function(self, X: ArrayLike) -> Array:
        """Return `score_samples` less `offset_`, which is negative for flagged rows."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """Return -1 for each flagged row, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any, *, return_units: bool = False) -> Any:
        """Return each feature's share of a row's deviation from its nearest unit.

        A feature's deviation is its squared residual, over its variance at that unit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        return_units : bool, default=False
            Whether to return the nearest units too.

        Returns
        -------
        shares : ndarray or data frame of shape (n_samples, n_features)
            Each row sums to 1. A data frame keeps its column names and index.
        units : ndarray of shape (n_samples,)
            Only with `return_units`.
        """
        self._check_columns(X)
        fitted = fitted_map(self.estimator_)
        shares, units = feature_shares(fitted, fitted.read(X))
        if is_frame(X):
            preprocessed = unwrap(self.estimator_)[0] or fitted.encoder_input
            names = feature_names(self.estimator_) if preprocessed else list(X.columns)
            shares = like_frame(shares, X, names)
        return (shares, units) if return_units else shares

    def _start(self, X: Any, default: ReSTMap, method: str, watch: Watch) -> None:
        seed = self._draw_seed()
        template = self._new_map(default, seed)
        self._criterion: str = self.criterion
        self._rows_seen: int = X.shape[0]
        # An encoder fits its rows too closely to calibrate on them, and is slow to refit.
        aside = np.zeros(self._rows_seen, bool)
        if (
            learns_an_encoder(template)
            and is_auto(self.contamination)
            and len(aside) >= _FOLDS
        ):
            share = min(self._calibration_rows / len(aside), _MOST_SET_ASIDE)
            aside = calibration_folds(len(aside), _FOLDS, seed) < _FOLDS * share
        self._fit_map(clone(template), _pick(X, ~aside), watch, method)
        if aside.any():
            self._held_out = self._measure(self.estimator_, _pick(X, aside))
        elif is_frozen(template) or learns_an_encoder(template) or self._rows_seen < 3:
            self._held_out = self._measure(self.estimator_, X)
        else:
            fitted = fitted_map(self.estimator_)
            table = fitted.read(X)
            squared = squared_from_center(fitted, table)
            inliers = _with_every_column(table, ~is_extreme(squared, squared))
            if not inliers.all():
                self.estimator_ = _learned(template, method, _pick(X, inliers))
            self._held_out = self._cross_measure(X, inliers, method, seed)
        by_rate = is_auto(self.contamination)
        self._set_offset(self._held_out if by_rate else self._measure(self.estimator_, X))

    def _cross_measure(self, X: Any, inliers: Array, method: str, seed: int) -> Array:
        """Measure rows with maps that have not seen them. Preprocessing stays as fitted."""
        som, Xt = unwrap(self.estimator_)[1], preprocess(self.estimator_, X)
        table = fitted_map(som).read(Xt)
        folds = calibration_folds(len(inliers), _FOLDS, seed)
        n_folds = math.ceil(_FOLDS * min(self._calibration_rows / len(inliers), 1))
        measures = []
        for fold in np.unique(folds)[:n_folds]:
            training = _with_every_column(table, inliers & (folds != fold))
            other = _learned(som, method, _pick(Xt, training))
            held_out = _pick(Xt, folds == fold)
            measures.append(self._measure(other, held_out)[table.has_values[folds == fold]])
        measured = np.vstack(measures)
        return measured if len(measured) else self._measure(som, Xt)

    @property
    def _calibration_rows(self) -> int:
        rate = self.false_alarm_rate if is_auto(self.contamination) else self.contamination
        return math.ceil(_CALIBRATION_ALARMS / float(rate))

    def _measure(self, estimator: BaseEstimator, X: Any) -> Array:
        """Return two columns: the map's score, and the squared distance to its centre."""
        fitted = fitted_map(estimator)
        table = fitted.read(X)
        if self._criterion == "energy":  # few columns make a distance erratic
            scores = fitted.energy(fitted.imputed(table))
        else:
            scores = fitted.log_density(table, missing="rescale")
        return np.column_stack([scores, squared_from_center(fitted, table)])

    def _scores(self, measures: Array) -> Array:
        scores, squared = measures.T
        if self._criterion == "energy":
            return scores.copy()
        return np.minimum(scores, self._ceiling.at(squared))

    def _set_offset(self, measures: Array) -> None:
        self._ceiling: DensityCeiling = DensityCeiling.from_reference(*self._held_out.T)
        scores = self._scores(measures)
        if is_auto(self.contamination):
            self.offset_ = alarm_threshold(scores, self.false_alarm_rate)
        else:
            self.offset_ = float(np.quantile(scores, float(self.contamination)))


def _with_every_column(table: Table, chosen: Array) -> Array:
    """Return a choice of rows, widened until each column has a value among them."""
    if not table.has_missing:
        return chosen
    values, widened = on_host(table.values), chosen.copy()
    missing = csc_array(values != values)
    for column in np.flatnonzero(chosen.astype(np.intp) @ missing == chosen.sum()):
        widened[missing[:, [column]].toarray().argmin()] = True
    return widened


def _learned(template: BaseEstimator, method: str, X: Any) -> BaseEstimator:
    return getattr(clone(template), method)(X, None)


def _pick(X: Any, mask: Array) -> Any:
    return X if mask.all() else safe_indexing(X, np.flatnonzero(mask))
