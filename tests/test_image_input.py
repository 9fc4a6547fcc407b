"""Images as people have them: folders, files, PIL images, Datasets, and any range."""

import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pictures import photos, saved, tiny
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch.utils.data import DataLoader, TensorDataset
from torchvision.datasets import ImageFolder

from sksom import (
    ReSTMap,
    SOMClassifier,
    SOMClusterer,
    SOMOutlierDetector,
    SOMRegressor,
    inspection,
    metrics,
    plot,
)
from sksom._input.image_files import decode_file

PHOTOS = photos(40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    (root / "all").mkdir()
    saved(PHOTOS, root / "all")
    return root


@pytest.fixture(scope="module")
def fitted():
    return tiny().fit(PHOTOS)


def forms(folder):
    paths = sorted(folder.rglob("*.png"))
    tensors, labels = torch.tensor(PHOTOS).permute(0, 3, 1, 2) / 255, torch.arange(40)
    return [
        folder,
        str(folder),
        paths,
        np.array(paths, str),
        pd.Series(paths, index=range(40, 0, -1)).astype(str),
        iter(paths),
        [Image.open(path) for path in paths],
        ImageFolder(folder),
        TensorDataset(tensors),
        TensorDataset(tensors, labels),
        list(zip(PHOTOS, labels, strict=True)),
        [{"image": Image.fromarray(photo), "label": 1} for photo in PHOTOS],
        [
            *PHOTOS[:10],
            *PHOTOS[10:20] / 255,
            *tensors[20:30],
            *PHOTOS[30:] * np.uint16(257),
        ],
    ]


def test_every_form_gives_the_map_and_the_answers_of_the_array(folder, fitted):
    expected = fitted.transform(PHOTOS)
    for X in forms(folder):
        assert_allclose(tiny().fit_transform(X), expected, atol=1e-4)
    for X in forms(folder):
        assert_allclose(fitted.transform(X), expected, atol=1e-4)


def test_a_backbone_that_learns_takes_files_too(folder):
    som = tiny(encoder="conv", trainable="all", max_iter=3)
    assert_array_equal(som.fit_transform(folder), som.fit_transform(PHOTOS))


def test_a_folder_is_read_in_the_order_of_its_paths(tmp_path):
    names = ["B.JPG", "a/2.Png", "a/deep/1.webp", "a.tiff", "z z/é.jpeg"]
    for name in [*names, ".hidden.jpg", ".cache/1.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(PHOTOS[len(name)]).save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("no image")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    som = tiny().fit(tmp_path)
    assert som.paths_.tolist() == [str(tmp_path / name) for name in names]
    assert not hasattr(som.fit(PHOTOS), "paths_")


def test_files_are_decoded_as_a_viewer_shows_them(tmp_path):
    colors = Image.fromarray(photos(1, 32)[0, :20]).quantize(64)
    rgb, gray = (
        np.asarray(colors.convert("RGB")),
        np.asarray(colors.convert("L"))[..., None],
    )
    hidden = np.zeros((20, 32, 1), bool)
    hidden[:5] = True
    opacity = np.where(hidden, 0, 255).astype(np.uint8)
    turned = Image.Exif()
    turned[0x0112] = 6
    cases = {
        "turned.png": (Image.fromarray(np.rot90(rgb)), {"exif": turned}, rgb),
        "turned.tif": (Image.fromarray(np.rot90(rgb)), {"exif": turned}, rgb),
        "palette.gif": (colors, {}, rgb),
        "gray.png": (colors.convert("L"), {}, gray),
        "cmyk.tif": (colors.convert("RGB").convert("CMYK"), {}, rgb),
        "alpha.png": (Image.fromarray(np.dstack([rgb, opacity])), {}, rgb | ~opacity),
        "la.png": (Image.fromarray(np.dstack([gray, opacity])), {}, gray | ~opacity),
        "deep.png": (
            Image.fromarray(gray[..., 0] * np.uint16(257)),
            {},
            gray * np.uint16(257),
        ),
        "bits.png": (Image.fromarray(gray[..., 0] > 99), {}, 255 * (gray > 99)),
    }
    for name, (image, options, expected) in cases.items():
        image.save(tmp_path / name, **options)
        assert_array_equal(decode_file(str(tmp_path / name), 224), expected, name)
    som = tiny().fit(tmp_path)
    features = dict(
        zip(map(os.path.basename, som.paths_), som.transform(tmp_path), strict=True)
    )
    assert_allclose(features["deep.png"], features["gray.png"], atol=1e-4)
    assert_allclose(features["cmyk.tif"], features["turned.png"], atol=1e-4)


def test_images_of_different_sizes_find_their_own_copies():
    originals = photos(12, 150)
    sizes = [(40 + 90 * at, 900 - 70 * at) for at in range(12)]
    copies = [
        np.asarray(Image.fromarray(a).resize(s))
        for a, s in zip(originals, sizes, strict=True)
    ]
    som = tiny().fit(copies)
    assert_array_equal(som.kneighbors(originals, 1)[1][:, 0], range(12))
    assert_array_equal(tiny().fit(originals).kneighbors(copies, 1)[1][:, 0], range(12))
    with pytest.raises(ValueError, match=r"X\[None\]"):
        som.predict(originals[0])


@pytest.mark.parametrize(
    "damage", ["text.jpg", "empty.png", "cut.jpg", "cut.png", "cut.bmp"]
)
@pytest.mark.parametrize("trainable", ["none", "all"])
def test_a_broken_file_is_named_before_training(tmp_path, monkeypatch, damage, trainable):
    saved(PHOTOS, tmp_path)
    Image.fromarray(photos(1, 100)[0]).save(path := tmp_path / damage)
    contents = {"text": b"no image", "empty": b"", "cut": path.read_bytes()[:-900]}
    path.write_bytes(contents[path.stem])
    monkeypatch.setattr("sksom._socom.nn.model.train", None)
    with pytest.raises(ValueError, match=f"{damage}' cannot be read"):
        tiny(trainable=trainable).fit(tmp_path)


@pytest.mark.parametrize("side", [10_000, 15_000])
def test_an_oversized_file_is_named(tmp_path, side):
    saved(PHOTOS[:3], tmp_path)
    Image.new("1", (side, side)).save(tmp_path / "huge.png")
    with pytest.raises(ValueError, match=r"huge.png' has more than .*MAX_IMAGE_PIXELS"):
        tiny().fit(tmp_path)


def test_other_mistakes_name_their_cause(tmp_path, folder):
    one = folder / "all" / "000.png"
    (tmp_path / "phone").mkdir()
    (tmp_path / "empty").mkdir()
    for name in ["1.HEIC", "2.HEIC"]:
        (tmp_path / "phone" / name).write_bytes(bytes(99))
    for X, message in [
        (tmp_path / "absent", "absent"),
        ([one, tmp_path / "absent.png"], "absent.png"),
        (tmp_path / "empty", "holds no file"),
        (tmp_path / "phone", "1.HEIC.*pillow-heif"),
        (one, "list of files"),
        ([one, None], "item 1 is None"),
        (Image.open(one), "single image"),
        (iter([]), "empty"),
        (DataLoader(TensorDataset(torch.ones(3, 8, 8))), "DataLoader"),
        ([PHOTOS[0], np.ones((9, 9, 2))], r"X\[1\] has 2 channel"),
        ([PHOTOS[0], np.full((9, 9, 3), np.nan)], r"X\[1\] contains NaN"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            tiny().fit(X)
    with pytest.raises(ValueError, match="letters of a folder's name"):
        GridSearchCV(tiny(), {"max_iter": [1]}, error_score="raise").fit(str(folder))


def test_a_dataset_of_rows_is_a_table(rng):
    X = rng.normal(size=(50, 6))
    som = tiny(encoder="mlp", trainable="all", input_size="auto")
    dataset = TensorDataset(torch.tensor(X), torch.arange(50))
    assert_array_equal(som.fit_transform(dataset), som.fit_transform(X))


@pytest.mark.parametrize("training", ["bytes", "floats", "16 bits"])
def test_the_usual_ranges_give_the_same_features(training):
    given = {"bytes": PHOTOS, "floats": PHOTOS / 255, "16 bits": PHOTOS * np.uint16(257)}
    som = tiny().fit(given[training])
    for X in given.values():
        assert_allclose(som.transform(X), som.transform(given[training]), atol=1e-4)


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (PHOTOS / 1.0, PHOTOS / 255),
        (PHOTOS / 255, PHOTOS / 1.0),
        (PHOTOS, PHOTOS / 127.5 - 1),
        (PHOTOS / 127.5 - 1, PHOTOS),
        (PHOTOS, PHOTOS * np.int32(257)),
        (PHOTOS * np.uint16(16), PHOTOS),
        (PHOTOS * np.uint16(39), PHOTOS / 255),
        (PHOTOS / 255, PHOTOS * np.uint16(39)),
        (PHOTOS / 127.5 - 1, PHOTOS / 255),
        (PHOTOS, [Image.fromarray(photo[..., 0] * np.uint16(16)) for photo in PHOTOS]),
    ],
)
def test_another_range_is_named(training, later):
    som = tiny().fit(training)
    with pytest.raises(ValueError, match=r"range of \S+ to \S+, but those in X have"):
        som.predict(later)
    assert len(som.predict(0 * np.array(later))) == len(later)


def test_overshoot_and_bright_images_are_on_the_training_scale(fitted):
    beyond = PHOTOS / 255
    beyond[0, 0, 0] = 1.1, -0.1, 0
    assert_allclose(fitted.transform(beyond)[1:], fitted.transform(PHOTOS)[1:], atol=1e-4)
    detector = SOMOutlierDetector(tiny(), random_state=0).fit(PHOTOS // 12)
    assert detector.predict(PHOTOS[PHOTOS.mean(axis=(1, 2, 3)).argmax(), None]) == -1


def test_opened_images_stay_unloaded(folder, fitted):
    images = [Image.open(path) for path in sorted(folder.rglob("*.png"))]
    fitted.predict(images)
    assert all(image.tile for image in images)


def test_the_wrappers_know_all_their_files(folder):
    paths, y = sorted(map(str, folder.rglob("*.png"))), np.arange(40) % 2
    for wrapper in [SOMClusterer, SOMOutlierDetector, SOMClassifier, SOMRegressor]:
        assert wrapper(tiny()).fit(folder, y).paths_.tolist() == paths
    classifier = SOMClassifier(tiny()).fit(folder, y)
    assert classifier.score(folder, y) == np.mean(classifier.predict(PHOTOS) == y)


def test_a_pipelines_own_input_is_left_alone(rng):
    records = [{"x": rng.normal(size=3), "b": at} for at in range(30)]
    flat = FunctionTransformer(lambda rows: np.array([[*r["x"], r["b"]] for r in rows]))
    clusterer = SOMClusterer(make_pipeline(flat, ReSTMap((2, 2)))).fit(records)
    assert clusterer.estimator_[-1].n_features_in_ == 4


def test_the_overview_takes_flat_images_with_a_label_and_a_single_image():
    frame = pd.DataFrame(PHOTOS.reshape(40, -1)).rename(columns=str)
    som = tiny(image_shape=(24, 24, 3)).fit(frame)
    shaping = FunctionTransformer(
        lambda X: X.iloc[:, :-1].to_numpy().reshape(-1, 24, 24, 3)
    )
    frame["label"] = np.arange(40) % 2
    for model, X in [(som, frame), (make_pipeline(shaping, tiny()).fit(frame), frame)]:
        overview = plot.OverviewDisplay.from_estimator(model, X, "label")
        assert overview.ax_[0].get_title() == "Most typical images"
    assert plot.ExemplarDisplay.from_estimator(som, PHOTOS[:1]).indices.max() == 0


def test_the_wrappers_measures_and_plots_take_them(folder, fitted):
    y, expected = np.arange(40) % 2, fitted.predict(PHOTOS)
    for X in [folder, ImageFolder(folder), [Image.fromarray(photo) for photo in PHOTOS]]:
        for wrapper in [SOMClusterer, SOMOutlierDetector, SOMClassifier, SOMRegressor]:
            ours, theirs = (wrapper(tiny(), random_state=0).fit(x, y) for x in (X, PHOTOS))
            assert_allclose(ours.predict(X), theirs.predict(PHOTOS), atol=1e-3)
        assert_array_equal(
            metrics.hit_counts(fitted, X).ravel(), np.bincount(expected, minlength=12)
        )
        assert metrics.trustworthiness(fitted, X) == pytest.approx(
            metrics.trustworthiness(fitted, PHOTOS)
        )
        assert inspection.describe_units(fitted, X)["size"].sum() == 40
        assert_array_equal(
            plot.ExemplarDisplay.from_estimator(fitted, X).images,
            plot.ExemplarDisplay.from_estimator(fitted, PHOTOS).images,
        )
        assert plot.ClassDisplay.from_estimator(fitted, X, y).counts.sum() == 40
    clusterer = tiny(n_clusters=2).fit(folder)
    assert metrics.cluster_stability(clusterer, folder, n_resamples=1).shape == (2,)


def test_a_search_takes_them(folder):
    def scores(X):
        search = GridSearchCV(tiny(), {"max_iter": [1, 5]}, cv=2, error_score="raise")
        return search.fit(X).cv_results_["mean_test_score"]

    for X in [sorted(folder.rglob("*.png")), ImageFolder(folder)]:
        assert_allclose(scores(X), scores(PHOTOS))


def test_a_wrapper_alone_gives_files_to_a_deep_map(folder, monkeypatch):
    monkeypatch.setattr("sksom._wrapping.base.SOCOMClusterer", tiny)
    for X in [folder, sorted(folder.rglob("*.png"))]:
        assert len(SOMClusterer(n_clusters=2).fit(X).estimator_.paths_) == 40
    with pytest.raises(ValueError, match="stream of images"):
        SOMOutlierDetector().partial_fit(folder)


def test_a_file_is_encoded_again_only_if_it_has_changed(tmp_path, monkeypatch):
    paths = saved(PHOTOS, tmp_path)
    som = tiny().fit(tmp_path)
    expected = som.transform(PHOTOS)
    with monkeypatch.context() as patch:
        patch.setattr("sksom._input.image_files.decode_file", None)
        assert_allclose(som.transform(paths[::-3]), expected[::-3], atol=1e-4)
    Image.fromarray(PHOTOS[7]).save(paths[0])
    assert_allclose(som.transform(paths), expected[[7, *range(1, 40)]], atol=1e-4)


def test_memory_does_not_grow_with_the_pixels_of_a_collection(tmp_path):
    (path,) = saved(photos(1, 400), tmp_path, "jpg")
    tiny().fit([path] * 2 + [*saved(PHOTOS[:2], tmp_path)])  # imports

    def peak(count):
        tracemalloc.start()
        tiny().fit([path, *saved(PHOTOS[:1], tmp_path)] * count)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(200) - peak(50) < 150 * 400 * 400 * 3 / 10
