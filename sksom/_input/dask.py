"""Validate Dask arrays and data frames. Dask is imported on first use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sksom._core.table import Table
from sksom._core.types import Array
from sksom._input.tabular import as_checked, check_columns, check_table


def check_lazy(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Return X as a Dask array whose chunks hold whole rows. Nothing is computed."""
    if hasattr(X, "columns"):
        # An empty frame has the names and types; a row of NaN passes the checks.
        example = X._meta.reindex([0])  # noqa: SLF001
        dtype = check_table(estimator, example, reset=reset).dtype
        return X.astype(dtype).to_dask_array()
    if np.isnan(X.shape[1:]).any():
        raise ValueError(
            "X has an unknown number of columns. Call X.compute_chunk_sizes()."
        )
    check_columns(estimator, (1, *X.shape[1:]), reset=reset)
    return X.rechunk({1: -1})


def check_chunk(block: Any) -> Table:
    return as_checked(block, training=False)


def map_rows(function: Callable[[Table], Array], X: Any, example: Array) -> Any:
    """Return a lazy array of answers, whose rows are like those of ``example``."""
    import dask

    # One key, so that the model travels once to each worker.
    shared = dask.delayed(function, traverse=False)
    layout = (
        {"drop_axis": 1}
        if example.ndim == 1
        else {"chunks": (X.chunks[0], example.shape[1:])}
    )
    return X.map_blocks(_answer, shared, empty=example[:0], meta=example[:0], **layout)


def _answer(block: Any, function: Callable[[Table], Array], empty: Array) -> Array:
    return function(check_chunk(block)) if block.shape[0] else empty
