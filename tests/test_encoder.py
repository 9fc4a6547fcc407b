"""TableEncoder, on tables as people have them."""

import datetime
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

from sksom import ReSTMap, TableEncoder

GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)


def encoded(column, **options):
    return TableEncoder(**options).fit_transform(pd.DataFrame({"x": column}))


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(10, 1.5, 300).round(2),
            "plan": rng.choice(["basic", "None", "plus"], 300),
            "paid": rng.random(300) < 0.4,
            "grade": pd.Categorical(rng.choice(GRADES.categories, 300), dtype=GRADES),
            "since": pd.Timestamp("2020")
            + pd.to_timedelta(rng.integers(900, size=300), "D"),
        },
        index=rng.permutation(300),
    )
    frame.iloc[[1, 2, 3, 4], [0, 1, 3, 4]] = None
    return frame


@pytest.mark.parametrize("n_levels", [2, 3, 25])
def test_a_category_weighs_as_much_as_a_number(rng, n_levels):
    levels = rng.integers(n_levels, size=2000).astype(str)
    assert encoded(np.char.add("v", levels)).var(axis=0).sum() == pytest.approx(1)
    assert encoded(rng.normal(5, 100, 2000)).var() == pytest.approx(1)


def test_skew_and_an_extreme_value_neither_dominate_nor_vanish(rng):
    clean = rng.normal(size=300)
    spoiled = encoded(np.r_[1e12, clean[1:]])[:, 0]
    assert 3 < spoiled[0] < 7
    assert_allclose(spoiled[1:], encoded(clean)[1:, 0], rtol=0.1, atol=0.05)
    skewed = encoded(rng.lognormal(0, 2, 2000))[:, 0]
    assert skewed.max() < 6
    assert np.subtract(*np.quantile(skewed, [0.75, 0.25])) > 0.5
    for rare in [np.arange(1000) < 5, np.r_[rng.uniform(100, 900, 5), np.zeros(995)]]:
        assert 2 < np.ptp(encoded(rare)) < 8


@pytest.mark.parametrize("library", [pd, pl, pa], ids=lambda library: library.__name__)
def test_every_library_gives_the_same_features_and_gets_its_table_back(table, library):
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    grades = pl.col("grade").cast(pl.String).cast(pl.Enum(list(GRADES.categories)))
    X = {pd: table, pa: arrow, pl: pl.from_arrow(arrow).with_columns(grades)}[library]
    encoder = TableEncoder().fit(X)
    features = encoder.transform(X)
    assert_allclose(features, TableEncoder().fit_transform(table))
    assert np.isnan(features[1:5]).sum() == 4 * 6
    back = encoder.inverse_transform(features)
    assert type(back) is type(X)
    back = back if library is pd else back.to_pandas()
    for name, column in table.dropna().items():
        found = back.dropna()[name].tolist()
        assert found == (
            pytest.approx(column.tolist()) if name == "income" else column.tolist()
        )


def test_output_frames_and_stored_copies(table):
    encoder = TableEncoder({("income", "paid"): 2}).set_output(transform="pandas")
    features = encoder.fit_transform(table)
    names = [
        "income",
        "plan=basic",
        "plan=None",
        "plan=plus",
        "paid=True",
        "grade",
        "since",
    ]
    assert features.columns.tolist() == names
    back = encoder.inverse_transform(features)
    assert back.index.equals(table.index)
    assert back["grade"].dtype == GRADES
    stored = skops.io.loads(skops.io.dumps(encoder), trusted=["sksom.TableEncoder"])
    for copy in [stored, pickle.loads(pickle.dumps(encoder))]:
        pd.testing.assert_frame_equal(copy.transform(table), features)


def test_an_order_and_a_time_zone_are_kept():
    low, high, mid = encoded(pd.Categorical(["low", "high", "mid"], dtype=GRADES))[:, 0]
    assert low < mid < high
    X = pd.DataFrame({"at": pd.date_range("2024-03-30", periods=4, tz="Europe/Rome")})
    X["for"], X["day"] = pd.to_timedelta([1, 2, 3, 5], "h"), X["at"].dt.date
    encoder = TableEncoder().fit(X)
    back = encoder.inverse_transform(encoder.transform(X))
    assert back[["at", "for"]].to_dict("list") == X[["at", "for"]].to_dict("list")
    assert back["day"][1].date() == datetime.date(2024, 3, 31)


