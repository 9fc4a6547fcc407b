"""The limits of the library, and checks on parameters that constraints cannot make."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sksom._base.devices import is_tensor, on_host
from sksom._base.sklearn_compat import check_sample_weight
from sksom._base.types import Array

# From benchmarks/limits.py. Early steps smooth each feature, and the energies of about
# 100 rows, along the whole of the grid's longer side.
MAX_SIDE = 4000
MAX_PROTOTYPE_VALUES = 2**25
MAX_SMOOTHING = 2**33
# Beyond these magnitudes, or below their inverses, powers of distances leave the range
# of the floating-point type.
_MAX_MAGNITUDE = {np.dtype(np.float32): 1e15, np.dtype(np.float64): 1e60}


def working_dtype(X: Any) -> np.dtype:
    """Return float32 for single and half precision, and float64 for all else."""
    floating = X.is_floating_point() if is_tensor(X) else X.dtype.kind == "f"
    return np.dtype(np.float32 if floating and X.dtype.itemsize <= 4 else np.float64)


def check_magnitude(largest: float, dtype: np.dtype, *, training: bool) -> None:
    if np.isinf(largest):
        raise ValueError("X contains infinity. Use NaN for a value that is missing.")
    limit = _MAX_MAGNITUDE[dtype]
    if float(largest) > limit or (training and 0 < float(largest) < 1 / limit):
        way_out = ", or convert it to float64" if dtype == np.float32 else ""
        raise ValueError(
            f"The largest magnitude in X is {largest:.3g}, outside the range of "
            f"{1 / limit:.0e} to {limit:.0e} in which {dtype} distances can be "
            f"computed. Rescale X{way_out}."
        )


def check_bounds(bounds: Array, names: Array | None, stream: bool) -> None:
    """Refuse an empty column, and rows whose squared distances would all be 0."""
    if len(empty := np.flatnonzero(bounds[0] > bounds[1])):
        listed = ", ".join(
            map(repr, (empty if names is None else names[empty])[:10].tolist())
        )
        way_out = "Start the stream with more rows" if stream else "Drop it"
        raise ValueError(f"X has only missing values (NaN) in column {listed}. {way_out}.")
    widest, least = np.ptp(bounds, axis=0).max(), 1 / _MAX_MAGNITUDE[bounds.dtype]
    if 0 < widest < least:
        raise ValueError(
            f"No column of X spans more than {widest:.3g}, and {bounds.dtype} distances "
            f"need {least:.0e}. Rescale X."
        )


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    return check_sample_weight(
        on_host(sample_weight),
        np.empty((n_rows, 0)),
        dtype=np.float64,
        ensure_non_negative=True,
    )


def check_some_weight(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    """Return the weights, unless they leave no row."""
    if (weights := check_weights(sample_weight, n_rows)) is not None:
        check_total_weight(weights.sum())
    return weights


def check_total_weight(total: float) -> None:
    if not 1e-60 < total < 1e60:
        raise ValueError(
            "There is nothing to learn from: X needs a row that has a value, and "
            "sample_weight must not be all zero, and must sum to between 1e-60 and 1e60."
        )


def check_grid_shape(grid_shape: Any, n_features: int) -> tuple[int, int]:
    sides = list(grid_shape) if np.ndim(grid_shape) == 1 else []
    if len(sides) != 2 or not all(isinstance(n, Integral) and int(n) > 0 for n in sides):
        raise ValueError(
            "grid_shape must be 'auto' or two positive integers (rows, cols), "
            f"got {grid_shape!r}."
        )
    rows, cols = map(int, sides)
    if limit := exceeded_limit(rows, cols, n_features):
        raise ValueError(
            f"grid_shape=({rows}, {cols}) is too large for {n_features} features. {limit}"
        )
    return rows, cols


def exceeded_limit(rows: int, cols: int, n_features: int) -> str | None:
    """Name a limit that a map of this size exceeds, if there is one."""
    n_units, side = rows * cols, max(rows, cols)
    smoothing = n_units * side * (n_features + 100)
    for size, limit, what in [
        (side, MAX_SIDE, "units on a side"),
        (n_units * n_features, MAX_PROTOTYPE_VALUES, "for units x features"),
        (smoothing, MAX_SMOOTHING, "for units x longer side x (features + 100)"),
    ]:
        if size > limit:
            return f"The limit is {limit:,} {what}, and this has {size:,}."
    return None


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
    prototypes = np.asarray(on_host(init), dtype=np.float64)
    flat_shape = (grid_shape[0] * grid_shape[1], n_features)
    if prototypes.shape not in (flat_shape, (*grid_shape, n_features)):
        raise ValueError(
            f"init must have the shape {flat_shape}, a row for each unit and a column "
            f"for each feature, but has {prototypes.shape}."
        )
    if not (np.abs(prototypes) <= _MAX_MAGNITUDE[dtype]).all():
        raise ValueError(f"init contains NaN, infinity or a value too large for {dtype}.")
    return prototypes.reshape(flat_shape).astype(dtype)
