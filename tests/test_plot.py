"""What is drawn where."""

import sys

import matplotlib.pyplot as plt
import naive
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sksom import ReSTMap, SOMClassifier, SOMClusterer, metrics, plot

NAMES = ["$ cost $ {", "_size"]


@pytest.fixture(autouse=True)
def figures_render():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture
def X(rng):
    return pd.DataFrame(rng.normal(size=(200, 2)), rng.permutation(200), NAMES)


@pytest.fixture(params=["rectangular", "hexagonal"])
def som(request, X):
    return ReSTMap((4, 7), topology=request.param).fit(X)


def polygons(cells):
    return np.array([path.vertices[:-1] for path in cells.get_paths()])


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_cells_sit_on_their_units_and_touch(som):
    display = plot.UMatrixDisplay.from_estimator(som)
    corners = polygons(display.cells_)
    assert corners.shape[1] == (6 if som.topology == "hexagonal" else 4)
    assert_allclose(corners.mean(axis=1), som.unit_coordinates_, atol=1e-9)
    on_grid = naive.grid_distances(4, 7, som.topology)
    for a, b in np.argwhere(np.isclose(on_grid, 1)):
        assert np.sum(naive.distances(corners[a], corners[b]) < 1e-9) == 2
    assert_array_equal(display.cells_.get_array(), metrics.u_matrix(som).ravel())
    assert display.colorbar_.mappable is display.cells_
    assert display.ax_.yaxis_inverted()


def test_hits(som, X):
    for rows, labels in [(None, som.labels_), (X[:9], som.labels_[:9])]:
        ax = plt.subplots()[1]
        display = plot.HitsDisplay.from_estimator(som, rows, ax=ax)
        assert display.ax_ is ax
        assert_array_equal(display.cells_.get_array(), np.bincount(labels, minlength=28))


def test_planes_carry_column_names_through_a_pipeline(X):
    pipeline = make_pipeline(StandardScaler(), SOMClusterer()).fit(X)
    display = plot.ComponentPlanesDisplay.from_estimator(pipeline, features=["_size", 0])
    assert [ax.get_title() for ax in display.ax_] == NAMES[::-1]
    prototypes = pipeline[0].inverse_transform(pipeline[-1].estimator_.prototypes_)
    assert_allclose(display.ax_[0].collections[0].get_array(), prototypes[:, 1])
    reduced = make_pipeline(PCA(1), ReSTMap()).fit(X)
    display = plot.ComponentPlanesDisplay.from_estimator(reduced, features=["pca0", 0])
    assert [ax.get_title() for ax in display.ax_] == ["pca0", NAMES[0]]


def test_selectivities_and_offsets_share_the_place_of_one_axes(som):
    figure, (other, ax) = plt.subplots(2)
    left, right = plot.AdaptationDisplay.from_estimator(som, ax=ax).ax_
    assert_array_equal(left.collections[0].get_array(), som.selectivities_)
    assert_array_equal(right.collections[0].get_array(), som.activity_offsets_)
    assert left.figure is figure
    assert left.get_position().y1 < other.get_position().y0


def test_pies_have_their_classes_colours_and_shares(som, X):
    rows = X.iloc[[0, 0, 0, 0]]
    y = pd.Series([NAMES[1], NAMES[0], NAMES[1], NAMES[1]], index=[3, 1, 0, 2])
    display = plot.ClassDisplay.from_estimator(som, rows, y)
    assert legend_texts(display.ax_) == NAMES
    handles = display.ax_.get_legend().legend_handles
    assert_allclose(display.wedges_.get_facecolor(), [h.get_facecolor() for h in handles])
    angles = np.radians([45, 135, 225, 315])
    probes = (
        som.unit_coordinates_[som.labels_[0]] + 0.2 * np.c_[np.cos(angles), np.sin(angles)]
    )
    quarter, rest = (path.contains_points(probes) for path in display.wedges_.get_paths())
    assert quarter.tolist() == (~rest).tolist() == [True, False, False, False]


