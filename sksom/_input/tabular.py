"""Validate arrays, data frames, sparse matrices and tensors."""

from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import validate_data

from sksom._backends.devices import is_tensor, on_host
from sksom._core.table import Table
from sksom._core.types import Array
from sksom._input.checks import check_magnitude, working_dtype
from sksom._sklearn_compat import container_adapter, safe_indexing

# Values are checked this many at a time: in the cache, and with time for Ctrl-C.
_SLAB_VALUES = 2**18
_DEVICE_SLAB_VALUES = 2**27


def check_table(estimator: BaseEstimator, X: Any, *, reset: bool) -> Table:
    """Return X as a table of numbers, in its own type and if possible without a copy."""
    tags = get_tags(estimator).input_tags
    formats = "csr" if tags.sparse else False
    _refuse_other_storage(X)
    if is_tensor(X) and X.ndim == 2 and not X.is_complex():
        check_columns(estimator, X.shape, reset=reset)
        values = X.detach()
    elif is_frame(X):
        numbers = _with_numeric_columns(X)
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        values = check_array(numbers, accept_sparse=formats, ensure_all_finite=False)
    else:
        X = _unmasked(on_host(X))
        mixed = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2
        values = validate_data(
            estimator,
            _as_numbers(X) if mixed else X,
            reset=reset,
            accept_sparse=formats,
            ensure_all_finite=False,
        )
    table = as_checked(values, training=reset)
    if table.has_missing and not tags.allow_nan:
        raise ValueError(f"X contains NaN, which {type(estimator).__name__} does not take.")
    return table


def check_columns(estimator: BaseEstimator, shape: tuple[int, ...], *, reset: bool) -> None:
    """Record or check the shape of rows that are somewhere else."""
    validate_data(estimator, np.zeros((min(shape[0], 1), *shape[1:])), reset=reset)


def as_checked(values: Any, *, training: bool) -> Table:
    """Check the values of a matrix, and count the missing ones."""
    if sparse.issparse(values):
        values = _canonical(values)
    elif not is_tensor(values):
        values = _as_numbers(values)
    dtype = working_dtype(values)
    extremes = np.array(
        [[part.min().item(), part.max().item()] for part in _float_slabs(values)]
    )
    missing = None
    if np.isnan(extremes).any():
        missing = _count_missing(values)
        extremes = np.array(
            [np.fmax.reduce(abs(on_host(part)), None) for part in _float_slabs(values)]
        )
    check_magnitude(
        np.fmax.reduce(abs(extremes), None, initial=0), dtype, training=training
    )
    return Table(values, dtype, missing)


def check_samples(estimator: BaseEstimator, X: Any, *, reset: bool) -> Array:
    """Return X as finite rows or images, in its own type and without a copy."""
    if isinstance(X, list | tuple):
        X = list(map(on_host, X))
        if len(shapes := {np.shape(sample) for sample in X}) > 1:
            raise ValueError(
                f"The samples in X differ in shape, such as {shapes.pop()} and "
                f"{shapes.pop()}. Resize them to one shape."
            )
    X = indexable_rows(X)
    if len(X.shape) <= 2:
        return check_table(estimator, X, reset=reset).values
    if X.ndim > 4 or X.dtype.kind not in "biuf" or not X.size:
        raise ValueError(
            "Images must be numbers of shape (n, height, width), or with a channel axis "
            f"too. Got {X.dtype} of shape {X.shape}."
        )
    if not np.isfinite([X.min(), X.max()]).all():
        raise ValueError("X contains NaN or infinity. Fill in those pixels.")
    if reset:
        check_columns(estimator, (1, X[0].size), reset=True)
    return X


def indexable_rows(X: Any) -> Any:
    """Return X in a form whose rows can be counted and picked; data frames stay frames."""
    _refuse_other_storage(X)
    if is_frame(X):
        return X
    if sparse.issparse(X):
        return X.tocsr()
    options = {"ensure_all_finite": False, "allow_nd": True, "ensure_2d": False}
    return check_array(_unmasked(on_host(X)), dtype=None, **options)


def pick_rows(X: Any, chosen: Array) -> Any:
    """Return the rows that a mask selects, in X's own container."""
    return X if chosen.all() else safe_indexing(X, np.flatnonzero(chosen))


