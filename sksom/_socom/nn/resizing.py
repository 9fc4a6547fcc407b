"""Resize batches of images, on their device and in their precision."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_LANCZOS_LOBES = 3


def resized(images: Tensor, size: tuple[int, ...], enlarging: str) -> Tensor:
    """Shrink with antialiasing, or enlarge by "bilinear" or "lanczos"."""
    if images.shape[2:] == size:
        return images
    shrinks = images.shape[2:].numel() > math.prod(size)
    if shrinks or enlarging == "bilinear":
        return functional.interpolate(images, size, mode="bilinear", antialias=shrinks)
    # A network that learned on sharp photos mistakes the creases of bilinear for content.
    down, across = (
        _lanczos_weights(own, wanted, images)
        for own, wanted in zip(images.shape[2:], size, strict=True)
    )
    low, high = (extreme((1, 2, 3), keepdim=True) for extreme in (images.amin, images.amax))
    return (down @ images @ across.T).clamp(low, high)


def _lanczos_weights(own: int, wanted: int, like: Tensor) -> Tensor:
    new, old = (
        torch.arange(n, dtype=like.dtype, device=like.device) for n in (wanted, own)
    )
    offsets = ((new[:, None] + 0.5) * own / wanted - 0.5 - old) / max(own / wanted, 1)
    weights = offsets.sinc() * (offsets / _LANCZOS_LOBES).sinc()
    weights = weights * (offsets.abs() < _LANCZOS_LOBES)
    return weights / weights.sum(dim=1, keepdim=True)