def test_spellings_merge_rare_levels_are_pooled_and_new_ones_lie_apart():
    X = pd.DataFrame(
        {"x": ["Yes"] * 200 + [" yes", "YES ", "", "?"] + ["No"] * 200 + [*"abc"]}
    )
    encoder = TableEncoder().fit(X)
    assert encoder.get_feature_names_out().tolist() == ["x=No", "x=Yes", "x=(rare)"]
    rows = encoder.transform(pd.DataFrame({"x": ["Yes", "yES", "a", "c", "new", " "]}))
    assert_array_equal(rows[[0, 2]], rows[[1, 3]])
    assert np.isnan(rows).all(axis=1).tolist() == [False] * 5 + [True]
    known = encoder.transform(X.drop(index=[202, 203]))
    assert np.linalg.norm(known - rows[4], axis=1).min() > np.linalg.norm(rows[0] - rows[2])
    assert encoder.inverse_transform(rows)["x"].isna().tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    "texts",
    [
        ["1234.5", " -2 ", "?", "0.25"],
        ["1,234.50", "(2.00)", "", ".25"],
        ["1.234,5", "\u22122", "n/a", "0,25"],
        ["1\u00a0234,5 €", "-2 €", "-", "0,25 €"],
        ["$1,234.5", "-$2", "NA", "$0.25"],
        ["\uff11234.5", "-2", "#DIV/0!", "0.25"],
        [1234.5, "-2", None, "2.5e-1"],
    ],
)
def test_numbers_saved_as_text_are_numbers(texts):
    assert_allclose(encoded(texts), encoded([1234.5, -2, np.nan, 0.25]))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d %b %Y"]
)
def test_dates_saved_as_text_are_dates(form):
    dates = pd.Series(pd.to_datetime(["2021-01-02", "2021-03-25", None, "2020-07-04"]))
    texts = pd.DataFrame({"x": dates.dt.strftime(form)})
    encoder = TableEncoder().fit(texts)
    assert_allclose(encoder.transform(texts), encoded(dates))
    assert_allclose(encoder.transform(texts[:1]), encoded(dates)[:1])


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["1,234", "12", "5,001"], "ambiguous.*1,234"),
        (["01/02/2024", "03/04/2024"], "ambiguous.*01/02/2024"),
        ([*map(str, range(30)), "<5"], "ambiguous.*<5"),
        (["1.5", "2.5", "7", "9", "about 3"], "ambiguous.*about 3"),
        ([1, np.inf], "contains infinity"),
    ],
)
def test_a_doubtful_column_is_named(texts, cause):
    with pytest.raises(ValueError, match=f"Column 'x' (is )?{cause}"):
        encoded(texts)


def test_accents_match_however_they_are_stored_and_a_wrong_separator_is_named():
    assert encoded(["Caf\u00e9", "Cafe\u0301", "Tea", "Tea"]).shape == (4, 1)
    with pytest.raises(ValueError, match="separator ';'"):
        TableEncoder().fit(pd.read_csv(io.StringIO("a;b\n1;2\n")))


def test_later_rows_may_have_other_types_but_not_other_kinds():
    X = pd.DataFrame(
        {"n": [1, 2, 3], "c": pd.Categorical([1, 2, 2]), "few": ["1", "2", "3+"]}
    )
    encoder = TableEncoder().fit(X)
    later = pd.DataFrame({"n": ["1", "2"], "c": [1.0, 2.0], "few": [1, 2]})
    assert_allclose(encoder.transform(later), encoder.transform(X)[:2])
    assert np.isnan(encoder.transform(later.assign(n=None, c=np.nan, few=None))).all()
    with pytest.raises(ValueError, match=r"Column 'n'.*'many'"):
        encoder.transform(later.assign(n=["1", "many"]))


def test_a_level_is_known_after_a_reader_made_a_number_of_it():
    X = pd.DataFrame({"code": ["01", "02", "A1"] * 2, "flag": [True, False] * 3})
    encoder = TableEncoder().fit(X)
    assert_allclose(
        encoder.transform(pd.DataFrame({"code": [1], "flag": [1]})),
        encoder.transform(X[:1]),
    )


