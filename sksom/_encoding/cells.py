"""The cells of a table's columns, whichever library holds them."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from sksom._base.devices import on_host
from sksom._base.types import Array
from sksom._encoding.text import seconds_of
from sksom._input.containers import (
    by_position,
    column_labels,
    in_memory,
    is_frame,
    is_wide_integer,
)

_SECOND = np.timedelta64(1, "s")
_KINDS: dict[str, Any] = {
    "number": Real | Decimal,
    "date": date,
    "duration": timedelta | time,
}


class Cells(NamedTuple):
    """A column as numbers, with NaN where it is null."""

    name: Any
    # "number", "date" or "duration", the last two in seconds. Or else "text", "category"
    # or "ordered", whose values are positions among the levels.
    kind: str
    values: Array
    levels: list[Any]
    time_zone: str | None = None
    # The numbers as they were given, where floats may have lost some of their digits.
    exact: Any = ()


def raw_table(X: Any) -> Any:
    """Return a frame as it is, and anything else as an array of two axes."""
    X = on_host(in_memory(X))
    if is_frame(X):
        check_array(np.zeros((min(X.shape[0], 1), X.shape[1])))
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, object)  # or numbers beside text would become text
    return check_array(X, dtype=None, ensure_all_finite=False)


def labels_of(X: Any) -> list[Any]:
    return list(column_labels(X)) if is_frame(X) else [f"x{at}" for at in range(X.shape[1])]


def cells_of(X: Any, positions: Iterable[int]) -> list[Cells]:
    """Return some columns of a `raw_table`."""
    labels = labels_of(X)
    if not is_frame(X):
        return [cells_of_array(X[:, at], labels[at]) for at in positions]
    frame = by_position(X)
    return [_of_series(frame[:, at], labels[at]) for at in positions]


def cells_of_values(values: Any, name: Any) -> Cells:
    """Return one column, from a series with a name of its own or from an array."""
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _of_series(series, name if series.name in (None, "") else series.name)
    array = np.asarray(on_host(values))
    array = np.array(values, object) if array.dtype.kind == "U" else array
    if array.ndim != 1:
        raise ValueError(f"Expected one value for each row, got the shape {array.shape}.")
    return cells_of_array(array, name)


def cells_of_array(values: Array, name: Any) -> Cells:
    if values.dtype.kind in "iuf":
        exact = () if values.dtype.kind == "f" else values
        return Cells(name, "number", values.astype(np.float64), [], exact=exact)
    if values.dtype.kind == "M":
        return Cells(name, "date", (values - np.datetime64(0, "s")) / _SECOND, [])
    if values.dtype.kind == "m":
        return Cells(name, "duration", values / _SECOND, [])
    return _of_objects(values.tolist(), name)


def _of_series(series: nw.Series, name: Any) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime | nw.Duration):
        zone = getattr(dtype, "time_zone", None)
        if zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return cells_of_array(series.to_numpy(), name)._replace(time_zone=zone)
    if is_wide_integer(dtype):
        return _of_objects(series.to_list(), name)
    if dtype.is_integer() and series.null_count():  # NumPy gets those as floats
        exact = series.drop_nulls().to_numpy()
        return cells_of_array(series.to_numpy(), name)._replace(exact=exact)
    if dtype.is_numeric() and not dtype.is_decimal():
        return cells_of_array(series.to_numpy(), name)
    if dtype in (nw.Categorical, nw.Enum):
        # polars' plain categories claim an order too, but only that of their arrival.
        arrow = series.implementation.is_pyarrow() and nw.is_ordered_categorical(series)
        if dtype == nw.Enum or arrow:
            declared = getattr(dtype, "categories", None) or series.cat.get_categories()
            return _factorized(series.to_list(), name, "ordered", list(declared))
        return _factorized(series.to_list(), name, "category", [])
    return _of_objects(series.to_list(), name)


def _of_objects(values: list[Any], name: Any) -> Cells:
    try:
        cells = _factorized(values, name, "text", [])
    except TypeError:
        raise TypeError(
            f"Column {name!r} holds lists or the like, but each argument must be a string "
            "or a number, a boolean or a date. Drop the column, or give it the weight 0."
        ) from None
    levels = [v.to_timestamp() if type(v).__name__ == "Period" else v for v in cells.levels]
    for kind, types in _KINDS.items():
        if all(isinstance(v, types) and not isinstance(v, bool | np.bool_) for v in levels):
            numbers = np.array([*map(_as_number, levels), np.nan])
            return Cells(name, kind, numbers[codes_of(cells.values)], [], exact=levels)
    return cells


def codes_of(values: Array) -> Array:
    """Return positions as integers, with -1 for NaN."""
    return np.nan_to_num(values, nan=-1).astype(np.intp)


def _factorized(values: list[Any], name: Any, kind: str, levels: list[Any]) -> Cells:
    found = [v for v in dict.fromkeys([*levels, *values]) if not is_null(v)]
    positions = {level: at for at, level in enumerate(found)}
    codes = np.array([positions.get(value, np.nan) for value in values], np.float64)
    return Cells(name, kind, codes, found)


def is_null(value: Any) -> bool:
    if value is None or type(value).__name__ == "NAType":
        return True
    return not isinstance(value, np.ndarray) and value != value


def _as_number(value: Any) -> float:
    if isinstance(value, time):
        return seconds_of(datetime.combine(date(1970, 1, 1), value))
    if isinstance(value, datetime):
        return seconds_of(value)
    if isinstance(value, date):
        return seconds_of(datetime.combine(value, time()))
    return value.total_seconds() if isinstance(value, timedelta) else float(value)
