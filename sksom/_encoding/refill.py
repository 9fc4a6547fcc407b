"""Write imputed features back into a raw table."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sksom._base.types import Array
from sksom._encoding.cells import Cells, codes_of
from sksom._encoding.column_types import ColumnType
from sksom._encoding.table_code import Coding, TableCode
from sksom._encoding.text import key_of
from sksom._encoding.text_dates import write_date, write_time
from sksom._encoding.text_numbers import NUMERAL, write_number
from sksom._input.containers import by_position, is_frame
from sksom._input.filling import as_column_type, with_columns, with_values


def refilled(X: Any, code: TableCode, features: Array) -> Any:
    """Return a copy of a `raw_table` whose empty cells have the features' values."""
    frame = by_position(X) if is_frame(X) else None
    changes: dict[int, tuple[Array, Any]] = {}
    whole: dict[int, Array] = {}
    for (coding, own), cells in zip(code.split(features), code.columns(X), strict=True):
        at, column_type, _ = coding
        missing = column_type.is_missing(cells)
        values = _likeliest(coding, own[missing])
        rows, as_text = np.flatnonzero(missing), bool(cells.levels)
        column = None if frame is None else frame[:, at]
        # Plain numerals with a gap come back as numbers, and an empty column may have any
        # type.
        if column_type.kind == "number":
            retyped = (
                as_text
                and len(rows) > 0
                and _are_numerals(_observed(cells, missing), column_type)
            )
        else:
            retyped = bool(missing.all()) and not _can_hold(column, column_type)
        temporal = len(rows) and not as_text and column_type.kind in ("date", "duration")
        if retyped or (temporal and column is None):
            numbers = column_type.read(cells).copy()
            numbers[missing] = values
            whole[at] = column_type.restore(numbers)
        elif temporal and column is not None and column.dtype != nw.String:
            changes[at] = rows, _as_moments(values, column_type, column)
        elif len(rows):
            changes[at] = rows, _as_cells(values, column_type, cells, column)

    if frame is None:
        copy = X.astype(X.dtype if X.dtype.kind in "iuf" else object)
        for at, (rows, values) in changes.items():
            copy[rows, at] = values
        for at, values in whole.items():
            copy[:, at] = values
        return copy
    types, library = {at: t for at, t, _ in code.codings}, nw.get_native_namespace(X)
    series = {at: types[at].series(values, library) for at, values in whole.items()}
    return with_columns(with_values(X, changes), series)


def _observed(cells: Cells, missing: Array) -> list[str]:
    return [str(cells.levels[at]) for at in np.unique(codes_of(cells.values[~missing]))]


def _are_numerals(texts: list[str], column_type: ColumnType) -> bool:
    """Tell whether floats would say all that the texts do."""
    texts = [*texts, column_type.example] if column_type.example else texts
    plain = column_type.form != "comma" or not texts
    return plain and all(NUMERAL.fullmatch(text.strip()) for text in texts)


def _can_hold(column: nw.Series | None, column_type: ColumnType) -> bool:
    """Tell whether an empty column has a type that suits its values."""
    if column is None:
        return False
    if column.dtype == nw.String:
        named = all(isinstance(level, str) for level in column_type.levels)
        return named if column_type.has_levels else bool(column_type.form)
    if column_type.has_levels:
        return column.dtype in (nw.Categorical, nw.Enum, nw.Boolean)
    return column.dtype.is_temporal()


def _as_moments(values: Array, column_type: ColumnType, column: nw.Series) -> list[Any]:
    """Return seconds as the dates, times of day or durations that a column holds."""
    dtype, known = column.dtype, column.drop_nulls()[:1].to_list()
    whole = column_type.kind == "date" or getattr(dtype, "time_unit", "s") == "s"
    spans = [timedelta(seconds=round(v, 0 if whole else 3)) for v in values.tolist()]
    start = datetime(1970, 1, 1, tzinfo=UTC)
    if column_type.kind == "duration":
        of_day = dtype == nw.Time or any(isinstance(cell, time) for cell in known)
        return [(start + span).time() for span in spans] if of_day else spans
    if dtype == nw.Date or any(type(cell) is date for cell in known):
        return [(start + span).date() for span in spans]
    zoned = getattr(dtype, "time_zone", None) or any(
        getattr(cell, "tzinfo", None) for cell in known
    )
    return [(start + span).replace(tzinfo=UTC if zoned else None) for span in spans]


def _likeliest(coding: Coding, features: Array) -> Array:
    """Return numbers or the levels' positions, but never that of the pooled levels."""
    _, column_type, scaling = coding
    if column_type.pooled and len(column_type.levels) > 1:
        return scaling.shares(features)[:, :-1].argmax(axis=1).astype(np.float64)
    return scaling.decode(features)


def _as_cells(
    values: Array, column_type: ColumnType, cells: Cells, column: nw.Series | None
) -> Any:
    """Return values as the column's other cells have them."""
    if not column_type.has_levels:
        texts = _observed(cells, column_type.is_missing(cells)) if cells.levels else []
        as_text = bool(cells.levels) or (column is not None and column.dtype == nw.String)
        example = max(texts, key=len, default=column_type.example * as_text)
        if column_type.kind == "number" and not example:
            return values if column is None else as_column_type(values, column)
        if column_type.kind == "number" and column_type.example.startswith("0"):
            example = column_type.example
        keys = list(map(key_of, texts))
        form = column_type.spelling(keys, cells.name).form
        if column_type.kind == "duration":
            return [write_time(value, form) for value in values.tolist()]
        write = write_number if column_type.kind == "number" else write_date
        return [write(value, form, example) for value in values.tolist()]
    labels = list(column_type.levels)
    if cells.kind != "text":  # a categorical has its own objects, such as intervals
        own = {key_of(level): level for level in cells.levels}
        labels = [v if v in cells.levels else own.get(key_of(v), v) for v in labels]
    positions = codes_of(np.rint(values).clip(0, len(labels) - 1))
    return [labels[at] for at in positions]