def test_borders_outline_a_group(som):
    display = plot.ClusterDisplay.from_estimator(som, unit_labels=np.arange(28) == 10)
    outline, segments = polygons(display.cells_)[10], display.borders_.get_segments()
    assert len(segments) == len(outline)
    assert naive.distances(np.vstack(segments), outline).min(axis=1).max() < 1e-9


def test_clusters_of_a_torus_get_no_border_across_the_picture(X):
    clusterer = SOMClusterer(ReSTMap((4, 6), boundary="periodic"), 3).fit(X)
    display = plot.ClusterDisplay.from_estimator(clusterer)
    labels = clusterer.unit_labels_.reshape(4, 6)
    changes = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in [0, 1])
    assert len(display.borders_.get_segments()) == changes
    assert legend_texts(display.ax_) == ["0", "1", "2"]


def test_rows_are_placed_inside_their_cells(som, X):
    display = plot.PlacementDisplay.from_estimator(som, X, X["_size"] > 0)
    corners, dots = polygons(display.ax_.collections[0]), display.scatter_.get_offsets()
    for unit, dot in zip(som.labels_, dots, strict=True):
        assert Path(corners[unit]).contains_point(dot)
    assert len(np.unique(dots, axis=0)) == len(X)
    named = plot.PlacementDisplay.from_estimator(som, X[:2], names=NAMES)
    assert [text.get_text() for text in named.ax_.texts] == NAMES


@pytest.mark.parametrize(("topology", "left"), [("rectangular", 8), ("hexagonal", 10)])
def test_the_mosaic_shows_prototypes_in_the_input_scale(rng, topology, left):
    pipeline = make_pipeline(StandardScaler(), ReSTMap((2, 3), topology=topology))
    pipeline.fit(rng.uniform(0, 255, (50, 12)))
    display = plot.MosaicDisplay.from_estimator(pipeline, image_shape=(3, 4))
    last = pipeline[0].inverse_transform(pipeline[1].prototypes_)[5].reshape(3, 4)
    assert_allclose(display.image_.get_array()[3:, left : left + 4], last)
    colored = plot.MosaicDisplay.from_estimator(pipeline, image_shape=(2, 2, 3))
    assert colored.image_.get_array().shape[::2] == (4, 4)


def test_the_mesh_joins_grid_neighbours(som, X):
    display = plot.MeshDisplay.from_estimator(som, X)
    pairs = np.argwhere(np.triu(np.isclose(naive.grid_distances(4, 7, som.topology), 1)))
    assert_array_equal(display.lines_.get_segments(), som.prototypes_[pairs])
    assert_array_equal(display.ax_.collections[0].get_offsets(), X)
    assert [display.ax_.get_xlabel(), display.ax_.get_ylabel()] == NAMES


def test_the_activity_histogram_and_its_target(som, X):
    display = plot.ActivityDisplay.from_estimator(som, X, unit=3)
    density, edges, _ = display.histogram_.get_data()
    activities = som.set_params(output="activities").transform(X)[:, 3]
    assert_allclose(
        density, np.histogram(np.log(activities), np.log(edges), density=True)[0]
    )
    x, y = display.line_.get_data()
    assert x[y.argmax()] == pytest.approx(0.1, rel=0.05)
    assert np.trapezoid(y, np.log(x)) == pytest.approx(1, abs=1e-3)


def test_history(som):
    display = plot.HistoryDisplay.from_estimator(som)
    assert_array_equal(display.ax_.lines[0].get_ydata(), som.history_["energy"])
    assert_array_equal(display.radius_ax_.lines[0].get_ydata(), som.history_["radius"])


def test_the_overview(X):
    display = plot.OverviewDisplay.from_estimator(SOMClusterer().fit(X), X, X["_size"] > 0)
    titles = [ax.get_title() for ax in display.ax_]
    assert titles[:4] == ["U-matrix", "Hits", "Groups of units", "Classes"]
    assert titles[4] in NAMES
    assert titles[5] == "Training"


