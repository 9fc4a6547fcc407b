"""From a raw table to its descriptions and pictures, in its own units."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sksom import (
    ReSTMap,
    SOMClusterer,
    SOMOutlierDetector,
    TableEncoder,
    inspection,
    metrics,
    plot,
)

pytestmark = pytest.mark.filterwarnings("ignore:Left out")
PLANS = ["$basic$ {", "plus", "pro"]


@pytest.fixture(autouse=True)
def figures_render():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    plan = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(
        {
            "id": [f"c{at}" for at in range(600)],
            "year": 1950 + 30 * plan + rng.integers(5, size=600),
            "plan": np.array(PLANS)[plan],
            "size": (rng.normal(1000 * plan, 50)).round(1).astype(str),
            "since": pd.Timestamp("2020") + pd.to_timedelta(plan * 365, "D"),
            "churn": (rng.random(600) < 0.1 + 0.4 * plan).astype(int),
            "pet": np.where(plan == 1, "cat", "dog"),
        },
        index=rng.permutation(600),
    )


@pytest.fixture(scope="module")
def model(table):
    som = SOMClusterer(ReSTMap((5, 6)), 3, random_state=0)
    return make_pipeline(TableEncoder(), som).fit(table.iloc[:, :5])


@pytest.fixture(scope="module")
def units(model):
    return model[-1].estimator_.labels_


def test_units_have_their_rows_medians_and_shares(model, table, units):
    described, groups = inspection.describe_units(model, table), table.groupby(units)
    assert described.index.tolist() == list(range(30))
    assert_array_equal(described["size"], np.bincount(units, minlength=30))
    assert_array_equal(described["cluster"], model[-1].unit_labels_)
    used = described[described["size"] > 0]
    assert_allclose(used["year"], groups["year"].median())
    assert_allclose(
        used["size (median)"], table["size"].astype(float).groupby(units).median()
    )
    assert_allclose(used["churn"], groups["churn"].mean())
    assert_allclose(used["pet=cat"], (table["pet"] == "cat").groupby(units).mean())
    assert used["since"].tolist() == groups["since"].median().tolist()
    assert not any(name.startswith("id") for name in described)


def test_clusters_are_told_apart_in_pandas_and_polars(model, table):
    described = inspection.describe_clusters(model, table)
    assert described["size"].tolist() == table["plan"].value_counts().tolist()
    assert (
        f"plan=pro: 100% (all: {np.mean(table['plan'] == 'pro'):.0%})"
        in described["distinctive"][2]
    )
    other = inspection.describe_clusters(model, pl.from_pandas(table))
    assert other["distinctive"].to_list() == described["distinctive"].tolist()
    assert other["cluster"].to_list() == [0, 1, 2]


def test_a_column_that_few_rows_have_sets_no_cluster_apart(model, table):
    pool = np.where(np.arange(600) < 12, table["plan"], None)
    assert "pool" not in "".join(
        inspection.describe_clusters(model, table.assign(pool=pool))["distinctive"]
    )


def test_a_property_shows_means_and_a_lone_row_does_not_shout(model, table, units):
    lone = units == units[0]
    rows = table[~lone | (np.arange(600) == 0)].assign(price=lambda X: X["year"] * 1.0)
    rows.iloc[0, -1] = 1e9
    display = plot.PropertyDisplay.from_estimator(model, rows, "price")
    means = rows["price"].groupby(units[~lone | (np.arange(600) == 0)]).mean()
    assert_allclose(display.cells_.get_array().compressed(), means)
    assert display.cells_.get_clim()[1] < 2020
    widths = [np.ptp(path.vertices[:, 0]) for path in display.cells_.get_paths()]
    assert widths[units[0]] < 0.6 < max(widths) == pytest.approx(1)
    assert [text.get_text() for text in display.numbers_] == ["0", "1", "2"]


def test_a_property_may_be_a_series_or_a_category(model, table):
    shares = plot.PropertyDisplay.from_estimator(model, table, table["pet"], clusters=None)
    assert (shares.ax_.get_title(), shares.colorbar_.ax.get_ylabel()) == (
        "pet",
        "share of dog",
    )
    assert not shares.ax_.texts
    levels = plot.PropertyDisplay.from_estimator(model, table, table["plan"].tolist())
    assert [text.get_text() for text in levels.ax_.get_legend().get_texts()] == PLANS
    with pytest.raises(ValueError, match="id or free text"):
        plot.PropertyDisplay.from_estimator(model, table, "id")


def test_planes_are_in_the_tables_units_with_one_for_a_category(model, table):
    display = plot.ComponentPlanesDisplay.from_estimator(model)
    assert [ax.get_title() for ax in display.ax_] == ["year", "plan", "size", "since"]
    assert display.panels[0].cells_.get_clim() == pytest.approx((1952, 2012), abs=3)
    assert display.panels[3].colorbar_.formatter(1.6e9) == "2020-09-13"
    other = plot.ComponentPlanesDisplay.from_estimator(model, table, features=["churn"])
    assert other.panels[0].cells_.get_array().max() > 0.7


def test_without_a_way_back_the_planes_come_from_the_rows(table):
    columns = make_column_transformer(
        (StandardScaler(), ["year"]), (OneHotEncoder(), ["plan"])
    )
    model = make_pipeline(columns, ReSTMap((3, 3))).fit(table)
    display = plot.ComponentPlanesDisplay.from_estimator(model, table, features=["year"])
    assert display.panels[0].cells_.get_array().min() >= 1950


def test_one_extreme_unit_does_not_flatten_a_scale(rng):
    values = rng.random((6, 6))
    values[2, 2] = 1000
    display = plot.PropertyDisplay(values).plot()
    assert display.cells_.get_clim() == (values.min(), np.sort(values, None)[-2])
    assert display.colorbar_.extend == "max"


def test_hits_against_a_reference(model, table, units):
    cats, dogs = (table[table["pet"] == pet] for pet in ("cat", "dog"))
    cells = plot.HitsDisplay.from_estimator(model, cats, reference=dogs).cells_
    assert_array_equal(cells.get_array()[units] > 0, table["pet"] == "cat")
    assert sum(cells.get_clim()) == 0
    same = plot.HitsDisplay.from_estimator(model, table, reference=pd.concat([table] * 3))
    assert_allclose(same.cells_.get_array()[units], 0, atol=1e-12)


def test_the_profile_has_medians_and_the_outcome(model, table):
    display = plot.ProfileDisplay.from_estimator(model, table, features=["year", "churn"])
    assert display.texts[:, 0].tolist()[:3] == ["1952", "1982", "2012"]
    assert display.effects[0, 1] < 0 < display.effects[2, 1]


def test_the_dendrogram_has_every_row_in_its_clusters_colour(model, table):
    display = plot.DendrogramDisplay.from_estimator(model, n_leaves=8)
    sizes = [int(label.get_text()) for label in display.ax_.get_xticklabels()]
    by_color = (
        pd.Series(sizes)
        .groupby([str(bar.get_facecolor()) for bar in display.leaves_])
        .sum()
    )
    colors = [str(h.get_facecolor()) for h in display.ax_.get_legend().legend_handles]
    assert by_color[colors].tolist() == table["plan"].value_counts().tolist()
    assert len(display.lines_.get_segments()) == 7


def test_classes_are_read_as_the_encoder_would(model, table):
    pets = np.r_[["Dog ", "?"], table["pet"][2:]]
    assert list(plot.ClassDisplay.from_estimator(model, table, pets).classes) == [
        "cat",
        "dog",
    ]
    assert plot.ClassDisplay.from_estimator(model, table, "churn").name == "churn"


def test_stars_and_lines(model, rng):
    stars = plot.CodesDisplay.from_estimator(model, features=["year", "plan"])
    assert stars.names == ["year", *(f"plan={plan}" for plan in PLANS)]
    reach = [
        np.linalg.norm(p.vertices[1] - p.vertices[0]) for p in stars.glyphs_.get_paths()
    ]
    assert np.corrcoef(reach[::4], stars.codes[:, 0])[0, 1] == pytest.approx(1)
    som = ReSTMap((2, 3)).fit(rng.normal(size=(40, 50)).cumsum(axis=1))
    line = plot.CodesDisplay.from_estimator(som).glyphs_.get_segments()[4]
    assert np.corrcoef(line[:, 1], som.prototypes_[4])[0, 1] == pytest.approx(-1)


def test_a_mesh_of_many_features_keeps_a_planes_distances(rng):
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 5))
    rows = plot.MeshDisplay.from_estimator(ReSTMap((4, 4)).fit(X), X).rows
    assert_allclose(*(np.linalg.norm(M - M[0], axis=1) for M in (rows, X)), atol=0.02)


def test_the_overview_skips_noise_and_repeats(rng):
    a, b, *noise = rng.normal(size=(5, 800))
    X = pd.DataFrame(
        np.c_[*noise, a, a, a, b, b], columns=[*"xyz", "a1", "a2", "a3", "b1", "b2"]
    )
    clusterer = SOMClusterer(n_clusters=2, random_state=0).fit(X)
    display = plot.OverviewDisplay.from_estimator(clusterer, X, pd.Series(a > 0, name="up"))
    assert [ax.get_title()[0] for ax in display.ax_[4:]] == ["a", "b"]
    groups, classes = (ax.get_legend() for ax in display.ax_[2:4])
    assert [legend.get_title().get_text() for legend in (groups, classes)] == [
        "cluster",
        "up",
    ]
    assert (
        len({h.get_facecolor() for own in (groups, classes) for h in own.legend_handles})
        == 4
    )


def test_long_names_do_not_collide(rng):
    X = pd.DataFrame(
        rng.normal(size=(50, 3)), columns=[f"{'a long question ' * 9}{n}" for n in "123"]
    )
    display = plot.ComponentPlanesDisplay.from_estimator(ReSTMap((3, 3)).fit(X))
    display.figure_.canvas.draw()
    first, second, _ = (ax.title.get_window_extent() for ax in display.ax_)
    assert first.x1 < second.x0
    assert [ax.get_title()[-1] for ax in display.ax_] == [*"123"]


def test_a_detector_expects_values_in_the_tables_units(table):
    X = table[["year", "plan"]]
    detector = SOMOutlierDetector(
        make_pipeline(TableEncoder(), ReSTMap((3, 3))), random_state=0
    )
    expected = detector.fit(X).expected_values(X[:20])
    assert expected["plan"].tolist() == X["plan"][:20].tolist()
    assert_allclose(expected["year"], X["year"][:20], atol=5)


def test_stability_keeps_the_columns_that_the_encoder_chose(rng):
    X = pd.DataFrame({"order": np.arange(200), "size": rng.normal(rng.choice([0, 9], 200))})
    with pytest.warns(UserWarning, match="'order'"):
        model = make_pipeline(
            TableEncoder(), SOMClusterer(n_clusters=4, random_state=0)
        ).fit(X)
    alone = clone(model).fit(X[["size"]])
    stability = partial(metrics.cluster_stability, n_resamples=2)
    assert np.array_equal(stability(model, X), stability(alone, X[["size"]]))
