"""Find the map inside Pipelines, searches and wrappers."""

import copy
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sksom._base.estimator import Estimator
from sksom._base.types import Array
from sksom._encoding.encoder import TableEncoder
from sksom._encoding.table_code import TableCode
from sksom._input.containers import (
    column_labels,
    in_memory,
    indexable_rows,
    is_frame,
    like_frame,
    pick_columns,
)
from sksom._input.frames import label_text, recorded_labels
from sksom._input.image_collections import gathered, names_images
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
    if isinstance(estimator, Estimator):
        estimator._check_fitted()  # noqa: SLF001
    elif hasattr(estimator, "refit"):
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


def preprocessing_steps(estimator: BaseEstimator) -> list[Any]:
    """Return the fitted steps before the map, with nested and frozen ones opened."""

    def opened(step: Any) -> list[Any]:
        if isinstance(step, Pipeline):
            return [inner for _, own in step.steps for inner in opened(own)]
        if isinstance(step, FrozenEstimator):
            return opened(step.estimator)
        return [] if step in (None, "passthrough") else [step]

    return [step for pipeline in unwrap(estimator)[0] for step in opened(pipeline)]


def table_code(estimator: BaseEstimator) -> TableCode | None:
    """Return the code of the `TableEncoder` that the estimator begins with, if it does."""
    steps = preprocessing_steps(estimator)
    return (
        steps[0].__sksom_code__() if steps and isinstance(steps[0], TableEncoder) else None
    )


def restored_numbers(estimator: BaseEstimator, Xt: Array) -> Array | None:
    """Undo the preprocessing back to the input, or to a first `TableEncoder`'s features.

    Only the way back tells whether that works: an imputer needs no inverse, and a
    `FunctionTransformer` claims one that it may not have.
    """
    if not fitted_map(estimator).keeps_columns:
        return None
    steps, values = preprocessing_steps(estimator)[bool(table_code(estimator)) :], Xt
    with suppress(TypeError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the column names that arrays lack
        for step in reversed(steps):
            with suppress(AttributeError, ValueError):
                values = np.asarray(step.inverse_transform(values))
        again = values
        for step in steps:
            again = step.transform(again)
        if np.all(np.abs(np.asarray(again) - Xt) <= 1e-3 * np.abs(Xt).max(axis=0) + 1e-6):
            return values
    return None


def invert_preprocessing(estimator: BaseEstimator, Xt: Array, like: Any) -> Any:
    """Return rows in the form of ``like`` that the preprocessing turns into Xt, or None."""
    if (values := restored_numbers(estimator, Xt)) is None:
        return None
    code = table_code(estimator)
    return code.decode(values, like) if code else like_frame(values, like)


def input_labels(estimator: BaseEstimator) -> list[str] | None:
    """Return the labels, as text, of the columns of the frame that was fitted."""
    return recorded_labels([*preprocessing_steps(estimator), unwrap(estimator)[1]][0])


def trained_columns(estimator: BaseEstimator, X: Any) -> Any:
    """Return the columns that the estimator takes, from a frame that may have more."""
    labels = input_labels(estimator)
    if labels is None or not is_frame(X):
        return X
    positions = {label_text(label): at for at, label in enumerate(column_labels(X))}
    if not positions.keys() >= set(labels):
        return X
    return pick_columns(X, [positions[label] for label in labels])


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


def rows_for(estimator: Any, X: Any) -> Any:
    """Return X in a form whose rows can be counted and picked. None is a default map."""
    if isinstance(estimator, FrozenEstimator):
        return rows_for(estimator.estimator, X)
    if isinstance(estimator, Pipeline):
        return rows_for(estimator[0] or "passthrough", X)
    if isinstance(estimator, Estimator) and hasattr(estimator, "estimator"):
        return rows_for(estimator.estimator, X)
    if estimator is None or isinstance(estimator, DeepMapEstimator):
        X = gathered(in_memory(X))
        X = gathered(X, text_is_paths=estimator is not None or names_images(X))
    return indexable_rows(X)


def learns_an_encoder(estimator: BaseEstimator) -> bool:
    """Tell whether fitting the estimator trains a deep map, in any place."""
    parts = [estimator, *estimator.get_params().values()]
    return not is_frozen(estimator) and any(isinstance(p, DeepMapEstimator) for p in parts)


def feature_names(estimator: BaseEstimator) -> list[str]:
    """Return the names of the prototypes' columns."""
    fitted = fitted_map(estimator)
    names = fitted.feature_names
    steps = preprocessing_steps(estimator)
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


def fit_weighted(estimator: Any, X: Any, weights: Array | None) -> Any:
    """Fit without labels. Without routing, all steps that take weights get them."""

    def takers(step: Any, prefix: str) -> list[str]:
        if isinstance(step, Pipeline):
            return [n for name, own in step.steps for n in takers(own, f"{prefix}{name}__")]
        takes = step is last_step(estimator) or has_fit_parameter(step, "sample_weight")
        return [f"{prefix}sample_weight"] * takes

    if weights is None:
        return estimator.fit(X, None)
    routed = get_config()["enable_metadata_routing"]
    names = ["sample_weight"] if routed else takers(estimator, "")
    return estimator.fit(X, None, **dict.fromkeys(names, weights))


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
