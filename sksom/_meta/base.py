"""The base of the estimators that fit a map and build on it."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sksom._base import Estimator
from sksom._callbacks import Watch
from sksom._core.types import Array
from sksom._meta.unwrap import fitted_map, seeded_clone
from sksom._restmap.estimator import ReSTMap
from sksom._sklearn_compat import HasMethods

CONSTRAINTS: dict[str, list[Any]] = {
    "estimator": [None, HasMethods(["fit", "predict"])],
    "random_state": ["random_state"],
}


# The wrappers gain more from a close fit than from a well ordered map.
_RADIUS_END = 0.45
_LONGEST_SIDE = 40


def sized_map(n_units: float) -> ReSTMap:
    """Return the wrappers' default: a square map of about this many units."""
    side = min(max(round(n_units**0.5), 2), _LONGEST_SIDE)
    return ReSTMap((side, side), radius_end=_RADIUS_END)


class MapWrapper(MetaEstimatorMixin, Estimator):
    """Leaves the checks on values to the map, so that it alone decides what it takes."""

    estimator: BaseEstimator | None
    estimator_: Any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(ReSTMap() if self.estimator is None else self.estimator)
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        tags.input_tags.sparse = inner.input_tags.sparse
        return tags

    def _new_map(self, default: ReSTMap, seed: int) -> BaseEstimator:
        return seeded_clone(default if self.estimator is None else self.estimator, seed)

    def _fit_map(
        self, unfitted: BaseEstimator, X: Any, watch: Watch, method: str = "fit"
    ) -> None:
        """Train `estimator_` without labels, under the callbacks, and note X's columns."""
        with watch.delegating(unfitted):
            getattr(unfitted, method)(X, None)
        self.estimator_ = unfitted
        self._record_columns(X)

    def _record_columns(self, X: Any) -> None:
        flat = X[:1].reshape(1, -1) if len(X.shape) > 2 else X  # images count their values
        validate_data(self, flat, skip_check_array=True)

    def _check_columns(self, X: Any) -> None:
        check_is_fitted(self)
        if len(getattr(X, "shape", ())) == 2:  # else the map has a better message
            validate_data(self, X, reset=False, skip_check_array=True)

    def _units(self, X: Any) -> Array:
        self._check_columns(X)
        return np.asarray(fitted_map(self.estimator_).predict(X))
