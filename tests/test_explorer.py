"""The interactive map, in a real browser."""

import os
import re
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from browser import launched
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sksom import (
    ReSTMap,
    SOCOMClusterer,
    SOMClassifier,
    SOMClusterer,
    SOMOutlierDetector,
    SOMRegressor,
    TableEncoder,
    explore,
)

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the map")
MARKUP = "<img src=x onerror=alert(1)></script>$$a$$ & @{x}"
NAMED = "const named = (name) => Bokeh.documents[0].get_model_by_name(name);"
# What the script has left in one of the page's models.
READ = """
    const found = path.split(".").reduce((part, key) => part[key], named(name));
    const plain = (value) => (value instanceof Number ? String(value) : value);
    return typeof found === "object" ? [...found].map(plain) : found;
"""
PLACE = """
    const view = Bokeh.index.get_one(named("map")), {x, y} = named("cells").data;
    const box = view.canvas_view.el.getBoundingClientRect();
    const {x_scale, y_scale} = view.frame;
    return [box.x + x_scale.compute(x[unit]), box.y + y_scale.compute(y[unit])];
"""


class Page:
    def __init__(self, page):
        self.page = page

    def read(self, name, path):
        return self.page.evaluate(f"([name, path]) => {{{NAMED}{READ}}}", [name, path])

    def choose(self, title, label):
        self.page.get_by_label(title, exact=True).select_option(label=label)

    def place(self, unit):
        return self.page.evaluate(f"(unit) => {{{NAMED}{PLACE}}}", int(unit))

    def toggle(self, label):
        self.page.locator(".bk-Checkbox", has_text=label).locator("input").click()

    def hover(self, unit):
        self.page.mouse.move(*self.place(unit), steps=2)

    def click(self, unit, text):
        """Click, and wait for the heading of the selection."""
        self.page.wait_for_timeout(350)  # or it would be a double click
        self.page.mouse.click(*self.place(unit))
        self.shows(re.compile(f"^{text}: .* of all$"))

    def find(self, label):
        self.page.get_by_label("Find").fill(label)
        self.page.keyboard.press("Enter")

    def shows(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def picture(self):
        return self.page.locator(".bk-Figure").first.screenshot()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if (found := launched(playwright)) is None:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up("No Chromium, Chrome or Edge starts. tests/browser.py installs one.")
        yield found


@pytest.fixture
def opened(browser, tmp_path):
    """Open an explorer. No page may make a request, log an error or run a user's text."""
    page, trouble = browser.new_page(viewport={"width": 1366, "height": 900}), []
    path = tmp_path / "map.html"
    page.on("request", lambda r: r.url == path.as_uri() or trouble.append(r.url))
    page.on("console", lambda m: m.type in ("error", "warning") and trouble.append(m.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)

    def open_(explorer):
        explorer.save(path)
        page.goto(path.as_uri())
        Page(page).shows("Click a unit")
        return Page(page)

    yield open_
    page.close()
    assert not trouble


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=300)
    return pd.DataFrame(
        {
            "price": np.where(
                rng.random(300) < 0.05, np.nan, rng.normal(1000 * kinds, 200)
            ),
            "area": rng.normal(50, 10, 300),
            "town": np.array(["north", "south", "west"])[kinds],
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(999, size=300), "D"),
            "note": [f"secret {at}" for at in range(300)],
        },
        index=[f"house {at}" for at in range(300)],
    )


