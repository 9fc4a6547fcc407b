"""One table in every container."""

from collections import deque
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sparse as pydata
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sksom import ReSTMap, SOMClassifier, SOMClusterer, SOMOutlierDetector, metrics

ESTIMATORS = [ReSTMap, SOMOutlierDetector, SOMClusterer, SOMClassifier]
NAMES = ["a", "b", "c"]
TABLE = np.random.default_rng(0).normal(size=(80, 3)).round(2)
TABLE[[3, 5, 8, 50], [0, 1, 2, 2]] = np.nan
CLASSES = np.arange(80) % 2


class Convertible:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


def frame(X, columns=NAMES):
    return pd.DataFrame(X, np.arange(len(X)) * 2, columns)


def masked(X):
    return np.ma.masked_equal(np.nan_to_num(X, nan=-9999), -9999)


def arrow(X):
    return pa.Table.from_pandas(frame(X), preserve_index=False)


def decimals(X):
    columns = [[None if v != v else Decimal(f"{v:.6f}") for v in column] for column in X.T]
    return pa.table(columns, NAMES)


def chunked(X):
    return da.from_array(X, (30, 2), asarray=False)


IN_MEMORY = {
    "Fortran": np.asfortranarray,
    "big-endian": lambda X: X.astype(">f8"),
    "masked": masked,
    "CSC": sparse.csc_matrix,
    "LIL": sparse.lil_array,
    "COO": pydata.COO,
    "GCXS": pydata.GCXS,
    "xarray": xr.DataArray,
    "pandas": frame,
    "nullable": lambda X: frame(X).convert_dtypes(),
    "objects": lambda X: frame(X).astype(object),
    "Arrow-backed": lambda X: frame(X).convert_dtypes(dtype_backend="pyarrow"),
    "sparse pandas": lambda X: frame(X).astype(pd.SparseDtype(float, 0)),
    "sparse pandas of NaN": lambda X: frame(X).astype(pd.SparseDtype(float)),
    "MultiIndex": lambda X: frame(X, pd.MultiIndex.from_product([["x"], NAMES])),
    "polars": lambda X: pl.from_arrow(arrow(X)),
    "polars with NaN": lambda X: pl.DataFrame(X, NAMES),
    "Arrow": arrow,
    "Arrow decimals": decimals,
    "polars decimals": lambda X: pl.from_arrow(decimals(X)),
    "pandas decimals": lambda X: decimals(X).to_pandas(types_mapper=pd.ArrowDtype),
}
# These come back from `impute` as arrays.
LOOSE = {
    "lists": np.ndarray.tolist,
    "deque": deque,
    "series": lambda X: [pd.Series(row) for row in X],
    "convertible": Convertible,
}
LAZY = {
    "Dask": chunked,
    "masked Dask": lambda X: chunked(masked(X)),
    "Dask of COO": lambda X: chunked(X).map_blocks(pydata.COO),
    "Dask of CSR": lambda X: chunked(X).rechunk({1: -1}).map_blocks(sparse.csr_matrix),
    "Dask in xarray": lambda X: xr.DataArray(chunked(X)),
    "Dask frame": lambda X: dd.from_pandas(frame(X).convert_dtypes(), npartitions=3),
}
CONTAINERS = IN_MEMORY | LOOSE | LAZY


def as_array(X):
    (X,) = dask.compute(X, traverse=False)
    if isinstance(X, pa.Table | pl.DataFrame):
        X = X.to_pandas()
    return np.asarray(X.todense() if hasattr(X, "todense") else X).astype(float)


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_one_map(name):
    # Dask takes its last steps on all rows, which for a small table is as in memory.
    X, expected = CONTAINERS[name](TABLE), ReSTMap((3, 3), tol=0).fit(TABLE)
    som = ReSTMap((3, 3), tol=0).fit(X)
    assert_allclose(som.prototypes_, expected.prototypes_, atol=1e-6)
    assert_array_equal(np.asarray(som.predict(X)), expected.labels_)
    error = metrics.quantization_error
    assert error(som, X) == pytest.approx(error(expected, TABLE))

    filled = som.impute(X)
    assert type(filled) is (np.ndarray if name in LOOSE else type(X))
    for types in ["dtype", "dtypes", "schema"]:
        assert (
            str(getattr(filled, types, "")) == str(getattr(X, types, "")) or name in LOOSE
        )
    assert_allclose(
        as_array(filled), expected.impute(TABLE), atol=0.1 if name in LAZY else 1e-6
    )


