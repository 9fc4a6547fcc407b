"""Checks on what users pass in, and the limits of the library."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import _check_sample_weight, validate_data

from sksom._backends.devices import on_host
from sksom._core.types import Array

MAX_UNITS = 1_000_000
MAX_SIDE = 10_000
MAX_PROTOTYPE_VALUES = 2**28
# Beyond these magnitudes, or below their inverses, powers of distances leave the range
# of the floating-point type.
_MAX_MAGNITUDE = {np.dtype(np.float32): 1e15, np.dtype(np.float64): 1e60}


def working_dtype(X: Array) -> np.dtype:
    """Return float32 for single and half precision, and float64 for all else."""
    single = X.dtype.kind == "f" and X.dtype.itemsize <= 4
    return np.dtype(np.float32 if single else np.float64)


def check_rows(estimator: BaseEstimator, X: ArrayLike, *, reset: bool) -> Array:
    """Return X as a finite matrix of numbers, in its own type and without a copy."""
    if np.ma.is_masked(X):
        raise ValueError("X has masked values. Fill them in, or drop their rows.")
    _check_column_types(X)
    rows = validate_data(estimator, X, reset=reset, ensure_all_finite=False)
    if rows.dtype.kind == "O":  # a list that mixes types, such as numbers and None
        rows = rows.astype(np.float64)
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, but its type is {rows.dtype}.")
    if rows.dtype.kind == "f":
        _check_magnitude(rows, type(estimator).__name__, training=reset)
    return rows


def check_samples(estimator: BaseEstimator, X: Any, *, reset: bool) -> Array:
    """Return X as finite rows or images, in its own type and without a copy."""
    X = on_host(X)
    if isinstance(X, list | tuple):
        X = list(map(on_host, X))
        if len(shapes := {np.shape(sample) for sample in X}) > 1:
            raise ValueError(
                f"The samples in X differ in shape, such as {shapes.pop()} and "
                f"{shapes.pop()}. Resize them to one shape."
            )
    X = as_table(X)
    if len(X.shape) <= 2 or np.ma.is_masked(X):
        return check_rows(estimator, X, reset=reset)
    if X.ndim > 4 or X.dtype.kind not in "biuf" or not X.size:
        raise ValueError(
            "Images must be numbers of shape (n, height, width), or with a channel axis "
            f"too. Got {X.dtype} of shape {X.shape}."
        )
    if not np.isfinite([X.min(), X.max()]).all():
        raise ValueError("X contains NaN or infinity. Fill in those pixels.")
    if reset:
        validate_data(estimator, X[:1].reshape(1, -1), skip_check_array=True)
    return X


def _check_column_types(X: Any) -> None:
    for name, dtype in zip(
        getattr(X, "columns", ()), getattr(X, "dtypes", ()), strict=False
    ):
        # By name, which serves pandas and polars without importing either.
        if str(dtype).lower().startswith(("date", "time", "duration", "period", "str")):
            raise ValueError(
                f"Column {name!r} holds {dtype}, but a map needs numbers and takes no "
                "strings or dates. Encode the column, or drop it."
            )


def check_spread(bounds: Array) -> None:
    """Refuse rows that differ by so little that their squared distances would be 0."""
    widest, least = np.ptp(bounds, axis=0).max(), 1 / _MAX_MAGNITUDE[bounds.dtype]
    if 0 < widest < least:
        raise ValueError(
            f"No column of X spans more than {widest:.3g}, and {bounds.dtype} distances "
            f"need {least:.0e}. Rescale X."
        )


def _check_magnitude(X: Array, estimator_name: str, *, training: bool) -> None:
    largest = float(np.maximum(X.max(), -X.min()))
    if not np.isfinite(largest):
        assert_all_finite(X, estimator_name=estimator_name, input_name="X")
    dtype = working_dtype(X)
    limit = _MAX_MAGNITUDE[dtype]
    if largest > limit or (training and 0 < largest < 1 / limit):
        way_out = ", or convert it to float64" if dtype == np.float32 else ""
        raise ValueError(
            f"The largest magnitude in X is {largest:.3g}, outside the range of "
            f"{1 / limit:.0e} to {limit:.0e} in which {dtype} distances can be "
            f"computed. Rescale X{way_out}."
        )


def as_table(X: Any) -> Any:
    """Return X in a form whose rows can be counted and picked; data frames stay frames."""
    if hasattr(X, "columns") or issparse(X) or np.ma.is_masked(X):
        return X
    return check_array(
        on_host(X), dtype=None, ensure_all_finite=False, allow_nd=True, ensure_2d=False
    )


def check_weights(sample_weight: ArrayLike | None, X: Array) -> Array | None:
    if sample_weight is None:
        return None
    weights = _check_sample_weight(
        sample_weight, X, dtype=np.float64, ensure_non_negative=True
    )
    if not 1e-60 < weights.sum() < 1e60:
        raise ValueError(
            "sample_weight must not be all zero, and must sum to between 1e-60 and 1e60."
        )
    return weights


def check_grid_shape(grid_shape: Any, n_features: int) -> tuple[int, int]:
    sides = list(grid_shape) if np.ndim(grid_shape) == 1 else []
    if len(sides) != 2 or not all(isinstance(n, Integral) and int(n) > 0 for n in sides):
        raise ValueError(
            "grid_shape must be 'auto' or two positive integers (rows, cols), "
            f"got {grid_shape!r}."
        )
    rows, cols = map(int, sides)
    if (
        max(rows, cols) > MAX_SIDE
        or rows * cols > MAX_UNITS
        or rows * cols * n_features > MAX_PROTOTYPE_VALUES
    ):
        raise ValueError(
            f"grid_shape=({rows}, {cols}) is too large for {n_features} features. The "
            f"limits are {MAX_SIDE:,} units on a side, {MAX_UNITS:,} in all, and "
            f"{MAX_PROTOTYPE_VALUES:,} for units times features."
        )
    return rows, cols


def check_phases(phases: Any) -> tuple[float, float, float]:
    shares = list(phases) if np.ndim(phases) == 1 else []
    three_numbers = len(shares) == 3 and all(isinstance(s, Real) for s in shares)
    if not (three_numbers and 0 <= shares[0] <= shares[1] <= shares[2] <= 1):
        raise ValueError(
            "phases must be 'auto' or three shares of max_iter with "
            f"0 <= t_A <= t_0 <= t_inf <= 1, got {phases!r}."
        )
    return shares[0], shares[1], shares[2]


def check_initial_prototypes(
    init: ArrayLike, grid_shape: tuple[int, int], n_features: int, dtype: np.dtype
) -> Array:
    prototypes = np.asarray(init, dtype=np.float64)
    flat_shape = (grid_shape[0] * grid_shape[1], n_features)
    if prototypes.shape not in (flat_shape, (*grid_shape, n_features)):
        raise ValueError(
            f"init must have the shape {flat_shape}, a row for each unit and a column "
            f"for each feature, but has {prototypes.shape}."
        )
    if not (np.abs(prototypes) <= _MAX_MAGNITUDE[dtype]).all():
        raise ValueError(f"init contains NaN, infinity or a value too large for {dtype}.")
    return prototypes.reshape(flat_shape).astype(dtype)
