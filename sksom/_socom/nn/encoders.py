"""The networks that turn samples into features."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sksom._socom.nn.heads import HIDDEN_WIDTH, ResidualHead, plain_head
from sksom._socom.nn.resizing import resized
from sksom._socom.nn.timm_models import Timm
from sksom._socom.params import Design

# Layers take their first weights from torch's global generator, which threads share.
_INITIALIZING = threading.RLock()
# The contrast of a blank image: about one level of a byte.
_LEAST_CONTRAST = 0.004


class Encoder(nn.Module):
    """A backbone, and a head that puts its features on a sphere of few dimensions.

    A sample's summary keeps what the head throws away: the direction of the backbone's
    features, and an image's `levels_of`.
    """

    narrowing: Tensor | None

    def __init__(self, design: Design, module: Any, *, pretrained: bool) -> None:
        super().__init__()
        self.design = design
        if design.backbone is None:
            self.backbone = copy.deepcopy(module).to("cpu", torch.float32)
        elif design.backbone == "mlp":
            self.backbone = _mlp()
        elif design.backbone == "conv":
            self.backbone = _conv(design.sample_shape[0])
        else:
            self.backbone = Timm(design, pretrained)
        # The user's module may call view(), which needs the usual layout.
        ours = design.backbone not in (None, "mlp")
        self._layout = torch.channels_last if ours else torch.contiguous_format
        width = self._probe(design)
        self.n_features = design.embedding_size or width
        kept = min(width, design.summary_size or width)
        self.head: nn.Module | None = None
        if design.embedding_size and design.residual_head:
            n_inputs = kept + design.n_levels
            self.head = ResidualHead(n_inputs, design.n_levels, design.embedding_size)
        elif design.embedding_size:
            self.head = plain_head(width, design.embedding_size)
        # Random axes keep all distances alike, also in directions that training never saw.
        axes = torch.randn(width, kept) / kept**0.5 if kept < width else None
        self.register_buffer("narrowing", axes)

    def forward(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Return what the head takes, and the summaries."""
        features = self.describe(batch).to(batch.dtype)
        with torch.autocast(batch.device.type, enabled=False):
            summaries = functional.normalize(features)
            if self.narrowing is not None:
                summaries = summaries @ self.narrowing
            if self.design.n_levels:
                summaries = torch.cat([summaries, levels_of(batch)], dim=1)
        return summaries if isinstance(self.head, ResidualHead) else features, summaries

    def describe(self, batch: Tensor) -> Tensor:
        """Return the backbone's features."""
        if self.design.input_size is not None:
            batch = resized(batch, self.design.input_size, self.design.enlarging)
        batch = batch.contiguous(memory_format=self._layout)
        return self.backbone(batch).flatten(1)

    def project(self, inputs: Tensor) -> Tensor:
        return inputs if self.head is None else functional.normalize(self.head(inputs))

    @property
    def is_frozen(self) -> bool:
        return not any(p.requires_grad for p in self.backbone.parameters())

    def move_to(self, device: torch.device, dtype: torch.dtype) -> None:
        self.to(device, dtype)
        for weights in self.parameters():
            if weights.ndim == 4:
                weights.data = weights.data.contiguous(memory_format=self._layout)

    def freeze(self, trainable: str | int) -> None:
        """Let "all" of the backbone's blocks learn, "none", or a number of last ones."""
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
                + (f", resized to {design.input_size}" if design.input_size else "")
                + f": {error}. Set input_size, or choose another encoder."
            ) from error


def levels_of(images: Tensor) -> Tensor:
    """Return each channel's mean, and then the logarithms of contrast and sharpness."""
    contrast = images.std(dim=(2, 3), correction=0).mean(dim=1) + _LEAST_CONTRAST
    steps = sum(images.diff(dim=axis).abs().sum(dim=(1, 2, 3)) for axis in (2, 3))
    sharpness = (steps / (2 * images[0].numel()) + _LEAST_CONTRAST) / contrast
    return torch.column_stack([images.mean(dim=(2, 3)), contrast.log(), sharpness.log()])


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


def _mlp() -> nn.Module:
    def layer() -> nn.Module:
        return nn.Sequential(nn.LazyLinear(HIDDEN_WIDTH), nn.GELU())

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
    if isinstance(backbone, Timm):
        blocks, least_matrices = backbone.stages(), 2
    else:
        children = [child.parameters() for child in backbone.children()]
        found = map(list, [backbone.parameters(recurse=False), *children])
        blocks, least_matrices = [block for block in found if block], 1
    # A final norm or projection is no stage, and goes with the one before it.
    while len(blocks) > 1 and sum(p.ndim > 1 for p in blocks[-1]) < least_matrices:
        blocks[-2:] = [blocks[-2] + blocks[-1]]
    return blocks
