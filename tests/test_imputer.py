import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sksom import ReSTMap, SOMImputer, TableEncoder


def raw_imputer():
    return SOMImputer(make_pipeline(TableEncoder(), ReSTMap((4, 4))), random_state=0)


@pytest.fixture
def pets(rng):
    dog = rng.random(400) < 0.5
    return pd.DataFrame(
        {
            "kg": np.where(dog, 30, 4) + rng.normal(size=400),
            "pet": np.where(dog, "dog", "cat"),
            "size": pd.cut(dog * 10 + 1.0, [0, 5, 20]),
            "barks": pd.array(dog, "boolean"),
            "walks": pd.array(dog * 3, "Int64"),
            "born": pd.to_datetime(np.where(dog, "2020-01-01", "2010-06-01")),
            "seen": np.where(dog, "25/12/2023", "14/02/2021"),
        },
        index=rng.permutation(400),
    )


@pytest.mark.parametrize("in_polars", [False, True])
def test_a_raw_frame_comes_back_in_its_own_types(pets, in_polars):
    hidden = np.arange(400)[:, None] % 20 == np.arange(7)
    if in_polars:
        pets = pets.assign(size=pets["size"].cat.rename_categories(["S", "L"]))
    given = pl.from_pandas(pets.mask(hidden)) if in_polars else pets.mask(hidden)
    filled = raw_imputer().fit_transform(given)
    assert list(filled.dtypes) == list(given.dtypes)
    filled = filled.to_pandas().set_axis(pets.index) if in_polars else filled
    for name in ["pet", "size", "barks", "walks"]:
        assert filled[name].tolist() == pets[name].tolist()
    assert_array_equal(filled["kg"][~hidden[:, 0]], pets["kg"][~hidden[:, 0]])
    assert_allclose(filled["kg"], pets["kg"], atol=4)
    assert abs(filled["born"] - pets["born"]).max() < pd.Timedelta(days=100)
    seen = [pd.to_datetime(X["seen"], format="%d/%m/%Y") for X in (filled, pets)]
    assert abs(seen[0] - seen[1]).max() < pd.Timedelta(days=100)


@pytest.mark.filterwarnings("ignore:Left out")
def test_observed_text_stays_and_numbers_as_text_become_numbers(pets):
    X = pets[["kg", "pet"]].assign(kg=pets["kg"].round().astype(str), id=np.arange(400))
    new = pd.DataFrame(
        {
            "kg": [" ", "4", "30", "31"],
            "pet": ["DOG ", "ferret", "?", None],
            "id": [1, 2, 3, None],
        }
    )
    imputer = raw_imputer().fit(X)
    filled = imputer.transform(new)
    assert filled["pet"].tolist() == ["DOG ", "ferret", "dog", "dog"]
    assert_allclose(filled["kg"], [30, 4, 30, 31], atol=1.5)
    assert filled["id"].equals(new["id"])
    assert imputer.transform(new[1:2].assign(pet=np.nan))["pet"].tolist() == ["cat"]
    only_cats = new[1:3].assign(pet=pd.Categorical(["cat", None]))
    assert imputer.transform(only_cats)["pet"].tolist() == ["cat", "dog"]


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_a_linear_relation_is_restored_in_the_given_units(rng, form):
    X = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 8)) * 10.0 ** np.arange(8)
    given = form(np.where(rng.random(X.shape) < 0.15, np.nan, X))
    scaler = StandardScaler(with_mean=form is not sparse.csr_array)
    filled = SOMImputer(make_pipeline(scaler, ReSTMap()), random_state=0).fit_transform(
        given
    )
    assert type(filled) is type(given)
    filled = filled.toarray() if sparse.issparse(filled) else np.asarray(filled)
    assert np.sqrt(np.mean(((filled - X) / X.std(axis=0)) ** 2) / 0.15) < 0.25


def test_the_map_decides_where_a_line_fails_and_a_code_leaks_nowhere(rng):
    x = rng.uniform(-3, 3, 2000)
    X = np.c_[x, x**2, rng.normal(size=2000)]
    X[:100, 2] = -9999
    filled = SOMImputer(random_state=0).fit(X).transform([[2.5, np.nan, 0], [0, 0, np.nan]])
    assert_allclose(filled, [[2.5, 6.25, 0], [0, 0, 0]], atol=0.7)


@pytest.mark.parametrize("library", [lambda X: X, pl.from_pandas, pa.Table.from_pandas])
def test_observed_times_stay_to_the_microsecond(pets, library):
    born = pets["born"].to_numpy("datetime64[us]") + np.timedelta64(7, "us")
    born[:2] = ["NaT", "9999-12-31"]
    X = pd.DataFrame({"kg": pets["kg"].to_numpy(), "born": born})
    filled = raw_imputer().set_output(transform="pandas").fit_transform(library(X))
    pd.testing.assert_frame_equal(filled[1:], X[1:])
    assert filled["born"].notna().all()


def test_a_single_row_keeps_its_types(pets):
    X = pets[["kg", "pet", "seen"]].astype({"pet": "category", "seen": "string"})
    filled = raw_imputer().fit(X).transform(X[:1].mask(np.array([[False, True, True]])))
    assert filled.dtypes.equals(X.dtypes)
    assert filled["pet"].tolist() == X["pet"][:1].tolist()


def test_preprocessing_without_a_way_back_is_refused(rng):
    with pytest.raises(ValueError, match="cannot be inverted"):
        SOMImputer(make_pipeline(FunctionTransformer(np.exp), ReSTMap())).fit(
            rng.random((30, 2))
        )
