"""The deep map as users meet it."""

import copy
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pytest
import skops.io
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pictures import photos
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from torch import nn
from torchvision.transforms import v2

from sksom import (
    SOCOMClusterer,
    SOMClassifier,
    SOMClusterer,
    SOMOutlierDetector,
    metrics,
    plot,
)

DIGITS = load_digits()
IMAGES = np.rint(DIGITS.images * 255 / 16).astype(np.uint8)
FEW = IMAGES[:60]
PAPER = {
    "agreement_weight": 0,
    "embedding_size": None,
    "solver": "sgd",
    "schedule": "linear",
    "radius_end": 1,
    "codebook": "joint",
    "assign": "energy",
}


def quick(**options):
    defaults = {"encoder": "conv", "max_iter": 12, "output": "embedding", "random_state": 0}
    defaults["device"] = "cpu"  # only there does a seed give equal bits
    return SOCOMClusterer((3, 4), **defaults | options)


@pytest.fixture(scope="module")
def fitted():
    return SOCOMClusterer(encoder="conv", max_iter=300, random_state=0).fit(IMAGES)


def test_the_guard_prevents_the_collapse_that_occurs_without_it(fitted):
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        alone = clone(fitted).set_params(agreement_weight=0).fit(IMAGES)
    assert alone.history_["feature_variance"][-1] < 0.01
    assert fitted.history_["feature_variance"][-1] > 0.9
    assert metrics.purity_score(DIGITS.target, fitted.labels_) > 0.93
    assert alone.score(IMAGES) < 1 < fitted.score(IMAGES)


def test_the_papers_settings_collapse_and_say_so():
    som = SOCOMClusterer(encoder="conv", max_iter=200, random_state=0, **PAPER)
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        som.fit(IMAGES)
    assert_allclose(som.history_["radius"], np.linspace(5, 1, 200))
    assert som.prototypes_.shape == (100, 512)


@pytest.mark.filterwarnings("ignore:The features have collapsed")
@pytest.mark.parametrize("options", [{}, {"encoder": "conv", "image_shape": (8, 8)}])
def test_a_search_without_a_scorer_prefers_the_guarded_fit(options):
    som = SOCOMClusterer((6, 6), max_iter=100, random_state=0, **options)
    split = ShuffleSplit(1, test_size=0.3, random_state=0)
    search = GridSearchCV(som, {"agreement_weight": [0, 1]}, cv=split, refit=False)
    collapsed, guarded = search.fit(DIGITS.data).cv_results_["mean_test_score"]
    assert guarded > collapsed + 0.5


def test_eq_2_reaches_the_encoder_under_the_defaults():
    # The contrastive weight is the same in both, and a step of SGD is its gradient.
    def first_layer(map_weight):
        weights = {"map_weight": map_weight, "agreement_weight": 1}
        rate = 0.1 * (1 + map_weight)
        som = quick(solver="sgd", max_iter=1, learning_rate=rate, encoder="auto", **weights)
        return som.fit(DIGITS.data)._weights["backbone.1.0.weight"]

    default = SOCOMClusterer().map_weight
    assert np.abs(first_layer(default) - first_layer(0)).max() > 1e-5


def test_the_real_pretrained_resnet_loads_and_is_stored_whole(monkeypatch):
    som = quick(encoder="auto", trainable=1, max_iter=3).fit(FEW)
    published = timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict()
    for name in ["layer3.1.conv2.weight", "layer1.0.bn1.running_mean"]:
        assert_array_equal(som._weights[f"backbone.model.{name}"], published[name])
    last = "layer4.1.conv2.weight"
    assert not np.array_equal(som._weights[f"backbone.model.{last}"], published[last])

    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    loaded = pickle.loads(pickle.dumps(som)).set_params(device="cuda")
    assert_allclose(loaded.transform(FEW), som.transform(FEW), atol=1e-2)


