"""Validate arrays, data frames, sparse matrices and tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, get_tags

from sksom._base.devices import is_tensor, on_host
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._input.checks import check_magnitude, working_dtype
from sksom._input.containers import in_memory, indexable_rows, is_frame, is_plain
from sksom._input.frames import check_names, column_of_numbers, frame_values
from sksom._input.image_collections import Collection, gathered

# Values are checked in slabs: in the cache, and with time for Ctrl-C.
_SLAB_VALUES = 2**18
_DEVICE_SLAB_VALUES = 2**27


def check_table(estimator: BaseEstimator, X: Any, *, reset: bool) -> Table:
    """Return X as a table of numbers, in its own type and if possible without a copy."""
    values = matrix_of(X)
    if sparse.issparse(values) and not get_tags(estimator).input_tags.sparse:
        raise TypeError(f"X is sparse, but {type(estimator).__name__} needs dense data.")
    if not is_frame(X):
        check_columns(estimator, values.shape, reset=reset)
    else:
        check_names(estimator, X, reset=reset)
        check_array(np.zeros((min(X.shape[0], 1), X.shape[1])))
    table = as_checked(values, training=reset)
    if table.has_missing and not get_tags(estimator).input_tags.allow_nan:
        raise ValueError(f"X contains NaN, which {type(estimator).__name__} does not take.")
    return table


def matrix_of(X: Any) -> Any:
    """Return an array, a CSR matrix or a tensor. All input passes here, chunks too."""
    if is_plain(X):
        return X
    X = in_memory(X)
    if is_frame(X):
        return frame_values(X)
    if is_tensor(X) and X.ndim == 2 and not X.is_complex():
        return X.detach()
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        X = _as_numbers(X)
    return check_array(on_host(X), accept_sparse="csr", ensure_all_finite=False)


def check_columns(estimator: BaseEstimator, shape: tuple[int, ...], *, reset: bool) -> None:
    """Record or check the shape of rows that are somewhere else."""
    example = np.zeros((min(shape[0], 1), *shape[1:]))
    if len(shape) != 2 or 0 in shape:
        check_array(example)
    check_names(estimator, example, reset=reset)


def as_checked(values: Any, *, training: bool) -> Table:
    """Check the values of a matrix, and count the missing ones."""
    if sparse.issparse(values):
        values = _canonical(values)
    elif not is_tensor(values):
        values = _as_numbers(values)
    dtype = working_dtype(values)
    largest, counts = [0.0], {}
    for start, part in _float_slabs(values):
        extremes = part.min().item(), part.max().item()
        if np.isnan(extremes[0]):
            counts[start] = on_host((part != part).sum(axis=1))
            extremes = (
                np.fmin.reduce(on_host(part), None),
                np.fmax.reduce(on_host(part), None),
            )
        largest += map(abs, extremes)
    check_magnitude(np.fmax.reduce(largest), dtype, training=training)
    return Table(values, dtype, _missing_by_row(values, counts) if counts else None)


def check_samples(estimator: BaseEstimator, X: Any, *, reset: bool) -> Array | Collection:
    """Return X as finite rows or images, in its own type and without a copy."""
    X = gathered(in_memory(X), text_is_paths=True)
    if isinstance(X, list | tuple):
        if not X:
            raise ValueError(
                "X is empty. An iterator, such as a glob, can be read only once."
            )
        X = list(map(on_host, X))
        if len(shapes := {np.shape(sample) for sample in X}) > 1:
            raise ValueError(
                f"The samples in X differ in shape, such as {shapes.pop()} and "
                f"{shapes.pop()}."
            )
    X = indexable_rows(X)
    if isinstance(X, Collection):
        return X
    if len(X.shape) <= 2:
        return check_table(estimator, X, reset=reset).values
    if X.ndim > 4 or X.dtype.kind not in "biuf" or not X.size:
        raise ValueError(
            "Images must be numbers of shape (n, height, width), or with a channel axis "
            f"too. Got {X.dtype} of shape {X.shape}."
        )
    if not np.isfinite([X.min(), X.max()]).all():
        raise ValueError("X contains NaN or infinity. Fill in those pixels.")
    return X


def _as_numbers(values: Array) -> Array:
    if values.dtype == object:
        return np.column_stack([column_of_numbers(c, at) for at, c in enumerate(values.T)])
    if values.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, but its type is {values.dtype}.")
    return values


def _canonical(values: Any) -> sparse.csr_array:
    """Return a CSR array without duplicate entries. The user's is never changed."""
    rows = sparse.csr_array(values)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _float_slabs(values: Any) -> Iterator[tuple[int, Any]]:
    """Yield parts of the stored values and their starts. Integers need no check."""
    if sparse.issparse(values):
        values = values.data[:, None]
    tensor = is_tensor(values)
    if values.is_floating_point() if tensor else values.dtype.kind == "f":
        size = max((_DEVICE_SLAB_VALUES if tensor else _SLAB_VALUES) // values.shape[1], 1)
        for start in range(0, len(values), size):
            yield start, values[start : start + size]


def _missing_by_row(values: Any, counts: dict[int, Array]) -> Array:
    """``counts`` has those of the parts that lack values, by their starts."""
    if sparse.issparse(values):
        return np.diff(np.r_[0, np.isnan(values.data).cumsum()][values.indptr])
    missing = np.zeros(len(values), np.int32)
    for start, part in counts.items():
        missing[start : start + len(part)] = part
    return missing
