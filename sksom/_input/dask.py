"""Validate Dask arrays and data frames. Dask is imported on first use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._input.checks import working_dtype
from sksom._input.containers import is_frame, is_xarray
from sksom._input.frames import check_names, frame_values
from sksom._input.tabular import as_checked, check_columns, matrix_of


def check_lazy(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Return X as a Dask array whose chunks hold whole rows. Nothing is computed."""
    X = X.data if is_xarray(X) else X
    empty: Any = getattr(X, "_meta", None)  # it has the names and the types
    if is_frame(empty):
        check_names(estimator, empty, reset=reset)
        example = np.empty(empty.shape, working_dtype(frame_values(empty)))
        return X.map_partitions(frame_values, meta=example)
    if not hasattr(X, "chunks"):
        raise ValueError(
            f"X is a Dask {type(X).__name__}. Pass a Dask array or data frame."
        )
    if np.isnan(X.shape[1:]).any():
        raise ValueError(
            "X has an unknown number of columns. Call X.compute_chunk_sizes()."
        )
    check_columns(estimator, (1, *X.shape[1:]), reset=reset)
    return X.rechunk({1: -1})


def check_chunk(block: Any) -> Table:
    return as_checked(matrix_of(block), training=False)


def map_rows(function: Callable[[Table], Array], X: Any, example: Array) -> Any:
    """Return a lazy array of answers, whose rows are like those of ``example``."""
    layout = (
        {"drop_axis": 1}
        if example.ndim == 1
        else {"chunks": (X.chunks[0], example.shape[1:])}
    )
    empty = example[:0]
    return X.map_blocks(_answer, _shared(function), empty=empty, meta=empty, **layout)


def map_parts(function: Callable[[Any], Any], X: Any) -> Any:
    """Apply a function that keeps each part's shape, container and types."""
    if is_xarray(X):
        return X.copy(data=map_parts(function, X.data))
    meta = X._meta  # noqa: SLF001
    if is_frame(meta):  # Dask 2025.4 cannot compute a frame with a delayed argument
        return X.map_partitions(_unless_empty, function, meta=meta)
    return X.rechunk({1: -1}).map_blocks(_unless_empty, _shared(function), meta=meta)


def _shared(function: Callable) -> Any:
    """Give a model one key, so that it travels once to each worker."""
    import dask

    return dask.delayed(function, traverse=False)


def _answer(block: Any, function: Callable[[Table], Array], empty: Array) -> Array:
    return function(check_chunk(block)) if block.shape[0] else empty


def _unless_empty(part: Any, function: Callable[[Any], Any]) -> Any:
    return function(part) if part.shape[0] else part