def test_the_resnet_is_one_parameter_away_for_photos():
    som = quick(encoder="resnet18.tv_in1k").fit(photos(30))
    published = timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict()
    last = "layer4.1.conv2.weight"
    assert_array_equal(som._weights[f"backbone.model.{last}"], published[last])
    assert (som.kind_, som._design.input_size) == ("photos", (128, 128))


@pytest.mark.filterwarnings("ignore:The features have collapsed")  # barely trained
@pytest.mark.parametrize("name", ["resnet10t", "test_vit"])
def test_other_timm_models(name):
    som = quick(encoder=name, pretrained=False, batch_size=8).fit(FEW[:20])
    assert_allclose(np.linalg.norm(som.transform(FEW[:3]), axis=1), 1, rtol=1e-5)


def test_a_failed_download_names_the_way_out(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("No route.")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    with pytest.raises(OSError, match=r"No route.*encoder='conv'"):
        SOCOMClusterer().fit(FEW)


@pytest.mark.parametrize("package", ["torch", "timm"])
def test_a_missing_package_names_the_way_out(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"needs {package}.*pip install"):
        SOCOMClusterer().fit(FEW)


def test_every_form_of_the_same_images_gives_the_same_map(tmp_path):
    np.save(tmp_path / "images.npy", FEW)
    expected = quick().fit_transform(FEW)
    forms = [
        FEW / 255,
        (FEW / 255).astype(np.float32),
        FEW.astype(np.float32),
        FEW / 127.5 - 1,
        FEW.astype(np.uint16) * 257,
        FEW[:, None],
        FEW[..., None],
        np.asfortranarray(FEW),
        list(FEW),
        torch.tensor(FEW / 255, requires_grad=True),
        np.load(tmp_path / "images.npy", mmap_mode="r"),
    ]
    for X in forms:
        assert_array_equal(quick().fit_transform(X), expected)
    assert_array_equal(
        quick(image_shape=(8, 8)).fit_transform(FEW.reshape(60, -1)), expected
    )


@pytest.mark.parametrize("count", [2, 3, 7])
def test_channels_first_or_last(count):
    last = np.tile(photos(20), 3)[..., :count]
    first = last.transpose(0, 3, 1, 2)
    som = quick().fit(last)
    assert_array_equal(quick().fit_transform(first), som.transform(last))
    assert_array_equal(som.transform(first), som.transform(last))
    flat = quick(image_shape=(24, 24, count)).fit_transform(last.reshape(20, -1))
    assert_array_equal(flat, som.transform(last))


def test_the_range_is_not_guessed_from_a_later_batch(fitted):
    dark = IMAGES[:5] // 200
    together = fitted.transform(np.concatenate([dark, IMAGES[:5]]))
    assert_allclose(fitted.transform(dark), together[:5], atol=1e-3)
    assert not np.allclose(fitted.transform(dark * 255), together[:5], atol=0.1)


def test_kinds_of_input(rng):
    noisy = IMAGES[:200] + rng.normal(0, 20, (200, 8, 8))
    for X in [FEW, 255 - FEW, noisy, np.stack([FEW] * 3, axis=-1)]:
        assert quick().fit(X).kind_ == "figures"
    framed = np.pad(photos(50).mean(axis=-1), [(0, 0), (4, 4), (1, 1)])
    for X in [photos(50), photos(50).mean(axis=-1), framed]:
        assert quick().fit(X).kind_ == "photos"


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, np.zeros((5, 3, 9, 3)), "ambiguous.*channels="),
        ({}, np.zeros((5, 8, 8, 8)), "ambiguous"),
        ({}, np.full((5, 8, 8), np.nan), "NaN"),
        ({}, np.zeros((5, 2, 3, 8, 8)), "height, width"),
        ({}, [np.zeros(8), np.zeros(9)], "differ in shape"),
        ({}, FEW[:1], "at least 2"),
        ({}, DIGITS.data, "Pass image_shape"),
        ({"image_shape": (7, 8)}, DIGITS.data, "64 values"),
        ({"image_shape": (4, 16)}, FEW, "does not resize"),
        ({"encoder": "resnet-18"}, FEW, "unknown"),
        ({"encoder": nn.Linear(5, 2)}, FEW, r"batch of shape \(2, 1, 8, 8\)"),
        ({"views": lambda batch: batch[0]}, FEW, "views must return"),
        ({"device": "cuda:99"}, FEW, "absent"),
        ({"device": "gpu"}, FEW, "device must be"),
        ({"n_clusters": 13}, FEW, "fewer clusters"),
        ({**PAPER, "learning_rate": 1e9}, FEW, "diverged"),
    ],
)
def test_errors_name_their_cause(options, X, message):
    som = quick(**options)
    with pytest.raises(ValueError, match=message):
        som.fit(X)
    assert not hasattr(som, "n_features_in_")


