"""Find the map inside Pipelines, searches and wrappers."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sksom._base import Estimator
from sksom._core.types import Array
from sksom._input.containers import like_frame
from sksom._restmap.fitted_map import DeepMapEstimator, FittedMap, MapEstimator


def unwrap(estimator: BaseEstimator) -> tuple[list[Pipeline], MapEstimator]:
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
    if isinstance(estimator, MapEstimator):
        return [], estimator
    if isinstance(estimator, Estimator) and hasattr(estimator, "estimator_"):
        return unwrap(estimator.estimator_)
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    raise ValueError(
        "Expected a map from sksom: alone, in one of its wrappers, as the last step of "
        f"a Pipeline or as the best estimator of a search. Got {estimator!r}."
    )


def preprocess(estimator: BaseEstimator, X: Any) -> Any:
    """Return X as the map inside an estimator receives it."""
    for steps in unwrap(estimator)[0]:
        X = steps.transform(X)
    return X


def invert_preprocessing(estimator: BaseEstimator, Xt: Array, like: Any) -> Any:
    """Return rows in the form of ``like`` that the preprocessing turns into Xt, or None.

    Only the way back tells: an imputer needs no inverse, and a `FunctionTransformer`
    claims one that it may not have.
    """
    steps = [step for pipeline in unwrap(estimator)[0] for _, step in pipeline.steps]
    values = Xt
    for step in reversed(steps):
        with suppress(AttributeError, ValueError):
            values = np.asarray(step.inverse_transform(values))
    with suppress(ValueError), np.errstate(all="ignore"):
        rows = like_frame(values, like)
        again = np.asarray(preprocess(estimator, rows))
        if np.all(np.abs(again - Xt) <= 1e-3 * np.abs(Xt).max(axis=0) + 1e-6):
            return rows
    return None


def fitted_map(estimator: BaseEstimator) -> FittedMap:
    """Return the map inside an estimator, with the preprocessing as part of its input."""
    preprocessing, som = unwrap(estimator)
    fitted = som.__sksom_map__()
    if not preprocessing:
        return fitted
    return replace(fitted, check=lambda X: fitted.check(preprocess(estimator, X)))


def with_map(estimator: BaseEstimator, som: BaseEstimator) -> BaseEstimator:
    """Return another map behind the same fitted preprocessing."""
    if not isinstance(estimator, Pipeline):
        return som
    pipeline, (name, last) = copy.copy(estimator), estimator.steps[-1]
    pipeline.steps = [*estimator.steps[:-1], (name, with_map(last, som))]
    return pipeline


def last_step(estimator: BaseEstimator) -> BaseEstimator:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def learns_an_encoder(estimator: BaseEstimator) -> bool:
    """Tell whether fitting the estimator trains a deep map, in any place."""
    parts = [estimator, *estimator.get_params().values()]
    return not is_frozen(estimator) and any(isinstance(p, DeepMapEstimator) for p in parts)


def feature_names(estimator: BaseEstimator) -> list[str]:
    """Return the names of the prototypes' columns."""
    fitted = fitted_map(estimator)
    names = fitted.feature_names
    steps = [step for pipeline in unwrap(estimator)[0] for _, step in pipeline.steps]
    if names is None and all(hasattr(step, "get_feature_names_out") for step in steps):
        for step in steps:
            names = step.get_feature_names_out(names)
    return [f"x{at}" for at in range(fitted.n_features)] if names is None else list(names)


def outermost(estimator: BaseEstimator) -> BaseEstimator:
    """Return the estimator of this library that makes the predictions."""
    if isinstance(estimator, FrozenEstimator):
        return outermost(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return outermost(estimator[-1])
    return (
        outermost(estimator.best_estimator_)
        if hasattr(estimator, "best_estimator_")
        else estimator
    )


def is_frozen(estimator: BaseEstimator) -> bool:
    """Tell whether fitting the estimator leaves its map as it is."""
    return isinstance(last_step(estimator), FrozenEstimator)


def seeded_clone(estimator: BaseEstimator, seed: int | None) -> Any:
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
