"""Read the columns of a raw table as a fitted estimator does, and place its rows."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from sksom._base.types import Array
from sksom._describing.summary import Column, Groups
from sksom._encoding.cells import Cells, cells_of, cells_of_values, labels_of, raw_table
from sksom._encoding.column_types import RARE, ColumnType, infer_types
from sksom._encoding.text import key_of
from sksom._input.checks import check_some_weight
from sksom._input.containers import by_position, is_frame, is_pandas
from sksom._input.frames import label_text
from sksom._wrapping.unwrap import fitted_map, outermost, table_code, trained_columns

MOST_CLASSES = 20


def units_of(estimator: BaseEstimator, X: Any) -> Array:
    """Return each row's unit. A frame may have more columns than the map takes."""
    return np.asarray(fitted_map(estimator).predict(trained_columns(estimator, X)))


def by_unit(estimator: BaseEstimator, X: Any, sample_weight: Any) -> Groups:
    """Return the rows' units, with their weights."""
    units = units_of(estimator, X)
    weights = read_weights(X, sample_weight, len(units))
    return Groups(units, fitted_map(estimator).grid.n_units, weights)


def values_of(X: Any, values: Any) -> Any:
    """Return a column of a frame by its label, or any other values as they are."""
    if not (is_frame(X) and is_label(values)) or (
        isinstance(values, tuple) and len(values) == len(X)
    ):
        return values
    at = position_of(values, labels_of(X))
    return (
        X.iloc[:, at]
        if is_pandas(X)
        else by_position(X)[:, at].alias(label_text(values)).to_native()
    )


def read_weights(X: Any, sample_weight: Any, n_rows: int) -> Array | None:
    return check_some_weight(values_of(X, sample_weight), n_rows)


def unit_clusters(estimator: BaseEstimator) -> Array | None:
    """Return each unit's cluster, if the estimator is a clusterer."""
    outer = outermost(estimator)
    return None if is_classifier(outer) else getattr(outer, "unit_labels_", None)


def read_columns(
    estimator: BaseEstimator,
    X: Any,
    positions: Iterable[int] | None = None,
    among: Iterable[int] | None = None,
) -> list[Column]:
    """Read the chosen columns, or all but ids, free text and those that are unreadable.

    ``among`` narrows down what all are. Where the estimator has a `TableEncoder`, its
    columns are read as that reads them.
    """
    flat = len(getattr(X, "shape", ())) == 2
    if fitted_map(estimator).images and not flat and positions is None:
        return []  # pixels are no columns to describe
    X, code = raw_table(X), table_code(estimator)
    labels, columns = labels_of(X), []
    trained = (
        {}
        if code is None
        else {
            label_text(code.labels[at]): column_type for at, column_type, _ in code.codings
        }
    )
    blanks = {key for t in trained.values() if t.has_levels for key in t.blanks}
    among = range(len(labels)) if among is None else among
    for at in among if positions is None else positions:
        with suppress(*(TypeError, ValueError) if positions is None else ()):
            (cells,) = cells_of(X, [at])
            column = _as_column(cells, trained.get(label_text(labels[at])), blanks)
            if (
                positions is not None
                or not column.column_type.unfit
                or column.name in trained
            ):
                columns.append(column)
    return columns


def is_label(values: Any) -> bool:
    return isinstance(values, str | int | tuple | np.integer)


def read_property(estimator: BaseEstimator, X: Any, values: Any, n_rows: int) -> Column:
    """Read a column of X by its label, or any values with one for each row."""
    if is_label(values):
        return read_columns(estimator, X, [position_of(values, labels_of(raw_table(X)))])[0]
    column = _as_column(cells_of_values(values, ""), None, set())
    if len(column.values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but there are {len(column.values)} values.")
    return column


def without_unlabeled(estimator: BaseEstimator, column: Column) -> Column:
    """Count a classifier's marker as missing, in a column of that classifier's classes."""
    outer: Any = outermost(estimator)
    if (marker := getattr(outer, "unlabeled", None)) is None:
        return column
    distinct = np.unique(column.values[~np.isnan(column.values)])
    keys = [key_of(label) for label in column.column_type.restore(distinct).tolist()]
    if not set(keys) <= {*map(key_of, [*outer.classes_.tolist(), marker]), RARE}:
        return column
    marked = np.isin(column.values, distinct[[key == key_of(marker) for key in keys]])
    return column._replace(values=np.where(marked, np.nan, column.values))


def as_outcome(estimator: BaseEstimator, column: Column) -> Column:
    """Take a few whole numbers, or a classifier's own, for classes: they have no mean."""
    outer: Any = outermost(estimator)
    column = without_unlabeled(estimator, column)
    if column.column_type.kind != "number" or column.is_flag or is_regressor(outer):
        return column
    distinct = np.unique(column.values[~np.isnan(column.values)])
    are_own = is_classifier(outer) and set(distinct) <= set(outer.classes_)
    are_few = len(distinct) <= min(MOST_CLASSES, len(column.values) / 2)
    if np.any(distinct % 1) or not (are_few or are_own):
        return column
    classes = ColumnType("category", levels=tuple(map(int, distinct)))
    codes = np.where(np.isnan(column.values), np.nan, distinct.searchsorted(column.values))
    return Column(column.name, classes, codes)


def position_of(feature: Any, labels: list[Any]) -> int:
    """Find a column by its label, or else by its position."""
    names = list(map(label_text, labels))
    if label_text(feature) in names:
        return names.index(label_text(feature))
    if isinstance(feature, int | np.integer) and -len(names) <= feature < len(names):
        return int(feature) % len(names)
    raise ValueError(
        f"There is no feature {feature!r}. Give a position below {len(names)}, or a name "
        f"such as {labels[0]!r}."
    )


def _as_column(cells: Cells, known: ColumnType | None, blanks: set[str]) -> Column:
    if not cells.levels and np.isinf(cells.values).any():
        cells = cells._replace(
            values=np.where(np.isinf(cells.values), np.nan, cells.values)
        )
    column_type = known or infer_types([cells], blanks=blanks, brief=True)[0]
    values = column_type.read(cells)
    if (
        known
        and known.has_levels
        and cells.levels
        and known.is_unknown(cells, values).any()
    ):
        # A share must count the levels that the encoder does not know.
        cells = cells._replace(kind="ordered" if cells.kind == "ordered" else "category")
        column_type = infer_types([cells], blanks=known.blanks)[0]._replace(unfit=None)
        values = column_type.read(cells)
    return Column(label_text(cells.name), column_type, values)
