"""Choose the back end for a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from sksom._backends import Rows
from sksom._backends.array.host import NumpyArrays
from sksom._backends.array.rows import ArrayRows
from sksom._backends.mixed import MixedRows
from sksom._backends.numba.rows import NumbaRows
from sksom._backends.numba.search import Pruner
from sksom._backends.stored_rows import stays_sparse
from sksom._base.devices import (
    device_for_answers,
    find_device,
    is_tensor,
    on_host,
    require,
)
from sksom._base.jit import LEAST_COMPILED_VALUES
from sksom._base.table import Table
from sksom._base.threads import Workers, workers
from sksom._base.types import Array
from sksom._model.metric import Metric

_LEAST_COMPLETE_ROWS = 256
_LEAST_COMPILED_DISTANCES = 2**19
_LEAST_FUSED_ROWS = 2**14  # fewer would not repay the compiler


class Engine(NamedTuple):
    """Where and how rows are measured. It is plain values, and so can travel."""

    metric: Metric
    dtype: np.dtype
    device: str | None  # a torch device, or None for Numba and NumPy
    n_jobs: int | None
    # The units, and the rows that the map has learned; None to compile for any size.
    map_size: tuple[int, int] | None = None

    @contextmanager
    def open(
        self, table: Table, weights: Array | None = None, stand_in: Array | None = None
    ) -> Iterator[Rows]:
        """``stand_in`` takes the place of a row without any value."""
        X = table.values
        self._check(X)
        with workers(self.n_jobs) as pool:
            common = (self.dtype, self.metric, pool, weights, None, table.has_missing)
            if self.device and not stays_sparse(X):
                from sksom._backends.array.torch import TorchArrays, fused_search
                from sksom._base.torch_state import plain_torch

                xp = TorchArrays(self.dtype, find_device(self.device))
                with plain_torch(xp.device):
                    resident = _resident(X, xp, self.dtype)
                    plain = not (table.has_missing or self.metric.manhattan)
                    large = plain and X.shape[0] >= _LEAST_FUSED_ROWS
                    yield ArrayRows(
                        X,
                        *common,
                        xp=xp,
                        resident=resident,
                        fused=fused_search(xp.device) if large else None,
                        stand_in=stand_in,
                    )
            elif self._is_small(X) and not (stays_sparse(X) or table.has_missing):
                host = NumpyArrays(self.dtype, pool)
                yield ArrayRows(on_host(X), *common, xp=host, exact=True, stand_in=stand_in)
            elif stays_sparse(X) or (table.has_missing and self.metric.spherical):
                host = NumpyArrays(self.dtype, pool)
                rows = ArrayRows(on_host(X), *common, xp=host, stand_in=stand_in)
                yield rows if stays_sparse(X) else _mixed(rows, table)
            else:
                pruner = Pruner(masked=table.has_missing)
                compiled = NumbaRows(on_host(X), *common, pruner=pruner, stand_in=stand_in)
                yield _mixed(compiled, table) if table.has_missing else compiled

    def host_rows(self, X: Array, pool: Workers, weights: Array | None = None) -> Rows:
        """Return complete, dense rows that share the threads of others."""
        common = X, self.dtype, self.metric, pool, weights
        host = NumpyArrays(self.dtype, pool)
        return (
            ArrayRows(*common, xp=host, exact=True)
            if self._is_small(X)
            else NumbaRows(*common)
        )

    def _is_small(self, X: Any) -> bool:
        """Tell whether NumPy is done long before the compiler would be.

        A map of many rows has compiled already, and so answers single ones sooner that way.
        """
        # A zero row ties with all directions, and only one search's rounding may decide.
        if self.map_size is None or (self.metric.spherical and self.dtype == np.float32):
            return False
        n_units, n_rows = self.map_size[0], max(self.map_size[1], X.shape[0])
        few_values = n_rows * X.shape[1] < LEAST_COMPILED_VALUES
        return few_values and n_rows * n_units < _LEAST_COMPILED_DISTANCES

    def _check(self, X: Any) -> None:
        if self.metric.centered and X.shape[1] < 2:
            raise ValueError(
                "metric='correlation' needs 2 features or more, but X has 1 feature(s)."
            )
        if stays_sparse(X) and not self.metric.keeps_sparse:
            raise ValueError(
                f"metric={self.metric.name!r} gains nothing from sparse rows, and X has "
                f"{X.shape[1]:,} columns. Use metric='cosine', or pass X.toarray()."
            )


def _mixed(rows: ArrayRows | NumbaRows, table: Table) -> Rows:
    """Spare complete rows the masks, if there are enough to repay a second back end."""
    lacking = np.asarray(table.missing) > 0
    if np.sum(~lacking) < max(len(lacking) / 4, _LEAST_COMPLETE_ROWS):
        return rows
    common = rows.X, rows.dtype, rows.metric, rows.workers
    return MixedRows(
        *common,
        rows.weights,
        has_missing=True,
        complete=NumbaRows(*common),
        incomplete=rows,
        lacks_values=lacking,
    )


class Placement(NamedTuple):
    """The estimator's parameters that say where to compute."""

    backend: str = "auto"
    device: str = "cpu"
    n_jobs: int | None = None

    def engine(
        self,
        metric: Metric,
        dtype: np.dtype,
        n_units: int,
        n_rows_seen: int,
        *,
        training: bool,
    ) -> Engine:
        device = _choose_device(self.backend, self.device, training=training)
        map_size = (n_units, n_rows_seen) if self.backend == "auto" else None
        return Engine(metric, dtype, device, self.n_jobs, map_size)


def _choose_device(backend: str, device: str, *, training: bool) -> str | None:
    """Return the torch device to use, or None for Numba."""
    if backend == "numba" and device not in ("cpu", "auto"):
        raise ValueError(f"backend='numba' runs on the CPU, but device={device!r}.")
    if backend == "numba" or (backend, device) == ("auto", "cpu"):
        return None
    try:
        require("torch", "backend='torch'" if backend == "torch" else f"device={device!r}")
    except ImportError:
        # A stored model answers anywhere.
        if training and (backend, device) != ("auto", "auto"):
            raise
        return None
    found = find_device(device) if training else device_for_answers(device)
    return None if (backend, found.type) == ("auto", "cpu") else str(found)


def _resident(X: Any, xp: Any, dtype: np.dtype) -> Any:
    """Return the rows on the device, or None if they must be sent a block at a time."""
    if is_tensor(X) and X.device.type == xp.device.type:
        return X.detach().to(xp.device)
    if issparse(X) or xp.dtype != dtype:
        return None
    return xp.keep(X)
