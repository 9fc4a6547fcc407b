"""Augmentations: random distortions that leave a sample the same kind of thing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Augmentation = Callable[[Tensor], Tensor]

# Stronger bending suits handwriting, but erases what tells aligned objects apart.
_ANGLE = 0.22
_SHEAR = 0.2
_ZOOM = 0.25
_STRETCH = 0.05
_SHIFT = 0.15
_BEND = 0.04
_LOG_GAMMA = 0.9
_FADING = 0.6
_PATCH_SIDE = 0.5


class Augmentations:
    """The built-in augmentations. They draw on the host, so all devices agree."""

    def __init__(self, seed: int, keep_levels: bool) -> None:
        """``keep_levels`` leaves colour and brightness alone, and only moves pixels."""
        self._keep_levels = keep_levels
        self._generator = torch.Generator().manual_seed(seed)

    def figures(self, images: Tensor) -> Tensor:
        """Bend, fade and partly hide a figure. A mirrored one could be another."""
        count, _, height, width = images.shape
        background = images[..., :: max(height - 1, 1), :: max(width - 1, 1)].flatten(2)
        background = background.sort().values[..., len(background[0, 0]) // 2, None, None]
        angle, shear, zoom, stretch, *shift = self._uniform(
            images, _ANGLE, _SHEAR, _ZOOM, _STRETCH, _SHIFT, _SHIFT
        )
        wide, high = (zoom + stretch).exp(), (zoom - stretch).exp()
        cos, sin = angle.cos(), angle.sin()
        places = _places(
            images,
            [wide * cos, wide * (shear - sin), shift[0], high * sin, high * cos, shift[1]],
        )
        bends = _BEND * self._normal(images, (count, 2, 4, 4))
        bends = functional.interpolate(
            bends, (height, width), mode="bilinear", align_corners=True
        )
        figure = functional.grid_sample(
            images - background, places + bends.permute(0, 2, 3, 1), align_corners=False
        )
        if self._keep_levels:
            return background + figure * ~self._patches(images)
        gamma, gain = self._uniform(images, _LOG_GAMMA, _FADING / 2)[..., None, None, None]
        faded = figure.abs().clamp(1e-6, 1) ** gamma.exp() * (1 - _FADING / 2 + gain)
        return background + figure.sign() * faded * ~self._patches(images)

    def photos(self, images: Tensor) -> Tensor:
        """Crop, mirror, and change saturation and brightness."""
        crop, mirror, across, down, saturation, brightness = self._uniform(
            images, 0.175, 1, 1, 1, 0.5, 0.3
        )
        side, zero = 0.825 + crop, torch.zeros_like(crop)
        places = _places(
            images,
            [
                side.copysign(mirror),
                zero,
                across * (1 - side),
                zero,
                side,
                down * (1 - side),
            ],
        )
        images = functional.grid_sample(images, places.clamp(-1, 1), align_corners=True)
        if self._keep_levels:
            return images
        gray = images.mean(dim=1, keepdim=True)
        images = gray + (images - gray) * (1 + saturation[:, None, None, None])
        return (images * (1 + brightness[:, None, None, None])).clamp(0, 1)

    def table(self, rows: Tensor) -> Tensor:
        """Add noise, and swap in some of another row's values."""
        # Among few columns, a single swap would move a row to another cluster.
        share = min(max(rows.shape[1] - 8, 0) / 100, 0.2)
        swapped = torch.rand(rows.shape, generator=self._generator).to(rows.device) < share
        others = torch.randperm(len(rows), generator=self._generator).to(rows.device)
        return rows.where(~swapped, rows[others]) + 0.1 * self._normal(rows, rows.shape)

    def _patches(self, images: Tensor) -> Tensor:
        """Return a mask of one random square for each image."""
        area, *center = self._uniform(images, 0.5, 1, 1)[..., None]
        down, across = (
            (torch.linspace(-1, 1, size, device=images.device) - at).abs()
            < _PATCH_SIDE * (0.5 + area).sqrt()
            for size, at in zip(images.shape[2:], center, strict=True)
        )
        return down[:, None, :, None] & across[:, None, None, :]

    def _uniform(self, batch: Tensor, *limits: float) -> Tensor:
        """Return, for each limit, a number within plus or minus that for each sample."""
        values = 2 * torch.rand(len(limits), len(batch), generator=self._generator) - 1
        return (values * torch.tensor(limits)[:, None]).to(batch)

    def _normal(self, batch: Tensor, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(batch)


def make_augmentation(views: Any, seed: int, *, keep_levels: bool = False) -> Augmentation:
    """Return the named built-in augmentation, or the user's with checks around it."""
    if isinstance(views, str):
        return getattr(Augmentations(seed, keep_levels), views)

    # torchvision would distort a whole batch in one and the same way.
    parts = views.modules() if isinstance(views, torch.nn.Module) else [views]
    singly = any(type(part).__module__.startswith("torchvision") for part in parts)

    def augment(batch: Tensor) -> Tensor:
        batch = batch.clone()
        result = torch.stack([*map(views, batch)]) if singly else views(batch)
        alike = isinstance(result, Tensor) and result.ndim == batch.ndim
        if not alike or result.shape[:2] != batch.shape[:2]:
            raise ValueError(
                f"views must return a tensor like the one it is given, {tuple(batch.shape)}"
                f", but returned {getattr(result, 'shape', type(result))}."
            )
        result = result.to(batch)
        if result.shape == batch.shape:
            return result
        return functional.interpolate(result, batch.shape[2:], mode="bilinear")

    return augment


def _places(images: Tensor, affine: list[Tensor]) -> Tensor:
    """Return the sampling grid of an affine warp, given six numbers for each image."""
    matrices = torch.stack(affine, dim=1).view(-1, 2, 3)
    return functional.affine_grid(matrices, list(images.shape), align_corners=False)
