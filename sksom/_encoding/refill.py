"""Write imputed features back into a raw table."""

from datetime import UTC, datetime
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sksom._core.types import Array
from sksom._encoding.cells import Cells, codes_of
from sksom._encoding.column_types import ColumnType
from sksom._encoding.table_code import Coding, TableCode
from sksom._encoding.text import key_of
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
        # Numbers that were saved as text come back as numbers, and an empty column may
        # have any type. pandas' dates, too, are best made in one piece.
        retyped = as_text if column_type.kind == "number" else missing.all()
        if retyped or (
            len(rows) and not as_text and column_type.kind in ("date", "duration")
        ):
            numbers = column_type.read(cells).copy()
            numbers[missing] = values
            whole[at] = column_type.restore(numbers)
        elif len(rows):
            column = None if frame is None else frame[:, at]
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
    for at, column in series.items():
        if frame[:, at].dtype.is_temporal():
            series[at] = column.cast(frame[:, at].dtype)
    return with_columns(with_values(X, changes), series)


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
    if column_type.kind == "date":
        moments = [datetime.fromtimestamp(round(value), UTC) for value in values]
        form = column_type.form or "iso"
        if form == "iso":
            with_time = any(":" in str(level) for level in cells.levels)
            form = "%Y-%m-%d" + " %H:%M:%S" * with_time
        return [moment.strftime(form) for moment in moments]
    if not column_type.has_levels:
        return values if column is None else as_column_type(values, column)
    labels = list(column_type.levels)
    if cells.kind != "text":  # a categorical has its own objects, such as intervals
        own = {key_of(level): level for level in cells.levels}
        labels = [v if v in cells.levels else own.get(key_of(v), v) for v in labels]
    positions = codes_of(np.rint(values).clip(0, len(labels) - 1))
    return [labels[at] for at in positions]