def clustered(table, topology="rectangular"):
    som = ReSTMap((5, 6), topology=topology, random_state=0)
    model = make_pipeline(TableEncoder(), SOMClusterer(som, 3)).fit(table)
    return model, model[-1].estimator_.predict(model[0].transform(table))


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_a_click_lists_the_rows_that_predict_puts_there(opened, table, topology):
    model, units = clustered(table, topology)
    page, (first, second) = opened(explore(model, table)), np.unique(units)[[1, -4]]
    page.shows("This file holds all of them")
    for unit in (first, second):
        page.click(unit, f"Unit {unit}")
        assert page.read("listed", "data.index") == table.index[units == unit].tolist()
        page.shows(table.index[units == unit][0])
    page.page.keyboard.down("Shift")
    page.click(first, "2 units")
    page.page.keyboard.up("Shift")
    chosen = np.isin(units, [first, second])
    assert page.read("listed", "data.index") == table.index[chosen].tolist()
    traits = zip(
        *(page.read("traits", f"data.{k}") for k in ("name", "inside", "outside")),
        strict=True,
    )
    (shown,) = [list(map(float, values)) for name, *values in traits if name == "area"]
    assert shown == pytest.approx(
        [table.area[chosen].mean(), table.area[~chosen].mean()], abs=0.01
    )
    page.hover(second)
    page.shows(re.compile(f"Unit {second} in cluster .: {np.sum(units == second)} row"))


def test_choosing_a_column_recolours_the_map(opened, table):
    model, units = clustered(table)
    page = opened(explore(model, table, "area"))
    pictures = {page.picture()}
    for label in ["Hits", "U-matrix", "Novelty", "Clusters", "town", "sold", "price"]:
        page.choose("Colour by", label)
        pictures.add(page.picture())
    assert len(pictures) == 8
    expected = table.price.groupby(units).mean().reindex(range(30))
    assert page.read("cells", "data.value") == pytest.approx(expected.tolist(), nan_ok=True)
    assert page.read("colors", "high") == pytest.approx(expected.max())
    assert page.read("legend", "ticker.ticks") == [0, 500, 1000, 1500, 2000]
    page.choose("Colour by", "sold")
    page.hover(units[0])
    page.shows(f"sold: {table.sold[units == units[0]].mean():%Y-%m-%d}")


@pytest.mark.parametrize("by_label", [True, False])
def test_whole_numbers_as_the_outcome_are_classes(opened, table, by_label):
    model, units = clustered(table)
    kinds = table.town.map({"north": 7, "south": 1, "west": 4}).rename("kind")
    X, y = (table.assign(kind=kinds), "kind") if by_label else (table, kinds)
    page = opened(explore(model, X, y))
    page.shows("Commonest kind")
    levels, codes = page.read("colors", "tags")[3:], page.read("cells", "data.value")
    assert [int(levels[int(codes[unit])]) for unit in units] == kinds.tolist()
    assert page.page.locator(".slick-column-name", has_text="kind").count() == 1
    page.choose("Colour by", "kind, mean")
    means = kinds.groupby(units).mean().reindex(range(30)).tolist()
    assert page.read("cells", "data.value") == pytest.approx(means, nan_ok=True)


def test_an_outcome_is_listed_with_its_rare_levels(opened, table):
    streets = ["Elm", "Oak", *table.town[2:]]
    model = clustered(table)[0]
    assert opened(explore(model, table, streets)).read("listed", "data.c1") == streets
    page = opened(explore(model, table.assign(street=streets), "street", columns=[]))
    assert page.read("listed", "data.c1") == streets


def test_the_legend_has_only_the_levels_on_the_map(opened, table):
    model, units = clustered(table)
    fullest = np.bincount(units).argmax()
    agents = np.where(units == fullest, "Cy", "Bo").astype(object)
    agents[units == units[units != fullest][0]] = None
    agents[np.argmax(units == fullest)] = "Al"
    assert opened(explore(model, table, agents)).read("colors", "tags")[3:] == ["Bo", "Cy"]


