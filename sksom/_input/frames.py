"""Read the numbers of a data frame, and check that its columns stay the same."""

from datetime import date, time, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from sksom._base.types import Array
from sksom._input.checks import working_dtype
from sksom._input.containers import (
    by_position,
    column_labels,
    is_frame,
    is_pandas,
    is_plain,
    is_wide_integer,
)

# The types whose every value float32 can hold.
_NARROW = (nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16)
_NO_NUMBERS = str | bytes | date | time | timedelta | np.datetime64 | np.timedelta64


def check_names(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record or check the number of columns, and their labels if X is a frame.

    scikit-learn checks labels only if they are text, and not in every kind of frame.
    """
    named, width = (
        hasattr(estimator, "feature_names_in_"),
        getattr(estimator, "n_features_in_", 0),
    )
    if is_plain(X) and X.shape[1] == width and not (reset or named):
        return
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    labels = [label_text(label) for label in column_labels(X)] if is_frame(X) else None
    if reset:
        estimator._column_labels = labels  # noqa: SLF001
    known = getattr(estimator, "_column_labels", None)
    if labels is None or known is None or labels == known:
        return
    unnamed = [str(at) for at in range(len(known))]  # as pandas labels an array's columns
    if unnamed not in (labels, known) or sorted(labels) == sorted(known):
        old, new = next(
            pair for pair in zip(known, labels, strict=True) if len({*pair}) > 1
        )
        raise ValueError(
            f"X has the column {new} where fit had {old}. The columns must have the same "
            "names, in the same order."
        )


def recorded_labels(estimator: Any) -> list[str] | None:
    """Return the labels of the frame that any estimator was fitted on, if it knows them."""
    labels = getattr(estimator, "_column_labels", None)
    labels = getattr(estimator, "feature_names_in_", None) if labels is None else labels
    return None if labels is None else list(labels)


def frame_values(X: Any) -> Any:
    """Return a dense or CSR matrix with NaN for every kind of null, if possible a view.

    Its precision follows from the columns' types alone, so all parts of a frame agree.
    """
    frame = by_position(X)
    converted: dict[int, Array | None] = {}
    types = list(frame.schema.values())
    for at, (name, dtype) in enumerate(zip(column_labels(X), types, strict=True)):
        if dtype.is_temporal() or dtype.is_nested():
            raise _no_numbers(name, dtype)
        if dtype.is_decimal() or is_wide_integer(dtype):
            converted[at] = frame[:, at].cast(nw.Float64).to_numpy()
        elif not (dtype.is_numeric() or dtype == nw.Boolean):
            types[at], converted[at] = _other_column(frame[:, at], name)

    single = nw.Float32 in types and all(t in (nw.Float32, *_NARROW) for t in types)
    precision = np.float32 if single else np.float64
    # pandas turns sparse columns into a matrix only if what they leave out is 0.
    whole = is_pandas(X) and all(getattr(t, "fill_value", 0) == 0 for t in X.dtypes)
    if whole and all(values is None for values in converted.values()):
        options = {"accept_sparse": "csr", "ensure_all_finite": False}
        values = check_array(frame.to_native(), ensure_min_samples=0, **options)
        return values if working_dtype(values) == precision else values.astype(precision)
    values = np.empty(frame.shape, precision, order="F")
    for at in range(frame.shape[1]):
        column = converted.get(at)
        values[:, at] = _plain_column(frame[:, at]) if column is None else column
    return values


def column_of_numbers(column: Array, name: Any) -> Array:
    """Convert a column of objects."""
    kinds = set(map(type, column))
    for kind in kinds:
        # Text is refused even where it spells a number, such as a postcode.
        if issubclass(kind, _NO_NUMBERS):
            raise _no_numbers(name, repr(next(v for v in column if type(v) is kind)))
    if nulls := {kind for kind in kinds if kind.__name__ == "NAType"}:
        column = np.where([type(value) in nulls for value in column], np.nan, column)
    return column.astype(np.float64)


def _plain_column(column: nw.Series) -> Array:
    column = column.cast(nw.Float32) if column.dtype == nw.Boolean else column
    return (
        column.to_numpy() if column.dtype.is_numeric() else np.asarray(column.to_native())
    )


def _other_column(column: nw.Series, name: Any) -> tuple[Any, Array | None]:
    """Return the type that a column counts as, and its values if they need converting.

    Objects and categories may be numbers, and so may the types that narwhals lacks.
    """
    values = np.asarray(column.to_native())
    if values.dtype.kind in "biuf" and column.dtype not in (nw.Categorical, nw.Enum):
        narrow = np.can_cast(values.dtype, np.float32)
        single = nw.Float32 if values.dtype.kind == "f" else nw.Int16
        return single if narrow else nw.Float64, None
    try:
        if values.dtype.kind not in "cmM":
            return nw.Float64, column_of_numbers(values.astype(object), name)
    except TypeError:
        pass
    raise _no_numbers(name, repr(column.drop_nulls()[0]))


def label_text(label: Any) -> str:
    return f"({', '.join(map(str, label))})" if isinstance(label, tuple) else str(label)


def _no_numbers(name: Any, content: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} holds {content}, but a map needs numbers and takes no strings "
        "or dates. Encode the column, or drop it."
    )
