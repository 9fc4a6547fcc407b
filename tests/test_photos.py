"""The deep map on photos: its backbones, novelty, neighbours and further training."""

import gc
import json
import pickle
import shutil
import weakref

import numpy as np
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pictures import photos, tiny
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score, pairwise_distances

from sksom import SOCOMClusterer, SOMOutlierDetector, metrics, plot
from sksom._socom.embedder import cache_of
from sksom._socom.level_groups import find_level_groups
from sksom._socom.nn.encoders import Encoder
from sksom._socom.nn.resizing import resized

PHOTOS, FRESH = (photos(220, 256, seed=seed)[:, ::8, ::8] for seed in (0, 1))


def odd_images(side):
    digits = np.kron(load_digits().images[:3] * 15.9, np.ones((side // 8,) * 2))
    noise = np.random.default_rng(0).integers(256, size=(side, side, 3))
    frames = [0 * noise, 0 * noise + 255, noise, *np.stack([digits] * 3, axis=-1)]
    return np.array(frames, np.uint8)


@pytest.fixture(scope="module")
def fitted():
    return tiny((6, 6), max_iter=100).fit(PHOTOS)


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the batches that go through a backbone, apart from a probe's."""
    sizes, forward = [], Encoder.forward
    monkeypatch.setattr(
        Encoder, "forward", lambda s, x: sizes.append(len(x)) or forward(s, x)
    )
    return sizes


def test_the_default_is_a_frozen_dinov2_that_sees_odd_images():
    scenes = [photos(10, 288, name) for name in ("china.jpg", "flower.jpg")]
    som = SOCOMClusterer((3, 3), random_state=0).fit(np.vstack(scenes))
    name = "vit_small_patch14_dinov2.lvd142m"
    published = timm.create_model(name, pretrained=True).state_dict()[
        "blocks.11.mlp.fc2.weight"
    ]
    assert_array_equal(som._weights["backbone.model.blocks.11.mlp.fc2.weight"], published)
    assert (som.kind_, som._design.input_size) == ("photos", (224, 224))
    assert metrics.purity_score(np.arange(20) // 10, som.labels_) >= 0.85
    fresh = som.score_samples(photos(6, 288, seed=1))
    assert som.score_samples(odd_images(96)).max() < fresh.min()


def test_a_fit_is_one_pass_of_a_frozen_backbone(encoded):
    tiny().fit_transform(PHOTOS)
    assert sum(encoded) == len(PHOTOS)
    tiny(views="photos").fit(PHOTOS)  # asked for, so they take two more
    assert sum(encoded) == 4 * len(PHOTOS)


def test_the_network_is_built_once_and_freed_with_its_model(monkeypatch):
    som = tiny().fit(PHOTOS[:30])
    state, first = pickle.dumps(som), som.transform(PHOTOS[:1])
    monkeypatch.setattr("sksom._socom.nn.model.build_encoder", None)
    assert_array_equal(som.transform(PHOTOS[:1]), first)
    assert pickle.dumps(som) == state
    cache = weakref.ref(cache_of(som.map_))
    del som
    gc.collect()
    assert cache() is None


def test_odd_images_are_flagged_and_no_units_exemplar(fitted):
    odd = odd_images(32)
    detector = SOMOutlierDetector(tiny((6, 6)), random_state=0).fit(PHOTOS)
    assert (detector.predict(odd) == -1).all()
    assert np.mean(detector.predict(FRESH) == -1) < 0.15
    mixed = np.vstack([PHOTOS, odd])
    for som in [fitted, tiny((10, 10)).fit(mixed)]:
        assert set(som.score_samples(mixed).argsort()[:10]) >= set(range(220, 226))
        assert plot.ExemplarDisplay.from_estimator(som, mixed, side=2).indices.max() < 220
    dirty = SOMOutlierDetector(tiny(), contamination=0.05, random_state=0)
    assert (dirty.fit_predict(mixed)[220:] == -1).all()


def test_many_copies_of_an_odd_image_do_not_vouch_for_each_other():
    X = np.vstack([PHOTOS, 0 * PHOTOS[:20]])
    assert tiny().fit(X).score_samples(X).argsort()[:20].min() == 220


def test_equal_images_are_one_unit():
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        som = tiny().fit(PHOTOS[[0] * 12])
    assert np.isfinite(som.score_samples(PHOTOS[:2])).all()
    assert len(set(som.labels_)) == 1


@pytest.mark.parametrize(("n_images", "gap"), [(15, 12), (60, 6.5), (600, 6)])
def test_level_groups_need_a_valley_but_no_void(rng, n_images, gap):
    y = np.arange(3).repeat(n_images)
    means = 0.03 * (gap / 2**0.5 * np.eye(3)[y] + rng.normal(size=(len(y), 3)))
    codes = find_level_groups(means, 32).codes_of(means)
    assert adjusted_rand_score(y, codes.argmax(axis=1)) > 0.95


@pytest.mark.parametrize("n_bands", [3, 13])
@pytest.mark.parametrize("options", [{}, {"encoder": "conv", "trainable": "all"}], ids=str)
def test_classes_that_differ_only_in_their_levels_are_found(rng, n_bands, options):
    y = rng.integers(4, size=200)
    texture = photos(200, 16).mean(axis=-1, keepdims=True) / 255
    texture -= texture.mean(axis=(1, 2), keepdims=True)
    levels = rng.uniform(0.3, 0.7, n_bands) * np.array([[1], [0.6], [1], [1.4]])
    levels[2] = levels[2, ::-1] + 0.2 * (np.arange(n_bands) == 0)
    X = levels[y, None, None] + 0.5 * texture + rng.normal(0, 0.02, (200, 1, 1, n_bands))
    som = tiny((6, 6), n_clusters=4, input_size=16, max_iter=50, **options).fit(X[:160])
    assert adjusted_rand_score(y, som.predict(X)) > 0.9


def test_ordinary_images_have_no_level_groups(rng):
    for n_images in [40, 100, 400, 3000]:
        for n_channels in [1, 3, 13]:
            brightness = rng.uniform(0.2, 0.8, (n_images, 1))
            assert not find_level_groups(
                brightness + rng.normal(0, 0.02, (n_images, n_channels)), 32
            )
    assert not find_level_groups((load_digits().data > 7).mean(axis=1, keepdims=True), 32)


@pytest.mark.filterwarnings("ignore:The features have collapsed")  # barely trained
@pytest.mark.parametrize(
    ("name", "last", "earlier"),
    [
        ("convnext_atto", "stages.3.blocks.0.mlp.fc1", "stages.2.blocks.0.mlp.fc1"),
        (
            "densenet121",
            "features.denseblock4.denselayer1.conv1",
            "features.transition2.conv",
        ),
        (
            "swin_tiny_patch4_window7_224",
            "layers.3.blocks.0.attn.qkv",
            "layers.2.blocks.0.attn.qkv",
        ),
        ("test_efficientnet", "blocks.4.0.conv_pw", "blocks.3.0.conv_pw"),
        ("test_vit", "blocks.5.attn.qkv", "blocks.4.attn.qkv"),
    ],
)
def test_trainable_1_is_the_last_stage(name, last, earlier):
    design = tiny().fit(PHOTOS[:4])._design
    with torch.device("meta"):
        encoder = Encoder(
            design._replace(
                backbone=name,
                architecture=name,
                input_size=timm.get_pretrained_cfg(name).input_size[1:],
            ),
            None,
            pretrained=False,
        )
    encoder.freeze(1)
    model = encoder.backbone.model
    assert model.get_submodule(last).weight.requires_grad
    assert not model.get_submodule(earlier).weight.requires_grad


def test_a_transformer_runs_at_the_input_size():
    som = tiny(encoder="test_vit", input_size=48).fit(PHOTOS[:30])
    assert som._weights["backbone.model.pos_embed"].shape[1] == 1 + (48 // 16) ** 2
    assert pickle.loads(pickle.dumps(som)).transform(PHOTOS[:2]).shape == (2, 32)


@pytest.mark.parametrize("source", ["local-dir", "hf-hub"])
def test_a_stored_model_needs_neither_hub_nor_folder(tmp_path, monkeypatch, source):
    (folder := tmp_path / "model").mkdir()
    model = timm.create_model("test_vit", depth=2)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": "test_vit", "model_args": {"depth": 2}}
    (folder / "config.json").write_text(
        json.dumps(config | {"pretrained_cfg": model.pretrained_cfg})
    )
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download",
        lambda repo_id, filename, **_: str(folder / filename),
    )
    place = folder if source == "local-dir" else "sksom/tiny"
    som = tiny(encoder=f"{source}:{place}", pretrained=True).fit(PHOTOS[:30])
    assert_array_equal(som._weights["backbone.model.norm.bias"], model.norm.bias.detach())
    expected, stored = som.transform(PHOTOS[:3]), pickle.dumps(som)
    shutil.rmtree(folder)
    assert_array_equal(pickle.loads(stored).transform(PHOTOS[:3]), expected)


def test_enlarging_is_pillows_lanczos():
    plane = PHOTOS[0, :20, :, 0].astype(np.float32)
    theirs = np.asarray(Image.fromarray(plane).resize((100, 70), Image.Resampling.LANCZOS))
    ours = resized(torch.tensor(plane)[None, None], (70, 100), "lanczos")[0, 0]
    assert_allclose(ours, theirs.clip(plane.min(), plane.max()), atol=1e-2)


def test_neighbors_find_duplicates(fitted):
    distances, indices = fitted.kneighbors(PHOTOS[:50], 3)
    assert_array_equal(indices[:, 0], range(50))
    assert distances[:, 0].max() < 1e-3 < distances[:, 1].min()
    expected = np.sort(pairwise_distances(fitted._gallery.astype(float)), axis=1)[:, 1:4]
    assert_allclose(fitted.kneighbors(n_neighbors=3)[0], expected, atol=1e-5)
    assert 0.7 < np.sqrt(np.mean(pairwise_distances(fitted._gallery) ** 2)) < 1.3
    twice = tiny().fit(PHOTOS[[*range(30), 4]])
    assert twice.kneighbors(None, 1, return_distance=False)[[4, 30], 0].tolist() == [30, 4]
    with pytest.raises(ValueError, match="n_neighbors == 31, must be <= 30"):
        twice.kneighbors(n_neighbors=31)


def test_a_warm_start_goes_on_where_the_fit_ended():
    digits = load_digits().images[:300]
    som = SOCOMClusterer(
        (4, 4), encoder="conv", max_iter=40, warm_start=True, random_state=0
    )
    before = som.fit(digits).labels_
    places = som.unit_coordinates_[[before, som.fit(digits).labels_]]
    assert np.median(np.linalg.norm(places[0] - places[1], axis=1)) < 1.1
    losses = som.history_["agreement_loss"]
    assert som.n_iter_ == len(losses) == 80
    assert losses[-10:].mean() < losses[30:40].mean()
    assert losses[40] < (losses[0] + losses[39]) / 2
    for change in [{"grid_shape": (3, 3)}, {"embedding_size": 8}, {"encoder": "mlp"}]:
        with pytest.raises(ValueError, match=f"warm_start.*{next(iter(change))}"):
            pickle.loads(pickle.dumps(som)).set_params(**change).fit(digits)


def test_a_warm_start_can_fine_tune_on_other_images():
    som = tiny(warm_start=True).fit(PHOTOS[:60])
    before = som._weights
    som.set_params(trainable=1, max_iter=2).fit(PHOTOS[60:100])
    changed = {
        name for name in before if not np.array_equal(before[name], som._weights[name])
    }
    assert "backbone.model.layer4.0.conv1.weight" in changed
    assert not changed & {"backbone.model.layer3.0.conv1.weight", "head.axes"}
    assert_array_equal(som.kneighbors(PHOTOS[60:100], 1)[1][:, 0], range(40))


@pytest.mark.parametrize("X", [PHOTOS, PHOTOS[..., 0]], ids=["colour", "grey"])
def test_the_padding_of_a_hexagonal_map_is_background(X):
    display = plot.ExemplarDisplay.from_estimator(tiny().fit(X), X)
    opacity = display.image_.to_rgba(display.image_.get_array())[..., 3]
    assert not opacity[:32, -16:].any()
    assert not opacity[32:64, :16].any()
    assert opacity.mean() > 0.5


def test_the_overview_shows_images_and_encodes_them_once(fitted, encoded):
    overview = plot.OverviewDisplay.from_estimator(fitted, PHOTOS, np.arange(220) % 2)
    titles = [ax.get_title() for ax in overview.ax_]
    assert titles[0] == "Most typical images"
    assert sum(encoded) == len(PHOTOS)
    titles += [ax.get_title() for ax in plot.OverviewDisplay.from_estimator(fitted).ax_]
    assert not any("feature" in title for title in titles)
