"""The deep map's parts against naive versions."""

import copy

import naive
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torchvision.transforms import v2

from sksom._backends.array.smoothing import Smoother
from sksom._backends.array.torch import TorchArrays
from sksom._model.grid import Grid
from sksom._socom.nn.augmentations import make_augmentation
from sksom._socom.nn.loss import contrastive_loss, map_loss
from sksom._socom.nn.small_maps import speed_up_small_maps


def assert_same_value_and_gradients(ours, theirs, inputs):
    assert_allclose(ours.item(), theirs.item())
    gradients = [torch.autograd.grad(loss, inputs) for loss in (ours, theirs)]
    for first, second in zip(*gradients, strict=True):
        assert first.abs().max() > 0
        assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("radius", [0.3, 2.0])
def test_eq_2_and_its_gradients(rng, topology, radius):
    features = torch.tensor(rng.normal(size=(9, 4)), requires_grad=True)
    codebook = torch.tensor(rng.normal(size=(15, 4)), requires_grad=True)
    h = naive.neighborhood(naive.grid_distances(3, 5, topology), radius)
    expected = sum(
        min(
            sum(h[e, g] * (o - codebook[g]).square().sum() for g in range(15))
            for e in range(15)
        )
        for o in features
    ) / (2 * len(features))
    neighborhood = Grid(3, 5, topology == "hexagonal").neighborhood(radius)
    loss = map_loss(
        features, codebook, Smoother.of(neighborhood, TorchArrays(float, features.device))
    )
    assert_same_value_and_gradients(loss, expected, [features, codebook])


def test_the_guard_and_its_gradients(rng):
    features = torch.tensor(rng.normal(size=(6, 4)), requires_grad=True)

    def affinity(i, j):
        return (torch.cosine_similarity(features[i], features[j], dim=0) / 0.3).exp()

    expected = sum(
        -(affinity(i, (i + 3) % 6) / sum(affinity(i, j) for j in range(6) if j != i)).log()
        for i in range(6)
    )
    assert_same_value_and_gradients(
        contrastive_loss(features, 0.3), expected / 6, [features]
    )


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 1), (1, 2), (2, 1), (2, 2), (2, 3)])
def test_small_maps_are_convolved_as_usual(rng, stride, size):
    usual = nn.Conv2d(3, 5, 3, stride, padding=1, bias=False).double()
    fast = copy.deepcopy(usual)
    speed_up_small_maps(fast)
    assert type(fast) is not type(usual)
    images = torch.tensor(rng.normal(size=(4, 3, *size)))
    assert_allclose(fast(images).detach(), usual(images).detach(), atol=1e-12)


def test_a_figures_views_keep_its_background(rng):
    dark = torch.zeros(50, 1, 16, 16)
    dark[..., 5:11, 5:11] = torch.tensor(rng.random((50, 1, 6, 6)))
    on_dark, on_light = (
        make_augmentation("figures", 0)(dark),
        make_augmentation("figures", 0)(1 - dark),
    )
    assert_allclose(on_light, 1 - on_dark, atol=1e-2)
    assert np.ptp(on_dark.mean(dim=(1, 2, 3)).numpy()) > 0.02


@pytest.mark.parametrize("name", ["figures", "photos", "table"])
def test_views_and_losses_stay_on_their_device(name):
    batch = torch.zeros((4, 20) if name == "table" else (4, 3, 8, 8), device="meta")
    features = make_augmentation(name, 0)(batch).flatten(1)
    smoother = Smoother.of(
        Grid(3, 3, True).neighborhood(1), TorchArrays(np.float32, batch.device)
    )
    codebook = features.new_zeros(9, features.shape[1])
    assert (map_loss(features, codebook, smoother) + contrastive_loss(features, 1)).is_meta


def test_torchvision_transforms_distort_each_image_in_its_own_way():
    images = torch.eye(9).expand(6, 1, 9, 9)
    views = make_augmentation(nn.Sequential(v2.RandomAffine(90, (0.3, 0.3))), 0)(images)
    assert len(views.unique(dim=0)) > 1