def test_na_is_a_level_unless_the_file_writes_it_among_numbers():
    text = "region,size\nNA,1\nEU,{}\nAS,3\nEU,4\n"
    assert (
        "region=NA"
        in TableEncoder()
        .fit(pl.read_csv(io.StringIO(text.format(2))))
        .get_feature_names_out()
    )
    frames = (library.read_csv(io.StringIO(text.format("NA"))) for library in (pl, pd))
    assert_allclose(*map(TableEncoder().fit_transform, frames))


def test_ids_and_free_text_are_left_out_and_named(rng):
    X = pd.DataFrame(
        {
            "row": rng.permutation(100),
            "customerId": rng.integers(10**6, size=100),
            "parcel": rng.integers(6 * 10**8, 11 * 10**8, 100),
            "code": [f"C-{at}" for at in range(100)],
            "remark": [f"called {at % 70} times" for at in range(100)],
            "empty": None,
            "PAID": rng.permutation(10**6)[:100],
            "age": rng.integers(18, 60, 100),
        }
    )
    with pytest.warns(UserWarning, match=r"'row' \(an id\).*'remark'.*'empty' \(no values"):
        encoder = TableEncoder().fit(X)
    assert list(encoder.column_kinds_) == ["PAID", "age"]
    assert encoder.inverse_transform(encoder.transform(X)).columns.equals(X.columns)
    assert "row" in TableEncoder({"row": 1}).fit(X[["row", "age"]]).column_kinds_
    with pytest.raises(ValueError, match="no column to encode"):
        TableEncoder().fit(X[["code"]])


@pytest.mark.parametrize("library", [pd, pl], ids=lambda library: library.__name__)
@pytest.mark.filterwarnings("ignore:Left out of the map")
def test_ids_with_more_digits_than_a_float(rng, library):
    serial = 2**60 + np.arange(100)
    X = pd.DataFrame(
        {
            "serial": serial,
            "hash": rng.integers(-(2**63), 2**63, 100),
            "written": serial.astype(str),
            "decimal": list(map(Decimal, serial.tolist())),
            "user_id": pd.array([None, *serial[1:] // 2], "Int64"),
            "nanoseconds": 17 * 10**17 + 86400 * 10**9 * rng.integers(40, size=100),
            "mass": rng.uniform(2e30, 9e30, 100),
        }
    )
    X["mass as text"] = X["mass"].map("{:.5e}".format)
    encoder = TableEncoder().fit(X if library is pd else pl.from_pandas(X))
    assert list(encoder.column_kinds_) == ["nanoseconds", "mass", "mass as text"]


def test_integers_of_128_bits(rng):
    hashes = rng.integers(2**64 - 1, size=100, dtype=np.uint64).tolist()
    columns = {"hash": hashes, "rooms": [None, *[2, 3, 4] * 33]}
    X = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int128))
    with pytest.warns(UserWarning, match=r"'hash' \(an id\)"):
        TableEncoder().fit(X)
    X = X.with_columns(hash=1)
    som = ReSTMap((1, 1)).fit(X)
    assert_allclose(som.prototypes_, [[1, 3]], atol=0.3)
    if not pl.__version__.startswith("1.20."):  # which cannot set such cells
        filled = som.impute(X)["rooms"]
        assert (filled.dtype, filled[0]) == (pl.Int128, 3)


@pytest.mark.filterwarnings("error")
def test_weights_are_shares_of_the_squared_distance(rng):
    X = pd.DataFrame(rng.normal(size=(50, 5)), columns=[*"abcde"]).assign(f=[[1]] * 50)
    features = TableEncoder({"a": 4, ("b", "c", "d"): 1.5, "f": 0}).fit_transform(X)
    assert_allclose(features.var(axis=0), [4, 0.5, 0.5, 0.5, 1])
    for weights, cause in [
        ({"z": 1}, "no column"),
        ({"a": -1}, "0 or more"),
        ({"a": 1, ("a", "b"): 1}, "twice"),
    ]:
        with pytest.raises(ValueError, match=cause):
            TableEncoder(weights).fit(X)
