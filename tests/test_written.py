"""Numbers and dates as people write them are read, or refused by their column's name."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from sksom import ReSTMap, SOMImputer, TableEncoder

AMOUNTS = np.random.default_rng(0).lognormal(6, 1.5, 60).round(2)
MOMENTS = pd.Series(
    pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(60) * 20_011, "min")
)


def frame(cells):
    return pd.DataFrame({"x": list(cells)})


def read(cells, later=None):
    encoder = TableEncoder().fit(frame(cells))
    features = encoder.transform(frame(cells) if later is None else later)
    return encoder.inverse_transform(features)["x"]


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["6.607 €", "950 €", "12.500 €"], [6607, 950, 12500]),
        (["$1,200", "$900", "$15,000"], [1200, 900, 15000]),
        (["8 kg", "12 kg", "0", "9 kg"], [8, 12, 0, 9]),
        (["12-", "3", "$ (4.50)"], [-12, 3, -4.5]),
        ([f"{v:.2f} EUR" for v in AMOUNTS], AMOUNTS),
        ([f"{v:.2f} m²" for v in AMOUNTS], AMOUNTS),
        ([f"kr {german(v)}" for v in AMOUNTS], AMOUNTS),
        ([f"CHF {v:,.2f}".replace(",", "'") for v in AMOUNTS], AMOUNTS),
        ([f"USD {v:.0f}" for v in AMOUNTS], AMOUNTS.round()),
    ],
)
def test_one_unit_is_dropped(cells, expected):
    assert_allclose(read(cells), expected, atol=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S UTC",
        "%b %Y",
        "%m/%Y",
        "%d.%m.%y %H:%M",
        "%d/%m/%y",
        "%y/%m/%d",
        "%d-%b-%y",
        "%A, %B %d, %Y %I:%M %p",
        "%Y年%m月%d日",
        "%d/%m/%Y %H:%M:%S.%f %z",
    ],
)
def test_dates_in_any_form(form):
    cells = MOMENTS.dt.tz_localize("Asia/Tokyo" if "%z" in form else "UTC").dt.strftime(
        form
    )
    expected = pd.to_datetime(cells, format=form, utc=True).dt.tz_localize(None)
    assert read(cells).tolist() == expected.tolist()


def test_times_of_day():
    assert read(["22:28", "7:05 pm", "00:10"]).tolist() == [
        pd.Timedelta(f"{t}:00") for t in ("22:28", "19:05", "00:10")
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["19/07/65", "25/03/66", "13/01/80"],
        ["22/06/21", "21/07/22", "20/08/20"],
        ["1.234", "2.345", "?"],
        [f"${v:.2f}" for v in AMOUNTS] + ["$ -"],
        [f"${v:.2f}" for v in AMOUNTS] + ["€5"],
        [f"{v:.2f}" for v in AMOUNTS] + ["<0.08"],
        [f"<{v:.2f}" for v in AMOUNTS],
        [f"{v:.1f}{unit}" for v, unit in zip(AMOUNTS, "kM" * 30, strict=True)],
        [f"{v:.0f}{unit}" for v, unit in zip(AMOUNTS, ["", "k"] * 30, strict=True)],
        [f"{at}h {at % 7}m" for at in range(60)],
        [f"Q{at % 4 + 1} {2000 + at // 4}" for at in range(60)] * 3,
        [f"Store {v:.0f}" for v in AMOUNTS] * 3,
        MOMENTS.dt.strftime("%Y-%m-%d %H:%M CEST"),
        MOMENTS.dt.strftime("%d. %B %Y").str.replace("May", "Mai"),
        ["59:30", "1:05:00"] * 5 + [f"{at}:10" for at in range(20)],
    ],
)
def test_what_cannot_be_settled_is_refused(cells):
    with pytest.raises(ValueError, match=r"Column 'x' is ambiguous.*'.*\d|'\$ -'"):
        TableEncoder().fit(frame(cells))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "levels",
    [
        [f"shop {at}" for at in range(50)],
        [f"S{7 * at}" for at in range(50)],
        [f"{at}-{at + 4}" for at in range(0, 90, 5)],
        ["4G", "5G"],
    ],
)
def test_names_with_digits_stay_names(levels):
    assert TableEncoder().fit(frame(levels * 20)).column_kinds_ == {"x": "category"}


def test_codes_and_telephone_numbers_do_not_pass_in_silence():
    with pytest.warns(UserWarning, match="'x' is taken for categories"):
        TableEncoder().fit(frame([f"{a}{at}" for a in "BE" for at in range(20)] * 9))
    with pytest.warns(UserWarning, match=r"'x' \(an id"):
        TableEncoder().fit(
            frame(f"(555) 010-{at:04}" for at in range(60)).assign(n=AMOUNTS)
        )


def test_fit_fixes_the_form():
    cells = [*map(german, AMOUNTS), "1.234,5"]
    assert_allclose(read(cells, frame(["1.234"])), [1234])
    assert_allclose(read(cells, pd.read_csv(io.StringIO("x\n1.234\n950"))), [1234, 950])
    assert_allclose(read(cells, frame([1234.5])), [1234.5])
    assert_allclose(read(["5%", "12%"], frame([7.0])), [7])
    for given, later in [
        (cells, [12.5]),
        (["5%", "12%"], [0.05]),
        (["5%", "12%"], ["0.05"]),
        (["$5", "$12"], ["€5"]),
        ([5.0, 12.0], ["5%"]),
        (["25.03.2021", "01.02.2020"], ["01/02/2020"]),
        (["yes", "no"] * 9, ["ja", "nein"]),
    ]:
        with pytest.raises(ValueError, match=r"Column 'x' had .* in fit"):
            read(given, frame(later))


def test_thousands_that_a_reader_took_for_decimals_are_refused():
    text = "price;count\n1.234,5;12.345\n7,25;950\n80,1;3.001"
    with pytest.raises(ValueError, match="'count' is ambiguous"):
        TableEncoder().fit(pd.read_csv(io.StringIO(text), sep=";"))
    assert_allclose(read([12.345, 950, 3.001]), [12.345, 950, 3.001])


@pytest.mark.parametrize("later", [["Y", "N"], [True, False], [1, 0], ["TRUE", "no"]])
def test_a_flag_is_read_in_any_spelling(later):
    assert read(["yes", "no"] * 9, frame(later)).tolist() == ["yes", "no"]


def test_an_f_beside_an_m_is_no_false():
    assert read(["f", "m"] * 9, frame([0])).isna().all()


@pytest.mark.parametrize("later", [[None] * 5, ["new"] * 5])
def test_a_column_that_turns_wholly_unknown_is_named(later):
    with pytest.warns(UserWarning, match="Column 'x' has no value that fit knew"):
        read([*"abc"] * 9, frame(later))


@pytest.mark.parametrize("share", [0.12, 0.6])
def test_a_frequent_code_leaves_the_others_their_spread(share):
    n_codes = round(60 * share / (1 - share))
    for real, code in [
        (MOMENTS.dt.strftime("%Y-%m-%d"), "9999-12-31"),
        (AMOUNTS, -999_999),
    ]:
        features = TableEncoder().fit_transform(frame([*real, *[code] * n_codes]))
        assert features[:60, 0].std() > 0.3
    assert read(["2020-01-01", "2021-05-05", "9999-12-31"])[2].year == 9999


def test_the_imputer_changes_no_observed_cell():
    X = pd.DataFrame(
        {
            "n": AMOUNTS,
            "zip": [f"{v:05.0f}" for v in AMOUNTS],
            "key": [str(10**17 + at % 9) for at in range(60)],
            "whole": [f"{v:.0f}" for v in AMOUNTS],
            "fee": [f"{german(v)} €" for v in AMOUNTS],
            "at": MOMENTS.dt.strftime("%Y-%m-%dT%H:%M:%S+09:00"),
            "clock": MOMENTS.dt.strftime("%H:%M"),
        }
    )
    gaps = X.mask((X.index == 7)[:, None] & (X.columns != "whole") & (X.columns != "n"))
    imputer = SOMImputer(make_pipeline(TableEncoder(), ReSTMap((2, 2)))).fit(gaps)
    pd.testing.assert_frame_equal(imputer.transform(X), X)
    filled = imputer.transform(gaps)
    pd.testing.assert_frame_equal(filled.drop(index=7), X.drop(index=7))
    assert filled["fee"].str.fullmatch(r"[\d.]+,\d\d €").all()
    assert filled["at"].str.fullmatch(r"202\d-..-..T..:..:..\+09:00").all()
    assert filled["clock"].str.fullmatch(r"\d\d:\d\d").all()
    same = imputer.fit(gaps.assign(at=gaps["at"].where(gaps["at"].isna(), X["at"][0])))
    assert same.transform(gaps)["at"][7] == X["at"][0]


def test_a_single_row_is_filled_in_the_form_of_fit():
    X = pd.DataFrame(
        {
            "n": AMOUNTS,
            "zip": [f"{v:05.0f}" for v in AMOUNTS],
            "load": [f"{v:.0f} t-km" for v in AMOUNTS],
            "at": MOMENTS.dt.strftime("%Y-%m-%dT%H:%M:%S+09:00"),
        }
    ).astype(dict.fromkeys(["zip", "load", "at"], "string"))
    imputer = SOMImputer(make_pipeline(TableEncoder(), ReSTMap((2, 2)))).fit(X)
    row = X[:1].mask((X.columns != "n")[None])
    for name, form in {"zip": r"\d{5}", "load": r"\d+ t-km", "at": r".*\+09:00"}.items():
        assert imputer.transform(row)[name].str.fullmatch(form).all()
    plain = X[:2].assign(zip=pd.array(["12345", None], "string"))
    assert imputer.transform(plain)["zip"][0] == "12345"


@pytest.mark.parametrize(
    ("given", "later"),
    [
        (["1.250", "2.047", "2.602", "1.875", "2"], None),
        (["482", *(f"{v:.1f}K €" for v in AMOUNTS)], None),
        ([f"{v} {'MW' if v > 400 else 'mW'}" for v in AMOUNTS], None),
        (MOMENTS.dt.strftime("%Y-%m-%d %H.%M"), None),
        (MOMENTS.dt.strftime("%d/%m/%y"), ["19/07/65"]),
        (MOMENTS.dt.strftime("%Y-%m-%dT%H:%M:%S+09:00"), ["2021-03-05T10:00:00"]),
        (MOMENTS.dt.tz_localize("Asia/Tokyo"), MOMENTS),
    ],
)
def test_a_doubtful_reading_is_refused(given, later):
    with pytest.raises(ValueError, match="Column 'x'"):
        read(given, None if later is None else frame(later))


def test_later_cells_that_fit_the_column_are_read():
    assert_allclose(read(["123,456", "345,5", "812,25"], frame([123.456])), [123.456])
    june = read(["03 May 2021", "20 May 2021"], frame(["03 June 2021"]))
    assert june[0] == pd.Timestamp("2021-06-03")


@pytest.mark.parametrize("form", ["E{0}.{1}", "Rs {0}"])
def test_what_may_be_a_code_or_an_amount_is_named(form):
    cells = [form.format(at, at % 7) for at in range(10, 40)] * 9
    with pytest.warns(UserWarning, match="'x' is taken for categories"):
        assert read(cells).tolist() == cells


def test_the_error_shows_the_cell_at_fault():
    with pytest.raises(ValueError, match="'free'"):
        read([*map(str, AMOUNTS), *["free"] * 20])
