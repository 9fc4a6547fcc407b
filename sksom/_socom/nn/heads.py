"""Heads, which put a backbone's features on a sphere of few dimensions."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN_WIDTH = 256
_MOST_AXES = 384
_DROPOUT = 0.3
# Few samples have no neighbours to learn from, and would only be pushed apart. What the
# head learns counts from the first number on, and in full from the second.
_TRUSTED_SAMPLES = (100, 250)


def plain_head(n_inputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(n_inputs, HIDDEN_WIDTH, bias=False),
        nn.BatchNorm1d(HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(HIDDEN_WIDTH, size),
    )


class ResidualHead(nn.Module):
    """Adds what it learns to the main axes of features that are good already.

    It takes summaries, whose last ``n_levels`` values are not the backbone's.
    """

    center: Tensor
    axes: Tensor
    trust: Tensor

    def __init__(self, n_inputs: int, n_levels: int, size: int) -> None:
        super().__init__()
        n_axes = max(min(n_inputs, _MOST_AXES), size)
        self.n_levels, self.size = n_levels, size
        self.register_buffer("center", torch.zeros(n_inputs))
        self.register_buffer("axes", torch.zeros(n_inputs, n_axes))
        self.register_buffer("trust", torch.zeros(()))
        self.learned = nn.Sequential(nn.Dropout(_DROPOUT), plain_head(n_axes, size))

    def forward(self, summaries: Tensor) -> Tensor:
        coordinates = self.coordinates(summaries)
        given = functional.normalize(coordinates[:, : self.size])
        learned = functional.normalize(self.learned(coordinates))
        return given + self.trust * learned + 1e-6  # equal images need a direction too

    def coordinates(self, summaries: Tensor) -> Tensor:
        return functional.normalize((summaries - self.center) @ self.axes)

    def raise_trust(self, n_samples: float) -> None:
        self.trust.clamp_(min=float(np.interp(n_samples, _TRUSTED_SAMPLES, (0, 1))))

    def find_axes(self, summaries: Tensor, bands: slice | None) -> None:
        """Take the principal axes. The means of any bands count as much as the backbone."""
        values = summaries.cpu().double()
        center, weights = values.mean(dim=0), torch.ones_like(values[0])
        first = len(weights) - self.n_levels
        weights[first:] = 0
        variances = values.var(dim=0, correction=0)
        if bands and (of_means := variances[bands].sum()) > 0:
            weights[bands] = (variances[:first].sum() / of_means).sqrt()
        _, strengths, axes = torch.linalg.svd((values - center) * weights, False)
        # What is left of equal images is rounding.
        axes = axes[strengths > 1e-5 * len(values) ** 0.5][: self.axes.shape[1]]
        self.center.copy_(center)
        self.axes.zero_()[:, : len(axes)].copy_((axes * weights).T)
