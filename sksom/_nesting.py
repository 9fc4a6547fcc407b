"""Finding the map inside Pipelines, searches and wrappers."""

from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sksom._base import Estimator
from sksom._restmap import ReSTMap


def find_map(estimator: BaseEstimator, X: Any = None) -> tuple[ReSTMap, Any]:
    """Return the fitted map inside an estimator, and X as that map receives it."""
    if isinstance(estimator, FrozenEstimator):
        return find_map(estimator.estimator, X)
    if isinstance(estimator, Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return find_map(estimator[-1], X)
    if isinstance(estimator, Estimator) or hasattr(estimator, "refit"):
        check_is_fitted(estimator)
    if isinstance(estimator, ReSTMap):
        return estimator, X
    if isinstance(estimator, Estimator):
        return find_map(estimator.estimator_, X)
    if hasattr(estimator, "best_estimator_"):
        return find_map(estimator.best_estimator_, X)
    raise ValueError(
        "Expected a map from sksom: alone, in one of its wrappers, as the last step of "
        f"a Pipeline or as the best estimator of a search. Got {estimator!r}."
    )


def seeded_clone(estimator: BaseEstimator, seed: int | None) -> BaseEstimator:
    """Return an unfitted copy, with the seed wherever the user has set none."""
    copy = clone(estimator)
    if not isinstance(copy, FrozenEstimator):
        unset = [
            name
            for name, value in copy.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        copy.set_params(**dict.fromkeys(unset, seed))
    return copy
