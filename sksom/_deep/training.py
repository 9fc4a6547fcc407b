"""Training an encoder and a codebook together."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from sksom._backends.torch_smoothing import Smoother
from sksom._core.types import Array
from sksom._deep.batches import Batches
from sksom._deep.encoders import Encoder, seeded_globals
from sksom._deep.feed import Feed
from sksom._deep.loss import agreement_loss, map_loss
from sksom._recipe import Recipe

_WARM_UP_SHARE = 0.15
# The codebook has to keep up with features that move.
_CODEBOOK_SPEED = 10
# Batch normalisation averages over about this many steps.
_NORM_STEPS = 10
_HISTORY = ("loss", "map_loss", "agreement_loss", "feature_variance")


class Trained(NamedTuple):
    codebook: Array
    history: dict[str, Array]


def train(encoder: Encoder, feed: Feed, recipe: Recipe, seed: int) -> Trained:
    """Change the encoder in place, and return the codebook that learned with it."""
    codebook = nn.init.xavier_uniform_(
        torch.empty(recipe.grid.n_units, encoder.n_features, dtype=torch.float32),
        generator=torch.Generator().manual_seed(seed),
    )
    codebook = codebook.to(feed.device).requires_grad_()
    encoder.freeze(recipe.trainable)
    encoder.move_to(feed.device, torch.float32)
    optimizer, pace = _optimizer(encoder, codebook, recipe)
    radii = [recipe.radius(step) for step in range(recipe.max_iter)]
    records = torch.zeros(
        len(radii), len(_HISTORY), dtype=torch.float32, device=feed.device
    )
    batches = iter(Batches(encoder, feed, recipe, seed))
    # Dropout and the user's views draw from the global generators.
    with seeded_globals(seed, feed.device), torch.enable_grad():
        for step, radius in enumerate(tqdm(radii, "SOCOM", **recipe.progress_bar)):
            if step < _NORM_STEPS:  # or a short fit would keep the initial statistics
                encoder.set_norm_momentum(1 / (step + 1))
            features = next(batches)
            hood = recipe.grid.neighborhood(radius)
            on_map = map_loss(
                features, codebook, Smoother(hood, features.dtype, feed.device)
            )
            agreement = torch.zeros_like(on_map)
            if recipe.agreement_weight:
                agreement = agreement_loss(features, recipe.temperature)
            loss = recipe.map_weight * on_map + recipe.agreement_weight * agreement
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            pace.step()
            variance = features.var(dim=0, correction=0).sum()
            records[step] = torch.stack([loss, on_map, agreement, variance]).detach()
            # Seldom, since a GPU would have to stop for it.
            if (step % 20 == 0 or step == len(radii) - 1) and not loss.isfinite():
                raise ValueError(f"Training diverged by step {step}. Lower learning_rate.")
    history = dict(zip(_HISTORY, records.numpy(force=True).T.astype(float), strict=True))
    return Trained(codebook.numpy(force=True), history | {"radius": np.array(radii)})


def _optimizer(
    encoder: Encoder, codebook: Tensor, recipe: Recipe
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    """Return the optimiser, with a learning rate that rises and then falls to 0."""
    rate, adam = recipe.learning_rate, recipe.solver == "adam"
    groups: list[dict] = [
        {"params": [p for p in encoder.parameters() if p.requires_grad]},
        {"params": [codebook], "lr": _CODEBOOK_SPEED * rate if adam else rate},
    ]
    optimizer: torch.optim.Optimizer
    if adam:
        optimizer = torch.optim.AdamW(groups, rate, (recipe.momentum, 0.999), fused=True)
    else:
        optimizer = torch.optim.SGD(groups, rate, recipe.momentum)

    def factor(step: int) -> float:
        progress = (step + 0.5) / recipe.max_iter
        falling = max(progress - _WARM_UP_SHARE, 0) / (1 - _WARM_UP_SHARE)
        return min(progress / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * falling)) / 2

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