def like_frame(values: Any, X: Any, names: Any) -> Any:
    """Return the values in a frame of X's library and with its index, if X is a frame."""
    if not is_frame(X):
        return values
    values = values.toarray() if sparse.issparse(values) else values
    return container_adapter(X).create_container(values, X, list(names))


def is_frame(X: Any) -> bool:
    return nw.dependencies.is_into_dataframe(X)


def is_lazy(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def refuse_lazy(X: Any) -> None:
    if is_lazy(X):
        raise ValueError(
            "This needs rows in memory, and X is a Dask collection. Fit a ReSTMap on X, "
            "and use it here (in a FrozenEstimator) with a computed sample of X."
        )


def _refuse_other_storage(X: Any) -> None:
    refuse_lazy(X)
    if is_tensor(X) and "sparse" in str(X.layout):
        raise ValueError("X is a sparse tensor. Pass a SciPy sparse matrix instead.")


def _with_numeric_columns(X: Any) -> Any:
    """Turn every kind of null in a frame into NaN, and refuse what is no number."""
    frame, converted = nw.from_native(X, eager_only=True), {}
    for at, (name, dtype) in enumerate(frame.schema.items()):
        if dtype.is_temporal() or dtype.is_nested():
            raise _no_numbers(name, dtype)
        if dtype.is_numeric() or dtype == nw.Boolean:
            continue
        # Objects and categories may be numbers, and so may types that narwhals lacks.
        column = frame[:, at]
        values = np.asarray(column.to_native())
        if dtype != nw.Unknown or (values.dtype == object and column.is_null().all()):
            converted[at] = _column_of_numbers(values.astype(object), name)
        elif values.dtype.kind not in "biuf":
            raise _no_numbers(name, column.to_native().dtype)
    if not converted:
        return X
    # By position, since pandas allows labels such as NaN that equal nothing.
    columns = [
        converted[at] if at in converted else frame[:, at].cast(nw.Float64).to_numpy()
        for at in range(frame.shape[1])
    ]
    return np.column_stack(columns)


def _as_numbers(values: Array) -> Array:
    if values.dtype == object:
        return np.column_stack([_column_of_numbers(c, at) for at, c in enumerate(values.T)])
    if values.dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, but its type is {values.dtype}.")
    return values


def _column_of_numbers(column: Array, name: Any) -> Array:
    kinds = set(map(type, column))
    for kind in kinds:
        # Text is refused even where it spells a number, such as a postcode.
        if issubclass(kind, str | bytes | date | time | timedelta | np.datetime64):
            raise _no_numbers(name, repr(next(v for v in column if type(v) is kind)))
    if nulls := {kind for kind in kinds if kind.__name__ == "NAType"}:
        column = np.where([type(value) in nulls for value in column], np.nan, column)
    return column.astype(np.float64)


def _no_numbers(name: Any, content: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} holds {content}, but a map needs numbers and takes no strings "
        "or dates. Encode the column, or drop it."
    )


def _unmasked(X: Any) -> Any:
    return X.astype(working_dtype(X)).filled(np.nan) if np.ma.is_masked(X) else X


def _canonical(values: Any) -> sparse.csr_array:
    """Return a CSR array without duplicate entries. The user's is never changed."""
    rows = sparse.csr_array(values)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _float_slabs(values: Any) -> Iterator[Any]:
    """Yield the stored values in parts, unless they are integers and need no check."""
    if sparse.issparse(values):
        values = values.data[:, None]
    tensor = is_tensor(values)
    if values.is_floating_point() if tensor else values.dtype.kind == "f":
        size = max((_DEVICE_SLAB_VALUES if tensor else _SLAB_VALUES) // values.shape[1], 1)
        for start in range(0, len(values), size):
            yield values[start : start + size]


def _count_missing(values: Any) -> Array:
    if sparse.issparse(values):
        return np.diff(np.r_[0, np.isnan(values.data).cumsum()][values.indptr])
    counts = [on_host((part != part).sum(axis=1)) for part in _float_slabs(values)]
    return np.concatenate(counts, dtype=np.int32)
