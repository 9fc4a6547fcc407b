"""No call depends on the caller's torch settings, or changes them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from torch import backends, nn

from sksom import ReSTMap, SOCOMClusterer, metrics
from sksom._base.torch_state import _operations, plain_torch

DIGITS = load_digits()
IMAGES, ROWS = DIGITS.images[:80], DIGITS.data[:300].astype(np.float32)


@contextmanager
def changed(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


def general_switch(precision):
    for operation in _operations():
        operation.fp32_precision = "none"
    backends.fp32_precision = precision
    backends.cudnn.allow_tf32 = True


STATES = {
    "autocast": torch.autocast,
    "inference mode": lambda _: torch.inference_mode(),
    "no gradients": lambda _: torch.no_grad(),
    "default device": lambda _: changed(torch.set_default_device, "meta", None),
    "double": lambda _: changed(torch.set_default_dtype, torch.float64, torch.float32),
    "high": lambda _: changed(torch.set_float32_matmul_precision, "high", "highest"),
    "medium": lambda _: changed(torch.set_float32_matmul_precision, "medium", "highest"),
}
if _operations():
    STATES["general switch"] = lambda _: changed(general_switch, "tf32", "none")


def settings():
    found = [torch.empty(0).device, torch.get_default_dtype(), torch.is_grad_enabled()]
    found += [torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")]
    found += [operation.fp32_precision for operation in _operations()]
    for read in [torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32]:
        with suppress(RuntimeError):
            found.append(read())
    return found


class Witness(nn.Linear):
    """Fails where a GPU would round to TF32."""

    def forward(self, batch):
        assert torch.get_float32_matmul_precision() == "highest"
        assert not backends.cudnn.allow_tf32
        assert {operation.fp32_precision for operation in _operations()} <= {"ieee"}
        return super().forward(batch.flatten(1))


WITNESS = Witness(64, 8)


def answers(device):
    som = ReSTMap((4, 4), backend="torch", device=device, max_iter=8).fit(ROWS)
    found = [som.transform(ROWS), som.score_samples(ROWS) / 100]
    for encoder in ["conv", WITNESS]:
        deep = SOCOMClusterer(
            (2, 3), encoder=encoder, max_iter=6, device=device, random_state=0
        )
        found += [deep.fit_transform(IMAGES), deep.score(IMAGES)]
    return found


@pytest.mark.real_gpu
@pytest.mark.parametrize("state", STATES)
def test_answers_and_settings_stay_the_same(device, state):
    expected = answers(device)
    with STATES[state](device):
        before = settings()
        found = answers(device)
        assert settings() == before
    for ours, theirs in zip(found[:: 1 if device == "cpu" else 6], expected, strict=False):
        assert_allclose(ours, theirs, atol=0 if device == "cpu" else 0.01)


def test_overlapping_calls_restore_the_callers_setting():
    entered, left = threading.Event(), threading.Event()

    def later_call():
        with plain_torch(torch.device("cpu")):
            entered.set()
            left.wait(60)
            return torch.get_float32_matmul_precision()

    with STATES["high"](None), ThreadPoolExecutor(1) as pool:
        with plain_torch(torch.device("cpu")):
            inside = pool.submit(later_call)
            entered.wait(60)
        left.set()
        assert inside.result() == "highest"
        assert torch.get_float32_matmul_precision() == "high"


def test_an_inner_autocast_sees_weights_that_have_learned():
    layer, batch = nn.Linear(2, 1, bias=False), torch.ones(1, 2)
    with plain_torch(torch.device("cpu")):
        for value in [1, 2]:
            nn.init.constant_(layer.weight, value)
            with torch.autocast("cpu"):
                assert layer(batch).item() == 2 * value


def test_a_failed_fit_restores_the_callers_setting():
    with STATES["high"](None):
        with pytest.raises(ValueError, match="gives no tensor"):
            SOCOMClusterer(encoder=nn.Linear(3, 3)).fit(IMAGES)
        assert torch.get_float32_matmul_precision() == "high"


@pytest.mark.real_gpu
@pytest.mark.parametrize("encoder", ["conv", "resnet18.tv_in1k"])
def test_a_deep_map_learns_on_a_device_and_the_cpu_agrees(device, encoder):
    images, steps = DIGITS.images[:400], 60 if encoder == "conv" or device != "cpu" else 3
    with STATES["high"](device):
        som = SOCOMClusterer(encoder=encoder, max_iter=steps, device=device, random_state=0)
        distances = som.fit_transform(images)
    assert metrics.purity_score(DIGITS.target[:400], som.labels_) > 0.6
    assert_allclose(som.set_params(device="cpu").transform(images), distances, atol=1e-3)
    assert_array_equal(som.predict(images[:20]), som.labels_[:20])
