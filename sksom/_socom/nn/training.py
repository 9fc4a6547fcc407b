"""Training an encoder and a codebook together."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from sksom._backends.array.smoothing import Smoother
from sksom._backends.array.torch import TorchArrays
from sksom._base.types import Array
from sksom._socom.nn.batches import Batches
from sksom._socom.nn.encoders import Encoder, seeded_globals
from sksom._socom.nn.loss import contrastive_loss, map_loss
from sksom._socom.params import DeepConfig

_WARM_UP_SHARE = 0.15
# The codebook has to keep up with features that move.
_CODEBOOK_SPEED = 10
_NORM_STEPS = 10  # the memory of batch normalisation's moving average
# A GPU has to stop whenever the host looks at the loss.
_CHECK_STEPS = 20
_HISTORY = ("loss", "map_loss", "agreement_loss", "feature_variance")


class Trained(NamedTuple):
    codebook: Array
    history: dict[str, Array]


def train(
    batches: Batches,
    radii: Iterable[float],
    codes: Tensor | None,
    start: Array | None,
    seed: int,
) -> Trained:
    """Change the encoder in place, and return the codebook that learned with it.

    ``codes`` are what level groups add to each sample's features.
    """
    encoder, feed, config = batches.encoder, batches.feed, batches.config
    codebook = torch.empty(config.grid.n_units, encoder.n_features, dtype=torch.float32)
    if start is None:
        nn.init.xavier_uniform_(codebook, generator=torch.Generator().manual_seed(seed))
    else:
        codebook.copy_(torch.tensor(start))
    codebook = codebook.to(feed.device).requires_grad_()
    optimizer, pace = _optimizer(encoder, codebook, config)
    records, used_radii = [], []
    arrays, stream = TorchArrays(np.dtype(np.float32), feed.device), iter(batches)
    # Dropout and the user's augmentations draw from the global generators.
    with seeded_globals(seed, feed.device), torch.enable_grad():
        for step, radius in enumerate(radii):
            if step < _NORM_STEPS:  # or a short fit would keep the initial statistics
                encoder.set_norm_momentum(1 / (step + 1))
            features, indices = next(stream)
            placed = features if codes is None else normalize(features + codes[indices])
            neighborhood = config.grid.neighborhood(radius)
            on_map = map_loss(placed, codebook, Smoother.of(neighborhood, arrays))
            contrastive = torch.zeros_like(on_map)
            if config.agreement_weight:
                contrastive = contrastive_loss(features, config.temperature)
            loss = config.map_weight * on_map + config.agreement_weight * contrastive
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            pace.step()
            variance = placed.var(dim=0, correction=0).sum()
            records.append(torch.stack([loss, on_map, contrastive, variance]).detach())
            used_radii.append(radius)
            if step % _CHECK_STEPS == 0:
                _check_finite(loss, step)
    _check_finite(loss + codebook.sum(), step)
    columns = torch.stack(records).numpy(force=True).T.astype(np.float64)
    history = dict(zip(_HISTORY, columns, strict=True), radius=np.array(used_radii))
    return Trained(codebook.numpy(force=True), history)


def _check_finite(value: Tensor, step: int) -> None:
    if not value.isfinite():
        raise ValueError(f"Training diverged by step {step}. Lower learning_rate.")


def _optimizer(
    encoder: Encoder, codebook: Tensor, config: DeepConfig
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    """Return the optimiser, with a learning rate that rises and then falls to 0."""
    rate, adam = config.learning_rate, config.solver == "adam"
    backbone = [p for p in encoder.backbone.parameters() if p.requires_grad]
    groups: list[dict] = [
        {"params": backbone, "lr": rate * config.backbone_speed},
        {"params": list(encoder.head.parameters()) if encoder.head else []},
        {"params": [codebook], "lr": _CODEBOOK_SPEED * rate if adam else rate},
    ]
    optimizer: torch.optim.Optimizer
    if adam:
        optimizer = torch.optim.AdamW(groups, rate, (config.momentum, 0.999), fused=True)
    else:
        optimizer = torch.optim.SGD(groups, rate, config.momentum)

    def factor(step: int) -> float:
        progress = (step + 0.5) / config.max_iter
        falling = max(progress - _WARM_UP_SHARE, 0) / (1 - _WARM_UP_SHARE)
        return min(progress / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * falling)) / 2

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
