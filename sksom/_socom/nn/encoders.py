"""The networks that turn samples into features."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sksom._backends.devices import require
from sksom._socom.nn.small_maps import speed_up_small_maps
from sksom._socom.params import Design

_HIDDEN_WIDTH = 256
# Layers take their first weights from torch's global generator, which threads share.
_INITIALIZING = threading.RLock()


class Encoder(nn.Module):
    """A backbone, and a head that puts its features on a sphere of few dimensions."""

    def __init__(self, design: Design, module: Any, *, pretrained: bool) -> None:
        super().__init__()
        self.input_size = design.input_size
        if design.backbone is None:
            self.backbone = copy.deepcopy(module).to("cpu", torch.float32)
        elif design.backbone == "mlp":
            self.backbone = _mlp()
        elif design.backbone == "conv":
            self.backbone = _conv(design.sample_shape[0])
        else:
            self.backbone = _Timm(design.backbone, design.sample_shape[0], pretrained)
        # The user's module may call view(), which needs the usual layout.
        ours = design.backbone not in (None, "mlp")
        self._layout = torch.channels_last if ours else torch.contiguous_format
        self.head = None
        self.n_features = self._probe(design)
        if design.embedding_size is not None:
            self.head = nn.Sequential(
                nn.Linear(self.n_features, _HIDDEN_WIDTH, bias=False),
                nn.BatchNorm1d(_HIDDEN_WIDTH),
                nn.ReLU(),
                nn.Linear(_HIDDEN_WIDTH, design.embedding_size),
            )
            self.n_features = design.embedding_size

    def forward(self, batch: Tensor) -> Tensor:
        return self.project(self.describe(batch))

    def describe(self, batch: Tensor) -> Tensor:
        """Return the backbone's features."""
        if self.input_size is not None and batch.shape[2:] != self.input_size:
            batch = functional.interpolate(batch, self.input_size, mode="bilinear")
        batch = batch.contiguous(memory_format=self._layout)
        return self.backbone(batch).flatten(1)

    def project(self, features: Tensor) -> Tensor:
        return features if self.head is None else functional.normalize(self.head(features))

    def move_to(self, device: torch.device, dtype: torch.dtype) -> None:
        self.to(device, dtype)
        for weights in self.parameters():
            if weights.ndim == 4:
                weights.data = weights.data.contiguous(memory_format=self._layout)

    def freeze(self, trainable: str | int) -> None:
        """Leave "all" of the backbone's blocks to learn, "none", or so many last ones."""
        blocks = _blocks(self.backbone)
        count = {"all": len(blocks), "none": 0}.get(str(trainable), trainable)
        for block in blocks[: max(len(blocks) - int(count), 0)]:
            for parameter in block:
                parameter.requires_grad_(False)

    def start_training(self) -> None:
        """Train, except that frozen layers keep their batch statistics."""
        self.train()
        for module in self.backbone.modules():
            learning = [parameter.requires_grad for parameter in module.parameters()]
            if learning and not any(learning):
                module.eval()

    def set_norm_momentum(self, momentum: float) -> None:
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):  # noqa: SLF001
                module.momentum = momentum

    def _probe(self, design: Design) -> int:
        """Count the backbone's features. Lazy layers get their shapes meanwhile."""
        batch = torch.zeros(2, *design.sample_shape, dtype=torch.float32)
        try:
            with torch.no_grad():
                return self.eval().describe(batch).shape[1]
        except (RuntimeError, AssertionError, AttributeError) as error:
            raise ValueError(
                f"The encoder gives no tensor for a batch of shape {tuple(batch.shape)}"
                + (f", resized to {self.input_size}" if self.input_size else "")
                + f": {error}. Set input_size, or choose another encoder."
            ) from error


def build_encoder(
    design: Design, module: Any, *, pretrained: bool = False, seed: int = 0
) -> Encoder:
    with _INITIALIZING, seeded_globals(seed, torch.device("cpu")):
        return Encoder(design, module, pretrained=pretrained).float()


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a while, and then put them back."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.default_generator.manual_seed(seed)
        for other in others:
            state = torch.Generator(other).manual_seed(seed).get_state()
            torch.get_device_module(other).set_rng_state(state, other)
        yield


def fixed_input_size(name: str) -> tuple[int, ...] | None:
    """Return the size that a timm model insists on, such as a transformer's."""
    timm = require("timm", f"encoder={name!r}")
    if not (timm.is_model(name) or ":" in name):  # as in "local-dir:" and "hf-hub:"
        raise ValueError(
            f"encoder={name!r} is unknown. Use 'conv', 'mlp', a torch module, or a name "
            "from timm.list_models(pretrained=True)."
        )
    config = None if ":" in name else timm.get_pretrained_cfg(name)
    return tuple(config.input_size[1:]) if config and config.fixed_input_size else None


class _Timm(nn.Module):
    """A timm model without its classifier, fed as it was when it was trained."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, n_channels: int, pretrained: bool) -> None:
        super().__init__()
        timm = require("timm", f"encoder={name!r}")
        try:
            self.model = timm.create_model(
                name, pretrained=pretrained, num_classes=0, in_chans=n_channels
            )
        except Exception as error:  # the hub's client raises many unrelated types
            if not pretrained:
                raise
            raise OSError(
                f"The pretrained weights of {name!r} could not be loaded from Hugging "
                f"Face: {error} Check the connection, or use encoder='conv', which needs "
                "no download."
            ) from error
        speed_up_small_maps(self.model)
        for attribute, key in [("mean", "mean"), ("deviation", "std")]:
            values = torch.tensor(self.model.pretrained_cfg.get(key, [0.5]))
            values = values if len(values) == n_channels else values.mean()
            self.register_buffer(attribute, values.reshape(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.model((images - self.mean) / self.deviation)


def _mlp() -> nn.Module:
    def layer() -> nn.Module:
        return nn.Sequential(nn.LazyLinear(_HIDDEN_WIDTH), nn.GELU())

    return nn.Sequential(nn.Flatten(), layer(), layer())


def _conv(n_channels: int) -> nn.Module:
    def layer(inputs: int, outputs: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    return nn.Sequential(
        layer(n_channels, 32, 2), layer(32, 64, 2), layer(64, 64, 1), layer(64, 128, 2)
    )


def _blocks(backbone: nn.Module) -> list[list[nn.Parameter]]:
    """Return the parameters in groups, from the input to the output."""
    if isinstance(backbone, _Timm):
        from timm.models import group_parameters

        matcher = backbone.model.group_matcher(coarse=True)
        return list(group_parameters(backbone.model, matcher, return_values=True).values())
    blocks = [backbone.parameters(recurse=False)]
    blocks += [child.parameters() for child in backbone.children()]
    return [block for block in map(list, blocks) if block]