@pytest.mark.parametrize("shape", [(9, 9), (4, 16), (8, 8, 3)])
def test_another_image_size_is_refused(fitted, shape):
    with pytest.raises(ValueError, match=r"shape \(8, 8\).*Resize"):
        fitted.predict(np.zeros((2, *shape)))


def test_a_users_module_is_copied_and_its_last_blocks_learn():
    module = nn.Sequential(
        nn.Conv2d(1, 4, 3),
        nn.BatchNorm2d(4),
        nn.Dropout(),
        nn.Flatten(),
        nn.Linear(144, 16),
    )
    before = copy.deepcopy(module.state_dict())
    som = quick(encoder=module, trainable=1).fit(FEW)
    for name, values in module.state_dict().items():
        assert_array_equal(values, before[name])
        learned = not np.array_equal(som._weights[f"backbone.{name}"], values)
        assert learned == name.startswith("4.")
    assert module.training
    assert all(parameter.requires_grad for parameter in module.parameters())
    assert_array_equal(clone(som).fit_transform(FEW), som.transform(FEW))


@pytest.mark.parametrize("views", ["auto", v2.RandomRotation(20), nn.Dropout(0.1)], ids=str)
def test_a_seed_repeats_and_global_generators_are_left_alone(views):
    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return pickle.dumps([torch.get_rng_state().tolist(), legacy, random.getstate()])

    before = states()
    first = quick(views=views).fit_transform(FEW)
    assert states() == before
    torch.rand(3)
    assert_array_equal(quick(views=views).fit_transform(FEW), first)
    assert not np.allclose(quick(views=views, random_state=1).fit_transform(FEW), first)


def test_labels_are_ignored_and_a_pipeline_works():
    model = make_pipeline(MinMaxScaler(), quick(image_shape=(8, 8)))
    X, y = DIGITS.data[:60], DIGITS.target[:60]
    assert_array_equal(model.fit_transform(X, y), model.fit_transform(X))


def test_outputs_agree_with_each_other(fitted):
    som = copy.copy(fitted)
    units = som.predict(IMAGES)
    assert_array_equal(units, som.labels_)
    features = som.set_params(output="embedding").transform(IMAGES)
    gaps = np.linalg.norm(features[:, None] - som.prototypes_, axis=2)
    assert_allclose(som.set_params(output="distances").transform(IMAGES), gaps, atol=1e-4)
    places = som.set_params(output="coordinates").transform(IMAGES)
    assert_allclose(places, som.unit_coordinates_[units], rtol=1e-6)
    assert metrics.quantization_error(som, IMAGES) == pytest.approx(gaps.min(1).mean())


def test_groups_in_a_table():
    X, y = make_blobs([200, 100, 50], 5, random_state=0)
    som = SOCOMClusterer((6, 6), n_clusters=3, random_state=0).fit(X)
    assert adjusted_rand_score(y, som.labels_) == 1
    assert_array_equal(np.bincount(som.predict(X)), [200, 100, 50])
    assert_array_equal(som.cut(3), som.labels_)
    assert som.set_params(n_clusters=None).fit_predict(X).max() > 3


