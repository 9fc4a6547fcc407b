"""Pairs of samples whose features should agree: a sample and itself, or a neighbour."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sksom._base.types import Array

_SAMPLES_PER_NEIGHBOR = 25
_BLOCK_ROWS = 1024


def directions(values: Tensor) -> Tensor:
    """Return samples as unit vectors from their mean, so that spaces weigh the same."""
    values = values.flatten(1).float()
    return functional.normalize(values - values.mean(dim=0))


def find_neighbors(points: Tensor, count: int) -> Array:
    """Return each point's own position, and then those of its nearest others."""
    count = min(count, len(points) // _SAMPLES_PER_NEIGHBOR)
    norms = points.square().sum(dim=1)
    nearest = [
        torch.addmm(norms, block, points.T, alpha=-2).topk(1 + count, largest=False).indices
        for block in points.split(_BLOCK_ROWS)
    ]
    neighbors = torch.cat(nearest).numpy(force=True)
    neighbors[:, 0] = np.arange(len(points))  # a duplicate may have come first
    return neighbors


def draw_pairs(
    neighbors: Array, size: int, share: float, rng: np.random.Generator
) -> Array:
    """Return samples, and then their partners: a neighbour for ``share`` of them."""
    first = rng.choice(len(neighbors), min(size, len(neighbors)), replace=False)
    ranks = np.ceil(rng.random(len(first)) * (neighbors.shape[1] - 1)).astype(np.intp)
    return np.r_[first, neighbors[first, ranks * (rng.random(len(first)) < share)]]