def test_the_overview_takes_no_mean_of_classes(som, X):
    kinds = np.array([7, 1, 4])[np.digitize(X["_size"], [-0.5, 0.5])]
    display = plot.OverviewDisplay.from_estimator(som, X.assign(kind=kinds), "kind")
    (ax,) = [ax for ax in display.ax_ if ax.get_title() == "kind"]
    assert legend_texts(ax) == ["1", "4", "7"]


@pytest.mark.parametrize(("classes", "marker"), [([1, 4, 7], 0), (["a", "b", "c"], "todo")])
def test_unlabeled_rows_are_no_class(X, classes, marker):
    y = np.array(classes, object)[np.digitize(X["_size"], [-0.5, 0.5])].tolist()
    y[50:] = [marker] * 150
    model = SOMClassifier(ReSTMap((3, 3)), unlabeled=marker).fit(X, y)
    assert plot.ClassDisplay.from_estimator(model, X, y).counts.sum() == 50
    display = plot.OverviewDisplay.from_estimator(model, X.assign(kind=y), "kind")
    (ax,) = [ax for ax in display.ax_ if ax.get_title() == "kind"]
    assert legend_texts(ax) == list(map(str, classes))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1)])
def test_thin_maps(X, shape):
    som = ReSTMap(shape, topology="hexagonal").fit(X)
    assert len(plot.OverviewDisplay.from_estimator(som).ax_) == 5
    borders = plot.ClusterDisplay.from_estimator(
        som, unit_labels=range(max(shape))
    ).borders_
    assert len(borders.get_segments()) == max(shape) - 1


@pytest.mark.parametrize(
    ("display", "options", "advice"),
    [
        (plot.MosaicDisplay, {}, "Pass image_shape"),
        (plot.MosaicDisplay, {"image_shape": (8, 8)}, "70 values"),
        (plot.CodesDisplay, {"kind": "stars"}, "features="),
        (plot.ProfileDisplay, {"X": np.eye(70)}, "no clusters"),
        (plot.PropertyDisplay, {"X": np.eye(70), "values": [1]}, "70 rows"),
        (plot.UMatrixDisplay, {"clusters": [1]}, "4 units"),
        (plot.ClusterDisplay, {}, "SOMClusterer"),
        (plot.ComponentPlanesDisplay, {}, "features="),
        (plot.ComponentPlanesDisplay, {"features": ["age"]}, "no feature 'age'"),
        (plot.ClassDisplay, {"X": np.eye(70), "y": [1]}, "70 rows"),
        (plot.ActivityDisplay, {"X": np.eye(70), "unit": 4}, "unit"),
    ],
)
def test_a_wrong_request_says_what_to_do(display, options, advice):
    with pytest.raises(ValueError, match=advice):
        display.from_estimator(ReSTMap((2, 2)).fit(np.eye(70)), **options)
    assert not plt.get_fignums()


def test_displays_draw_plain_arrays(rng):
    values = rng.random((3, 4))
    for display in [plot.UMatrixDisplay, plot.HitsDisplay]:
        cells = display(values, topology="hexagonal").plot().cells_
        assert_array_equal(cells.get_array(), values.ravel())
        assert polygons(cells).shape == (12, 6, 2)
    planes = plot.ComponentPlanesDisplay(np.dstack([values, -values]), NAMES).plot()
    assert_array_equal(planes.ax_[1].collections[0].get_array(), -values.ravel())
    assert len(plot.ClusterDisplay([[0, 0], [0, 1]]).plot().borders_.get_segments()) == 2
    mosaic = plot.MosaicDisplay(values.reshape(1, 1, 3, 4)).plot()
    assert_array_equal(mosaic.image_.get_array(), values)
    with pytest.raises(ValueError, match="from_estimator"):
        plot.UMatrixDisplay(ReSTMap().fit(values))


def test_an_unfitted_map():
    with pytest.raises(NotFittedError, match="Call 'fit'"):
        plot.OverviewDisplay.from_estimator(ReSTMap())


def test_matplotlib_missing(som, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        plot.UMatrixDisplay.from_estimator(som)
