"""The base of the estimators that fit a map and build on it."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags

from sksom._base.callbacks import Watch
from sksom._base.estimator import Estimator, is_auto
from sksom._base.sampling import spread_evenly
from sksom._base.sklearn_compat import HasMethods
from sksom._base.types import Array
from sksom._input.checks import check_weights, exceeded_limit
from sksom._input.frames import check_names
from sksom._input.image_collections import Collection
from sksom._input.tabular import as_checked, matrix_of
from sksom._migrations import upgrade_wrapper
from sksom._restmap.estimator import ReSTMap
from sksom._restmap.observations import Observations
from sksom._restmap.params import CONSTRAINTS as MAP_CONSTRAINTS
from sksom._socom.estimator import SOCOMClusterer
from sksom._wrapping.unwrap import fit_weighted, fitted_map, rows_for, seeded_clone

CONSTRAINTS: dict[str, list[Any]] = {
    "estimator": [None, HasMethods(["fit", "predict"])],
    "grid_shape": MAP_CONSTRAINTS["grid_shape"],
    "random_state": ["random_state"],
}


# The wrappers gain more from a close fit than from a well ordered map.
_RADIUS_END = 0.45
_LONGEST_SIDE = 40
_COUNTED_ROWS = 2**16


class MapWrapper(MetaEstimatorMixin, Estimator):
    """Leaves the checks on values to the map, so that it alone decides what it takes."""

    estimator: BaseEstimator | None
    grid_shape: tuple[int, int] | str
    estimator_: Any
    _upgrade = staticmethod(upgrade_wrapper)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(ReSTMap() if self.estimator is None else self.estimator)
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        tags.input_tags.sparse = inner.input_tags.sparse
        return tags

    def _rows(self, X: Any) -> Any:
        return rows_for(self.estimator, X)

    def _count_rows(self, X: Any, weights: Array | None) -> float:
        """Return how many complete, independent rows X is worth to the default map."""
        used = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        if self.estimator is not None or isinstance(X, Collection):
            return len(used)
        some = used[spread_evenly(len(used), _COUNTED_ROWS)]
        table = as_checked(matrix_of(X)[some], training=True)
        lacking = 0 if table.missing is None else table.missing.mean() / X.shape[1]
        seen = Observations.of(table, None if weights is None else weights[some])
        return len(seen.first_rows) * (1 - lacking)

    def _new_map(
        self, X: Any, n_units: float, seed: int, radius_end: float = _RADIUS_END
    ) -> BaseEstimator:
        """Return `estimator` unfitted, or else a square map of about ``n_units``."""
        if self.estimator is None:
            side = min(max(round(n_units**0.5), 2), _LONGEST_SIDE)
            while side > 1 and exceeded_limit(side, side, X.shape[-1]):
                side -= 1
            shape: Any = (side, side) if is_auto(self.grid_shape) else self.grid_shape
            if isinstance(X, Collection):
                return SOCOMClusterer(shape, random_state=seed)
            return ReSTMap(shape, radius_end=radius_end, random_state=seed)
        if not is_auto(self.grid_shape):
            raise ValueError(
                "grid_shape sizes the default map, but estimator is given too. Set the "
                "size on that, as estimator__grid_shape."
            )
        return seeded_clone(self.estimator, seed)

    def _fit_map(self, unfitted: Any, X: Any, weights: Array | None, watch: Watch) -> Any:
        """Train `estimator_` without labels, under the callbacks, and note X's columns."""
        with watch.delegating(unfitted):
            fit_weighted(unfitted, X, weights)
        self.estimator_ = unfitted
        self._record_columns(X)
        self._record_paths(X)
        return unfitted

    def _record_columns(self, X: Any) -> None:
        flat = X[:1].reshape(1, -1) if len(X.shape) > 2 else X  # images count their values
        check_names(self, flat, reset=True)

    def _record_paths(self, X: Any) -> None:
        self.__dict__.pop("paths_", None)
        if isinstance(X, Collection) and X.paths is not None:
            self.paths_ = X.paths

    def _check_columns(self, X: Any) -> None:
        self._check_fitted()
        if len(getattr(X, "shape", ())) == 2:  # else the map has a better message
            check_names(self, X, reset=False)

    def _map_score(self, X: Any, sample_weight: Any) -> float:
        if sample_weight is None:
            return float(self.estimator_.score(X))
        scores = np.asarray(self.estimator_.score_samples(X))
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores))))

    def _units(self, X: Any) -> Array:
        self._check_columns(X)
        return np.asarray(fitted_map(self.estimator_).predict(X))
