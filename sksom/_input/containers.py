"""Tell containers apart, pick their rows, and make others like them."""

import importlib
import sys
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sksom._base.devices import is_instance, is_tensor, on_host
from sksom._base.sklearn_compat import safe_indexing
from sksom._base.types import Array
from sksom._input.checks import working_dtype
from sksom._input.image_collections import Collection


def is_wide_integer(dtype: Any) -> bool:
    """NumPy has no such type. polars reads unsigned 64-bit ids from a file as one."""
    return dtype in (nw.Int128, nw.UInt128)


def is_frame(X: Any) -> bool:
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def is_plain(X: Any) -> bool:
    """Tell whether X can skip the conversions, which for one row are most of the work."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def is_pandas(X: Any) -> bool:
    return nw.dependencies.is_pandas_like_dataframe(X)


def is_xarray(X: Any) -> bool:
    return is_instance(X, "xarray", "DataArray")


def is_lazy(X: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(X)


def in_memory(X: Any) -> Any:
    """Return rows in a container that scikit-learn's checks take, or refuse theirs."""
    refuse_lazy(X)
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a LazyFrame, and its rows are needed. Pass X.collect().")
    if is_instance(X, "anndata", "AnnData"):
        raise ValueError("X is an AnnData. Pass its matrix, such as X.X or one of X.obsm.")
    if is_tensor(X) and "sparse" in str(X.layout):
        raise ValueError("X is a sparse tensor. Pass a SciPy sparse matrix instead.")
    if is_instance(X, "sparse", "SparseArray"):
        return X.asformat("coo").to_scipy_sparse()
    if np.ma.isMA(X):
        return (
            np.ma.filled(X.astype(working_dtype(X)), np.nan)
            if np.ma.is_masked(X)
            else X.data
        )
    return X.values if is_xarray(X) else X


def refuse_lazy(X: Any) -> None:
    if is_lazy(X):
        raise ValueError(
            "This needs rows in memory, and X is a Dask collection. Fit a ReSTMap on X, "
            "and use it here (in a FrozenEstimator) with a computed sample of X."
        )


def indexable_rows(X: Any) -> Any:
    """Return X in a form whose rows can be counted and picked; data frames stay frames."""
    X = in_memory(X)
    if is_plain(X) or is_frame(X) or isinstance(X, Collection):
        return X
    if sparse.issparse(X):
        return X.tocsr()
    options = {"ensure_all_finite": False, "allow_nd": True, "ensure_2d": False}
    return check_array(on_host(X), dtype=None, **options)


def pick_rows(X: Any, chosen: Array) -> Any:
    """Return the rows that a mask selects, in X's own container."""
    if chosen.all():
        return X
    if isinstance(X, Collection):
        return X.take(np.flatnonzero(chosen))
    if is_frame(X) and not is_pandas(X):
        return nw.from_native(X, eager_only=True)[np.flatnonzero(chosen), :].to_native()
    return safe_indexing(X, np.flatnonzero(chosen))


def pick_columns(X: Any, positions: list[int]) -> Any:
    return (
        X.iloc[:, positions] if is_pandas(X) else by_position(X)[:, positions].to_native()
    )


def column_labels(X: Any) -> Any:
    """Return a frame's labels, of whatever type they are."""
    return X.columns if is_pandas(X) else nw.from_native(X, eager_only=True).columns


def by_position(X: Any) -> nw.DataFrame:
    """Return a frame for narwhals, which labels such as NaN or tuples would confuse."""
    if is_pandas(X):
        X = X.copy(deep=False)
        X.columns = [str(at) for at in range(X.shape[1])]
    return nw.from_native(X, eager_only=True)


def like_frame(values: Array, X: Any, names: Any = None) -> Any:
    """Return the values in a frame of X's library and with its index, if X is a frame."""
    if not is_frame(X):
        return values
    names, library = (
        column_labels(X) if names is None else names,
        nw.get_native_namespace(X),
    )
    if is_pandas(X):
        return library.DataFrame(values, X.index, names)
    return nw.from_numpy(values, list(names), backend=library).to_native()


def library_for(X: Any) -> Any:
    """Return the library of a table about X: its own, or pandas if X is no frame."""
    return nw.get_native_namespace(X) if is_frame(X) else importlib.import_module("pandas")


def new_series(values: Array, library: Any) -> nw.Series:
    """Return a column in which None and NaN are the library's own nulls."""
    if values.dtype.kind == "f" and library.__name__ != "pandas" and np.isnan(values).any():
        cells = np.where(np.isnan(values), np.array(None), values).tolist()
        return nw.new_series("values", cells, nw.Float64, backend=library)
    if values.dtype != object:
        return nw.new_series("values", values, backend=library)
    cells = values.tolist()
    if (
        len({type(cell) for cell in cells if cell is not None}) > 1
        and library.__name__ != "pandas"
    ):
        cells = [None if cell is None else str(cell) for cell in cells]  # it needs one type
    return nw.new_series("values", cells, backend=library)


def new_frame(
    columns: list[Any], labels: list[Any], library: Any, index: Any = None
) -> Any:
    """Return a frame of arrays or series. Only pandas takes an index and any label."""
    series = [c if isinstance(c, nw.Series) else new_series(c, library) for c in columns]
    names = range(len(labels)) if library.__name__ == "pandas" else labels
    parts = [
        own.alias(str(name)).to_frame() for name, own in zip(names, series, strict=True)
    ]
    frame: Any = nw.concat(parts, how="horizontal").to_native()
    if is_pandas(frame):
        frame.columns = library.Index(labels)
        frame.index = frame.index if index is None else index
    return frame
