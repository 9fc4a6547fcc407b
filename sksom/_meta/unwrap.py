"""Finding the map inside Pipelines, searches and wrappers."""

from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sksom._base import Estimator
from sksom._restmap.estimator import ReSTMap
from sksom._socom.estimator import SOCOMClusterer


def unwrap(estimator: BaseEstimator) -> tuple[list[Pipeline], ReSTMap]:
    """Return the preprocessing before the fitted map inside an estimator, and that map."""
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if isinstance(estimator, Pipeline):
        later, som = unwrap(estimator[-1])
        active = [
            step for step in estimator.steps[:-1] if step[1] not in (None, "passthrough")
        ]
        return [Pipeline(active), *later] if active else later, som
    if isinstance(estimator, Estimator) or hasattr(estimator, "refit"):
        check_is_fitted(estimator)
    if isinstance(estimator, ReSTMap):
        return [], estimator
    if isinstance(estimator, SOCOMClusterer):
        return [Pipeline([("encoder", estimator._encoder_step)])], estimator._map
    if isinstance(estimator, Estimator):
        return unwrap(estimator.estimator_)
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    raise ValueError(
        "Expected a map from sksom: alone, in one of its wrappers, as the last step of "
        f"a Pipeline or as the best estimator of a search. Got {estimator!r}."
    )


def find_map(estimator: BaseEstimator, X: Any = None) -> tuple[ReSTMap, Any]:
    """Return the fitted map inside an estimator, and X as that map receives it."""
    preprocessing, som = unwrap(estimator)
    for steps in preprocessing if X is not None else []:
        X = steps.transform(X)
    return som, X


def find_deep_map(
    estimator: BaseEstimator, X: Any = None
) -> tuple[SOCOMClusterer | None, Any]:
    """Return the fitted deep map in an estimator, if any, and X as that receives it."""
    preprocessing, _ = unwrap(estimator)
    last = preprocessing[-1][-1] if preprocessing else None
    if not isinstance(last, SOCOMClusterer) or len(preprocessing[-1]) > 1:
        return None, X
    for steps in preprocessing[:-1] if X is not None else []:
        X = steps.transform(X)
    return last, X


def learns_an_encoder(estimator: BaseEstimator) -> bool:
    """Tell whether fitting the estimator trains a deep map, in any place."""
    parts = [estimator, *estimator.get_params().values()]
    return not is_frozen(estimator) and any(isinstance(p, SOCOMClusterer) for p in parts)


def feature_names(estimator: BaseEstimator) -> list[str]:
    """Return the names of the columns that the map receives."""
    preprocessing, som = unwrap(estimator)
    names = getattr(som, "feature_names_in_", None)
    steps = [step for pipeline in preprocessing for _, step in pipeline.steps]
    if names is None and all(hasattr(step, "get_feature_names_out") for step in steps):
        for step in steps:
            names = step.get_feature_names_out(names)
    return [f"x{at}" for at in range(som.n_features_in_)] if names is None else list(names)


def outermost(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator of this library that makes the predictions."""
    if isinstance(estimator, FrozenEstimator):
        return outermost(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return outermost(estimator[-1])
    return (
        outermost(estimator.best_estimator_) if hasattr(estimator, "refit") else estimator
    )


def is_frozen(estimator: BaseEstimator) -> bool:
    """Tell whether fitting the estimator leaves its map as it is."""
    if isinstance(estimator, Pipeline):
        return is_frozen(estimator[-1])
    return isinstance(estimator, FrozenEstimator)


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
