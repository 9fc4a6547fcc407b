"""Read X once: where each row lies on the map, how novel it is, and its columns."""

import os
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from sksom._base.types import Array
from sksom._describing.columns import (
    is_label,
    position_of,
    read_columns,
    read_property,
    read_weights,
)
from sksom._describing.exemplars import drawable, exemplars
from sksom._describing.summary import Column
from sksom._detector.estimator import SOMOutlierDetector
from sksom._encoding.cells import cells_of, cells_of_values, labels_of, raw_table
from sksom._encoding.column_types import ColumnType
from sksom._images.samples import Samples
from sksom._input.containers import by_position, in_memory, is_frame
from sksom._input.frames import label_text
from sksom._input.image_collections import gathered
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.unwrap import (
    fitted_map,
    outermost,
    preprocess,
    trained_columns,
    unwrap,
)


class Images(NamedTuple):
    samples: Samples
    exemplars: Array  # each unit's most typical image, or -1
    paths: Array | None


class PlacedRows(NamedTuple):
    fitted: FittedMap
    X: Any
    table: Any  # X as a frame or a matrix, or None if it has no columns to show
    positions: list[int]  # of those that may be shown
    columns: list[Column]  # those that can be summed up
    outcome: Column | None
    extra: Column | None  # the outcome with all its levels, unless the table has it
    units: Array
    weights: Array | None
    novelty: Array  # the share of X that is more familiar
    flagged: Array | None
    images: Images | None


def placed_rows(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, labels: Any
) -> PlacedRows:
    fitted, outer, images, flagged = fitted_map(estimator), outermost(estimator), None, None
    of_images = fitted.images is not None
    X = gathered(in_memory(X), text_is_paths=not unwrap(estimator)[0]) if of_images else X
    given = preprocess(estimator, trained_columns(estimator, X))
    rows = fitted_map(unwrap(estimator)[1]).read(given)
    units = fitted.predict(rows)
    if isinstance(outer, SOMOutlierDetector):
        scores = outer.decision_function(cast(Any, rows))
        flagged = scores < 0
    else:
        scores = fitted.familiarity(rows)
    if of_images:
        given = gathered(given, text_is_paths=True)
        typical = exemplars(fitted, rows, 1)[:, 0]
        images = Images(
            drawable(given, fitted, None), typical, getattr(given, "paths", None)
        )

    # Pixels are no columns, but a frame that a Pipeline takes files from has some.
    pixels = of_images and not (is_frame(X) and unwrap(estimator)[0])
    table = None if pixels or issparse(X) else _as_table(X)
    known = [] if table is None else labels_of(table)
    positions = list(range(len(known))) if labels is None else _positions(labels, known)
    if table is not None and images and images.paths is not None:
        # Whole paths would tell of the sender's disk.
        positions = [at for at in positions if not _names_file(table, at, images.paths[0])]
    columns = [] if table is None else read_columns(estimator, table, among=positions)
    outcome = extra = None
    if y is not None:
        source, y = X if is_frame(X) else table, _flattened(y, len(units))
        outcome = _outcome(estimator, source, y, len(units))
        if not any(_are_same(own, outcome) for own in columns):
            extra = _unpooled(outcome, source, y)
    weights = read_weights(X, sample_weight, len(units))
    # Mid-ranks, by weight.
    ranks = np.unique(-scores, return_inverse=True)[1]
    sizes = np.bincount(ranks, weights)
    novelty = (sizes.cumsum() - sizes / 2)[ranks] / sizes.sum()
    return PlacedRows(
        fitted,
        X,
        table,
        positions,
        columns,
        outcome,
        extra,
        units,
        weights,
        novelty,
        flagged,
        images,
    )


def _positions(labels: Any, known: list[Any]) -> list[int]:
    if isinstance(labels, str) or (len(labels) and not known):
        raise ValueError(f"columns must list columns of X, got {labels!r}.")
    if not all(isinstance(label, bool | np.bool_) for label in labels) or not len(labels):
        return list(dict.fromkeys(position_of(label, known) for label in labels))
    if len(labels) != len(known):
        raise ValueError(f"X has {len(known)} columns, but the mask has {len(labels)}.")
    return np.flatnonzero(labels).tolist()


def _names_file(table: Any, position: int, path: str) -> bool:
    first = by_position(table)[0, position]
    return isinstance(first, str | os.PathLike) and os.path.expanduser(first) == path


def _flattened(y: Any, n_rows: int) -> Any:
    if isinstance(y, tuple) and len(y) == n_rows:
        return list(y)
    if getattr(y, "shape", ())[1:] != (1,):
        return y
    if is_frame(y):
        return by_position(y)[:, 0].alias(label_text(labels_of(y)[0]))
    return y[:, 0]


def _outcome(estimator: BaseEstimator, table: Any, y: Any, n_rows: int) -> Column:
    if table is None and is_label(y):
        raise ValueError(f"X has no columns, so y needs a value for each row, not {y!r}.")
    outcome = read_property(estimator, table, y, n_rows)
    return outcome._replace(name=outcome.name or "y")


def _are_same(first: Column, second: Column) -> bool:
    return first.name == second.name and np.array_equal(
        first.values, second.values, equal_nan=True
    )


def _unpooled(outcome: Column, table: Any, y: Any) -> Column:
    """Return the outcome with the names of its rare levels too."""
    if not outcome.column_type.pooled:
        return outcome
    if is_label(y):
        (cells,) = cells_of(table, [position_of(y, labels_of(table))])
    else:
        cells = cells_of_values(y, "")
    # Numbers that the encoder has met as levels have none here.
    kind = "category" if cells.levels else "number"
    return Column(outcome.name, ColumnType(kind, levels=tuple(cells.levels)), cells.values)


def _as_table(X: Any) -> Any:
    """Texts for a vectorizer make one column. Rows with more axes have none."""
    if is_frame(X):
        return X
    values = X if hasattr(X, "shape") else np.array(X, object)
    if len(values.shape) == 1:
        return np.asarray(values, object)[:, None]
    return raw_table(X) if len(values.shape) == 2 else None
