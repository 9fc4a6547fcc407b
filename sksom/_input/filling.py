"""Write imputed values into a copy of the user's container. Its types stay as they are."""

from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sksom._base.devices import is_tensor, on_host
from sksom._base.types import Array
from sksom._input.containers import (
    by_position,
    is_frame,
    is_pandas,
    is_wide_integer,
    is_xarray,
)


def filled_like(X: Any, given: Any, filled: Any) -> Any:
    """``given`` is the matrix that was read from X, and ``filled`` has none of its NaN."""
    if is_frame(X):
        return _filled_frame(X, given, filled)
    if is_xarray(X):
        return X.copy(data=filled_like(X.data, given, filled))
    if is_tensor(X):
        copy = X.detach().clone()
        values = copy.new_tensor(filled[np.isnan(on_host(given))])
        return copy.masked_scatter_(copy.isnan(), values)
    if sparse.issparse(filled):
        if X.dtype.kind != "f":
            return X.copy()
        convert = type(X) if sparse.issparse(X) else type(X).from_scipy_sparse
        return convert(filled.astype(X.dtype))
    if not isinstance(X, np.ndarray) or X.dtype == object:
        return filled
    copy, missing = np.array(X), np.isnan(given)
    copy[missing] = _as_type(filled[missing], X.dtype)
    return np.ma.masked_array(copy, fill_value=X.fill_value) if np.ma.isMA(X) else copy


def with_columns(X: Any, columns: dict[int, nw.Series]) -> Any:
    """Return a copy of a frame, with other columns at some positions."""
    if not is_pandas(X):
        frame = by_position(X)
        named = (column.alias(frame.columns[at]) for at, column in columns.items())
        return frame.with_columns(named).to_native()
    copy = X.copy()
    for at, column in columns.items():
        copy.isetitem(at, column.to_native().array)
    return copy


def with_values(X: Any, changes: dict[int, tuple[Array, Any]]) -> Any:
    """Return a copy of a frame, with some rows of the columns at some positions set."""
    if not is_pandas(X):
        frame = by_position(X)
        return frame.with_columns(
            _scattered(frame[:, at], *change) for at, change in changes.items()
        ).to_native()
    copy = X.copy()
    for at, (rows, values) in changes.items():
        column = X.iloc[:, at]
        plain = isinstance(column.dtype, np.dtype)
        cells = np.array(column if plain else column.astype(object))
        cells[rows] = values
        if column.dtype == "category":
            new = dict.fromkeys(v for v in values if v not in column.cat.categories)
            column = column.cat.add_categories(list(new)) if new else column
        copy.isetitem(at, type(column)(cells, column.index, column.dtype))
    return copy


def _filled_frame(X: Any, given: Any, filled: Any) -> Any:
    frame, missing, changes = by_position(X), sparse.csc_array(given != given), {}
    for at in np.flatnonzero(np.diff(missing.indptr)).tolist():
        rows = np.sort(missing[:, [at]].indices)
        values = filled[rows, np.full(len(rows), at)]
        changes[at] = rows, as_column_type(values, frame[:, at])
    return with_values(X, changes)


def as_column_type(values: Array, column: nw.Series) -> Any:
    """Return the nearest values that a column can hold."""
    dtype = column.dtype
    if is_wide_integer(dtype):
        return np.rint(values)
    if dtype.is_integer() or dtype == nw.Boolean:
        return _as_type(values, np.dtype(str(dtype).lower().replace("boolean", "bool")))
    if dtype.is_decimal():
        known = column.drop_nulls()[:1].to_list()  # every value has the column's scale
        digits = max(-known[0].as_tuple().exponent, 0) if known else 0
        return [Decimal(f"{value:.{digits}f}") for value in values.tolist()]
    if dtype in (nw.Categorical, nw.Enum):
        levels = np.sort(np.asarray(column.to_native().cat.categories))
        return levels[((levels[1:] + 1.0 * levels[:-1]) / 2).searchsorted(values)]
    return values


def _scattered(column: nw.Series, rows: Array, values: Any) -> nw.Series:
    # A column of nothing but nulls has no type to keep.
    # polars reads one as text, which numbers must not become.
    numbers = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    if column.dtype == nw.Unknown or (numbers and column.dtype == nw.String):
        column = column.cast(nw.Float64)
    new = nw.new_series(column.name, values, backend=column.implementation)
    if column.dtype == nw.Categorical and new.dtype == nw.String:
        # Older polars cannot mix the codes of two categorical columns.
        return column.cast(nw.String).scatter(rows.tolist(), new).cast(nw.Categorical)
    if column.dtype.is_decimal():  # narwhals 2.0 cannot cast to those
        native = column.to_native()
        dtype = native.type if column.implementation.is_pyarrow() else native.dtype
        new = nw.from_native(new.to_native().cast(dtype), series_only=True)
        return column.scatter(rows.tolist(), new)
    return column.scatter(rows.tolist(), new.cast(column.dtype))


def _as_type(values: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = np.rint(values, dtype=float).clip(
            limits.min, np.nextafter(limits.max + 1.0, 0)
        )
    return values.astype(dtype)