@pytest.mark.parametrize("name", ["xarray", "Arrow", "COO", "deque"])
@pytest.mark.parametrize("wrapper", ESTIMATORS[1:])
def test_the_wrappers_take_them_too(name, wrapper):
    rows = np.vstack([TABLE[:-1], [[15, 15, 15]]])
    X = CONTAINERS[name](rows)
    ours, theirs = (wrapper(random_state=0).fit(M, CLASSES) for M in (X, rows))
    assert_array_equal(ours.predict(X), theirs.predict(rows))
    if wrapper is SOMOutlierDetector:
        assert_allclose(as_array(ours.explain(X)), theirs.explain(rows), atol=1e-6)
        expected = ours.partial_fit(X).expected_values(X)
        assert_allclose(as_array(expected), theirs.partial_fit(rows).expected_values(rows))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (pl.LazyFrame(TABLE), "collect"),
        (frame(TABLE).assign(b=pd.cut(TABLE[:, 1], 3)), "Column 'b' holds Interval"),
        (frame(TABLE).assign(b=1j), "Column 'b' holds"),
        (pa.table({"a": [1.0], "b": ["1"]}), "Column 'b' holds"),
        (
            pa.table({"a": [1.0], "b": pa.array(["1"]).dictionary_encode()}),
            "Column 'b' holds",
        ),
        (pydata.COO(TABLE, fill_value=np.nan), "fill.value"),
        (xr.Dataset({"a": ("row", [1, 2])}), "Dataset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_others_get_an_error_that_names_the_cause(estimator, X, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        estimator().fit(X, CLASSES[: np.shape(X)[0]] if hasattr(X, "shape") else CLASSES)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "labels",
    [[0, 1, 2], [400, 410, 420], [0.5, 1, 2], pd.MultiIndex.from_product([[1], NAMES])],
)
def test_labels_of_any_type_must_keep_their_order(estimator, labels):
    X = frame(TABLE, labels)
    model = estimator(random_state=0).fit(X, CLASSES)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X.iloc[:, ::-1])
    for unnamed in [TABLE, pd.DataFrame(TABLE)]:
        assert_array_equal(model.predict(unnamed), model.predict(X))


@pytest.mark.parametrize("library", [lambda X: X, pl.from_pandas, pa.Table.from_pandas])
def test_impute_keeps_types_and_observed_values(rng, library):
    ids = 2**62 + rng.integers(2**60, size=80)
    X = pd.DataFrame(
        {
            "id": ids,
            "other id": pd.array([None, *ids[1:]], "Int64"),
            "flag": pd.array([None] + [True] * 79, "boolean"),
            "single": TABLE[:, 1].astype(np.float32),
        }
    )
    given = library(X)
    filled = ReSTMap((2, 2)).fit(given).impute(given)
    types = "dtypes" if given is X else "schema"
    assert str(getattr(filled, types)) == str(getattr(given, types))
    columns = {name: np.asarray(filled[name]).tolist() for name in X}
    assert columns["id"] == ids.tolist()
    assert columns["other id"][1:] == ids[1:].tolist()
    assert ids.min() < columns["other id"][0] < ids.max()
    assert columns["flag"][0] is True
    assert np.isfinite(columns["single"]).all()
    assert X.isna().any().tolist() == [False, True, True, True]


def test_an_empty_column_that_polars_read_as_text_gets_numbers():
    som = ReSTMap((2, 2)).fit(pl.DataFrame(TABLE, NAMES))
    assert som.impute(pl.read_csv(b"a,b,c\n1.5,,2.5\n"))["b"].dtype == pl.Float64


def test_impute_takes_the_nearest_category_and_keeps_integer_arrays():
    X = pd.DataFrame(
        {"x": [0, 0, 9, 9.0] * 5, "level": pd.Categorical([10, 10, 70, 70] * 5)}
    )
    som, given = ReSTMap((1, 2)).fit(X), X.mask(np.eye(20, 2, -1, bool) & [False, True])
    pd.testing.assert_frame_equal(som.impute(given), X)
    large = np.arange(40).reshape(20, 2) * 1001 + 2**62
    assert_array_equal(ReSTMap((1, 2)).fit(large).impute(large), large, strict=True)