def test_the_wrappers_take_it(fitted, rng):
    frozen, y = FrozenEstimator(fitted), DIGITS.target
    assert SOMClassifier(frozen).fit(IMAGES[::2], y[::2]).score(IMAGES[1::2], y[1::2]) > 0.9
    groups = SOMClusterer(frozen, 10, random_state=0).fit_predict(IMAGES)
    assert adjusted_rand_score(y, groups) > 0.6
    detector = SOMOutlierDetector(clone(fitted), random_state=0).fit(IMAGES[::4])
    assert 0 < np.mean(detector.predict(IMAGES[1::4]) == -1) < 0.12
    assert np.mean(detector.predict(rng.integers(256, size=(100, 8, 8))) == -1) > 0.5


def test_exemplars_are_the_images_nearest_to_their_units(fitted):
    display = plot.ExemplarDisplay.from_estimator(fitted, IMAGES)
    distances = fitted.transform(IMAGES)
    for unit, (at,) in enumerate(display.indices):
        members = np.flatnonzero(fitted.labels_ == unit)
        assert at == (members[distances[members, unit].argmin()] if len(members) else -1)
        assert_array_equal(display.images[unit, ..., 0], IMAGES[at] if at >= 0 else np.nan)
    four = plot.ExemplarDisplay.from_estimator(fitted, IMAGES.reshape(-1, 64), side=2)
    assert_array_equal(four.indices[:, 0], display.indices[:, 0])
    overview = plot.OverviewDisplay.from_estimator(fitted, IMAGES, DIGITS.target)
    assert_array_equal(overview.ax_[-1].lines[0].get_ydata(), fitted.history_["loss"])


def test_it_is_stored_as_plain_arrays(fitted):
    stored = skops.io.dumps(fitted)
    loaded = skops.io.loads(stored, trusted=["sksom.ReSTMap", "sksom.SOCOMClusterer"])
    assert_array_equal(loaded.score_samples(FEW), fitted.score_samples(FEW))


def test_the_progress_bar_shows_the_time_left(capsys):
    quick(verbose=True).fit(FEW)
    assert "12/12 [00:00<00:00" in capsys.readouterr().err.replace("00:01<", "00:00<")


def test_a_partial_collapse_is_reported_too():
    with pytest.warns(ConvergenceWarning, match="units are in use"):
        SOCOMClusterer(random_state=0, **PAPER).fit(DIGITS.data[:400])


def test_a_detector_on_a_table_is_calibrated_and_sees_remote_rows(rng):
    X = rng.normal(size=(3000, 30))
    detector = SOMOutlierDetector(
        SOCOMClusterer(max_iter=150), false_alarm_rate=0.1, random_state=0
    )
    detector.fit(X[:1000])
    assert len(detector.estimator_.labels_) < 850
    assert np.mean(detector.predict(X[1000:]) == -1) == pytest.approx(0.1, abs=0.05)
    assert (detector.predict(50 * X[1000:1200]) == -1).all()


def test_large_images_are_converted_a_few_at_a_time():
    X = np.tile(photos(32), (1, 32, 32, 1))
    quick().fit(FEW)  # imports
    tracemalloc.start()
    quick(max_iter=1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


def test_a_users_view_gets_whole_images_and_may_resize_them():
    sizes = set()

    def crop(batch):
        sizes.add(batch.shape[1:])
        return batch[..., 10:90, :70]

    quick(views=crop, max_iter=2).fit(photos(8, 96))
    assert sizes == {(3, 96, 96)}


def test_a_single_precision_module_takes_a_float64_table():
    class Single(nn.Linear):
        def forward(self, rows):
            return super().forward(rows.float())

    X = DIGITS.data[:60]
    assert quick(encoder=Single(64, 8)).fit_transform(X).dtype == np.float64
