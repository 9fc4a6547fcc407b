"""The map's loss, and the contrastive loss that keeps it from collapsing the features."""

import torch
from torch import Tensor
from torch.nn import functional

from sksom._backends.array.smoothing import Smoother


def map_loss(features: Tensor, codebook: Tensor, smoother: Smoother) -> Tensor:
    """Return eq. 2: half the neighbourhood's mean squared distance, at eq. 1's BMU."""
    # Expanding the square moves the smoothing from every row onto the codebook.
    norms = codebook.square().sum(dim=1, keepdim=True)
    squared = smoother.average(norms).T - 2 * features @ smoother.average(codebook).T
    return (features.square().sum(dim=1) + squared.min(dim=1).values).mean() / 2


def contrastive_loss(features: Tensor, temperature: float) -> Tensor:
    """Return the NT-Xent loss, with the batch's two halves as positive pairs."""
    directions = functional.normalize(features)
    rows = torch.arange(len(features), device=features.device)
    similarities = directions @ directions.T / temperature
    similarities = similarities.masked_fill(rows == rows[:, None], -torch.inf)
    return functional.cross_entropy(similarities, rows.roll(len(features) // 2))