def test_a_regressors_outcome_is_a_number(opened, table):
    rooms = (table.area // 15).astype(int).rename("rooms")
    model = SOMRegressor(ReSTMap((2, 3))).fit(table[["area"]], rooms)
    opened(explore(model, table, rooms)).shows("Mean of rooms")


def test_the_list_sorts_by_value_with_blanks_lowest(opened, table):
    model, units = clustered(table)
    days = table.price.rank()
    forms = {
        "money": table.price.map("${:,.2f}".format, na_action="ignore"),
        "wait": pd.to_timedelta(days, "D"),
        "due": (pd.Timestamp("2021-09") + pd.to_timedelta(days, "D")).dt.strftime(
            "%d/%m/%Y"
        ),
        "serial": 2**60 + days.astype("Int64"),
    }
    X = table.assign(**forms).set_axis(days.fillna(0).to_numpy() / 2)
    page = opened(explore(model, X, columns=["note", "price", *forms]))
    top = page.page.locator(".slick-row").first.locator(".slick-cell").nth(4)
    for name in ["index", *forms, "price"]:
        heading = page.page.locator(".slick-column-name", has_text=name)
        heading.click()
        expect(top).to_have_text(re.compile(f"^({'|'.join(table.note[days.isna()])})$"))
        heading.click()
        expect(top).to_have_text(table.note[days.idxmax()])
    # The order lasts through a new selection.
    unit = units[days.isna()][0]
    page.click(unit, f"Unit {unit}")
    expect(top).to_have_text(table.note[days[units == unit].idxmax()])


def test_clusters_can_be_changed_and_selected_whole(opened, table):
    model, units = clustered(table)
    page = opened(explore(model, table))
    page.toggle("Select whole clusters")
    page.click(units[0], f"Cluster {model.predict(table)[0]}")
    assert page.read("traits", "data.name")[0] == f"town = {table.town.iloc[0]}"
    page.toggle("Select whole clusters")
    before = len(page.read("borders", "data.x0"))
    page.choose("Clusters", "7")
    assert len(page.read("borders", "data.x0")) > before > 0
    assert (
        np.take(page.read("cells", "data.value"), units).tolist()
        == model[-1].cut(7).tolist()
    )
    page.toggle("Borders")
    assert not page.read("borders", "data.x0")


@pytest.mark.parametrize("index", ["labels", "positions"])
def test_a_sample_is_stated_and_any_row_is_found(opened, table, index):
    model, units = clustered(table)
    table = table if index == "labels" else table.reset_index(drop=True)
    page = opened(explore(model, table, max_rows=40))
    page.shows("a sample of 40")
    listed = page.read("listed", "data.index")
    assert set(page.read("listed", "data.unit")) == set(units)
    at = next(at for at, label in enumerate(table.index) if str(label) not in listed)
    page.find(str(table.index[at]))
    page.shows(f"On unit {units[at]}, but not listed")
    assert page.read("marks", "data.x") == [units[at] % 6]
    page.shows(re.compile(rf"^\d of {np.sum(units == units[at])} rows$"))
    page.find("300")
    page.shows("No such row")


def test_rows_and_columns_can_be_left_out(opened, table):
    model, units = clustered(table)
    assert "secret" in explore(model, table).html
    some = explore(model, table, columns=["area"]).html
    assert not re.search("secret|south|price", some.split('type="application/json"')[-1])
    for columns in [table.columns[1:2], table.columns == "area"]:
        assert len(explore(model, table, columns=columns).html) == pytest.approx(
            len(some), abs=3000
        )
    owners = [f"secret {at % 100}" for at in range(300)]
    bare = explore(model, table.assign(owner=owners), max_rows=0)
    assert not re.search(r"secret|house \d", bare.html)
    page = opened(bare)
    page.shows("no rows")
    page.click(units[0], f"Unit {units[0]}")
    assert f"town = {table.town.iloc[0]}" in page.read("traits", "data.name")


def test_markup_is_shown_as_text(opened, table):
    table = table.replace({"north": MARKUP + "level"}).rename(columns={"town": MARKUP})
    table.index = MARKUP + table.index
    model, units = clustered(table)
    page = opened(explore(model, table, MARKUP, title=MARKUP + "title"))
    assert page.page.title() == MARKUP + "title"
    row = int(np.argmax(table[MARKUP] == MARKUP + "level"))
    page.find(table.index[row])
    for text in [
        MARKUP + "title",
        MARKUP + "level",
        table.index[row],
        f"Commonest {MARKUP}",
    ]:
        page.shows(text)
    expect(page.page.locator(".slick-column-name", has_text=MARKUP)).to_have_text(MARKUP)
    page.hover(units[row])
    expect(page.page.locator(".bk-tooltip-content").first).to_contain_text(MARKUP[:20])
    assert page.page.locator("img").count() == 0


def test_a_deep_map_shows_images_with_their_names(opened, tmp_path, digits):
    names = [f"{'ab'[at % 2]}/<b>{at:02}.png" for at in range(40)]
    for name, pixels in zip(names, digits, strict=False):
        (tmp_path / "private" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(15 * pixels.reshape(8, 8).astype(np.uint8)).save(
            tmp_path / "private" / name
        )
    som = SOCOMClusterer((2, 3), encoder="conv", max_iter=2, random_state=0).fit(
        tmp_path / "private"
    )
    explorer, units = explore(som, tmp_path / "private"), som.map_.labels_
    assert "private/" not in explorer.html
    page = opened(explorer)
    assert len(page.read("tiles", "data.url")) == len(set(units))
    page.click(units[0], f"Unit {units[0]}")
    expected = np.sort(names)[units == units[0]].tolist()
    expect(page.page.locator("figcaption")).to_have_text(expected)
    assert (
        page.page.locator("figure img").first.evaluate("image => image.naturalWidth") == 8
    )
    for typed in ("<b>00", "<B>00"):
        page.find("none")
        page.shows("No such image")
        page.find(typed)
        page.shows(f"On unit {units[0]}")
    frame = pd.DataFrame({"file": np.tile(som.paths_, 2)})
    model = make_pipeline(FunctionTransformer(lambda rows: rows["file"]), som)
    assert "private/" not in explore(model, frame).html


def test_a_detector_shows_its_alarms(opened, table):
    detector = make_pipeline(TableEncoder(), SOMOutlierDetector(random_state=0)).fit(table)
    table = table.assign(area=table.area + 100 * (np.arange(300) < 5))
    page = opened(explore(detector, pl.from_pandas(table)))
    page.shows("Share of flagged rows")
    assert [bool(a) for a in page.read("listed", "data.c1")] == list(
        detector.predict(table) < 0
    )
    assert min(page.read("listed", "data.c0")[:5]) > 98


@pytest.mark.parametrize("shape", [(1, 3), (4, 5), (14, 14)])
def test_odd_training_rows_are_the_most_novel(opened, rng, shape):
    X = rng.normal(size=(400, 80)) * np.repeat([1, 0.8], 200)[:, None]
    X[200:] += 4
    X[0, :6] += 9  # its unit widens towards it
    X[1, 6:] -= 3  # it gets a unit of its own
    X[2] += 2  # between the clusters
    X[3, ::2] = np.nan
    page = opened(explore(ReSTMap(shape, random_state=0).fit(X), X, columns=[]))
    assert set(np.argsort(page.read("listed", "data.c0"))[-3:]) == {0, 1, 2}


@pytest.mark.parametrize(
    "kind", ["classifier", "regressor", "search", "sparse", "texts", "one"]
)
def test_any_map_and_input(opened, rng, kind):
    X, y, som = (
        rng.normal(size=(60, 3)).astype("f"),
        np.array(["a", "b"] * 30),
        ReSTMap((2, 3)),
    )
    model, X, y = {
        "classifier": (SOMClassifier(som), X, y),
        "regressor": (SOMRegressor(som), X.tolist(), X[:, 0]),
        "search": (GridSearchCV(som, {"topology": ["hexagonal"]}, cv=2), X, None),
        "sparse": (som, sparse.csr_array(X), y),
        "texts": (
            make_pipeline(TfidfVectorizer(), som),
            [f"word{i % 9} {i}" for i in range(60)],
            None,
        ),
        "one": (ReSTMap((1, 1)), X[:1], None),
    }[kind]
    page = opened(explore(model.fit(X, y), X, y))
    page.find("0")
    page.shows(re.compile(r"^Unit \d: .* of all$"))
    assert "0" in page.read("listed", "data.index")


def test_the_comparison_stands_beside_the_map_on_a_small_laptop(opened, table):
    model = make_pipeline(TableEncoder(), ReSTMap((4, 9))).fit(table)
    page = opened(explore(model, table))
    page.page.set_viewport_size({"width": 1263, "height": 720})
    page.find("house 0")
    chart = page.page.locator(".bk-Figure").nth(1)
    expect(chart).to_be_visible()
    assert chart.bounding_box()["x"] > 600


def test_a_notebook_shows_it_in_a_frame(browser, table):
    page = browser.new_page(viewport={"width": 900, "height": 900})
    page.set_content(explore(clustered(table)[0], table)._repr_html_())
    expect(page.frame_locator("iframe").get_by_text("Click a unit")).to_be_in_viewport(
        ratio=0.99
    )
    page.close()


def test_new_levels_missing_values_and_extremes_are_shown(opened, table):
    model, units = clustered(table)
    later = table.replace({"north": "east"})
    units = model[-1].estimator_.predict(model[0].transform(later))
    first = units == units[0]
    later = later.assign(
        pool=np.where(first, np.nan, 1.0),
        debt=np.where(first, 1e6, table.area),
        rate=np.r_[np.inf, table.area[1:]],
        vector=[np.arange(3)] * 300,
    )
    page = opened(explore(model, later, "debt"))
    assert page.read("colors", "tags")[::2] == ["number", True]
    assert page.read("legend", "ticker.ticks")[-1] == page.read("colors", "high") < 100
    page.choose("Colour by", "rate")
    page.choose("Colour by", "town = east")
    shares = (later.town == "east").groupby(units).mean().reindex(range(30)).tolist()
    assert page.read("cells", "data.value") == pytest.approx(shares, nan_ok=True)
    page.click(units[0], f"Unit {units[0]}")
    assert "pool is missing" in page.read("traits", "data.name")


def test_times_are_found_as_typed_and_odd_rows_are_listed(opened, rng):
    X = pd.DataFrame(
        rng.normal(size=(2000, 2)), pd.date_range("2020", periods=2000, freq="h")
    )
    som = ReSTMap((2, 3)).fit(X)
    X.iloc[[24, 25]] = 9
    page = opened(explore(som, X, X[0], max_rows=50))
    assert page.page.get_by_label("Colour by").locator("option", has_text="0").count() == 1
    for typed, label in [
        ("2020-01-02 00:00:00",) * 2,
        ("2020-01-02 01:00", "2020-01-02 01:00:00"),
        ("2020-01-02T00:00", "2020-01-02 00:00:00"),
    ]:
        page.find(typed)
        assert page.read("listed", "data.index")[0] == label
        assert page.read("listed", "selected.indices") == [0]


def test_clear_refusals(table, monkeypatch):
    model = clustered(table)[0]
    for options, message in [
        ({"y": "rent"}, "no feature 'rent'"),
        ({"y": [1, 2]}, "300 rows, but there are 2"),
        ({"y": "note"}, "an id or free text"),
        ({"columns": "area"}, "must list columns"),
        ({"max_rows": -1}, "max_rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            explore(model, table, **options)
    monkeypatch.setattr("sksom._explorer.units._MOST_VALUES", 100)
    with pytest.raises(ValueError, match="Choose some"):
        explore(model, table)
    monkeypatch.setitem(sys.modules, "bokeh", None)
    monkeypatch.delitem(sys.modules, "sksom._explorer.page", raising=False)
    with pytest.raises(ImportError, match="needs Bokeh"):
        explore(model, table)


def test_a_million_rows_make_a_small_file(rng):
    X = rng.standard_normal((1_000_000, 30), np.float32)
    page = explore(ReSTMap((30, 30)).fit(X[:5000]), X).html
    assert "a sample of 10,000" in page
    assert len(page.encode()) < 10e6


def test_shares_and_comparisons_follow_the_weights(opened):
    X = pd.DataFrame({"x": [0.0] * 20 + [9.0] * 20, "age": [20, 40] * 10 + [70] * 20})
    X["people"] = [3, 1] * 10 + [6] * 20
    som = ReSTMap((1, 2)).fit(X[["x"]])
    page, unit = opened(explore(som, X, sample_weight="people")), som.labels_[0]
    page.page.mouse.click(*page.place(unit))
    page.shows(f"Unit {unit}: 20 rows, 25% of all by weight")
    at = page.read("traits", "data.name").index("age")
    assert page.read("traits", "data.inside")[at] == "25"
