"""Load samples for an encoder, a batch at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from sksom._base.types import Array
from sksom._images.samples import Samples, Slab
from sksom._socom.level_groups import LevelGroups
from sksom._socom.nn.augmentations import Augmentation, make_augmentation
from sksom._socom.nn.resizing import resized
from sksom._socom.params import Design

Result = TypeVar("Result")

# The most values in one batch, at the size that the backbone gets.
_BATCH_VALUES = 2**21
_BATCH_SAMPLES = 1024


@dataclass(frozen=True)
class Feed:
    """Loads samples onto a device. Images larger than the backbone's shrink at once."""

    samples: Samples
    design: Design
    device: torch.device
    dtype: torch.dtype = torch.float32
    augment: Augmentation | None = None
    # Users' augmentations get images at their own size. Ours save time by coming second.
    augment_first: bool = False

    def augmented(self, views: Any, seed: int, groups: LevelGroups | None) -> "Feed":
        keep_levels = self.design.has_bands or groups is not None
        augment = make_augmentation(views, seed, keep_levels=keep_levels)
        return replace(self, augment=augment, augment_first=callable(views))

    def load(self, indices: Array) -> Tensor:
        batch = torch.cat([self._converted(slab) for slab in self.samples.slabs(indices)])
        return self.augment(batch) if self.augment and not self.augment_first else batch

    def map(self, function: Callable[[Tensor], Result], indices: Array) -> Iterator[Result]:
        """Apply a function to the samples, a batch at a time."""
        count, *size = self.design.sample_shape
        values = max(count, 3) * math.prod(self.design.input_size or size)
        step = int(np.clip(_BATCH_VALUES // values, 1, _BATCH_SAMPLES))
        for part in np.split(indices, range(step, len(indices), step)):
            with torch.no_grad():
                result = function(self.load(part))
            yield result

    def _converted(self, slab: Slab) -> Tensor:
        if self.samples.form.is_image:
            batch = self._pixels(slab)
        else:
            batch = torch.from_numpy(self.samples.scaled(slab)).to(self.dtype)
            batch = batch.contiguous().to(self.device)
        if self.augment and self.augment_first:
            batch = self.augment(batch)
        if not self.samples.form.is_image:
            return batch
        own = self.design.sample_shape[1:]
        size = min(own, self.design.input_size or own, key=math.prod)
        return resized(batch, size, self.design.enlarging)

    def _pixels(self, slab: Slab) -> Tensor:
        """Return images from 0 to 1. They travel to the device in their own type."""
        (pixels, gain), form = slab, self.samples.form
        offset = float(form.offset[0]) / gain
        if not np.can_cast(pixels.dtype, np.float32):  # it would round away a small range
            pixels, offset = (pixels - offset).astype(np.float32), 0.0
        # torch reads neither foreign byte orders nor, on every device, 16 unsigned bits.
        portable = np.uint8 if pixels.dtype == np.uint8 else np.float32
        batch = torch.from_numpy(np.require(pixels, portable, ["C", "W"])).to(self.device)
        batch = (batch.to(self.dtype) - offset).mul_(gain * form.levels / form.scale)
        return batch.add_(0.501).floor_().div_(form.levels).clamp_(-form.limit, form.limit)
