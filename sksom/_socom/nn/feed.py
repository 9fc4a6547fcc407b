"""Load samples for an encoder, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sksom._core.types import Array
from sksom._input.images import Samples
from sksom._socom.nn.augmentations import Augmentation, make_augmentation

# The most values in one batch, before and after resizing.
_BATCH_VALUES = 2**21
_BATCH_SAMPLES = 1024


@dataclass(frozen=True)
class Feed:
    """Loads samples onto a device. Images larger than ``input_size`` shrink at once."""

    samples: Samples
    input_size: tuple[int, ...] | None
    device: torch.device
    dtype: torch.dtype = torch.float32
    augment: Augmentation | None = None
    # Users' augmentations get images at their own size. Ours save time by coming second.
    augment_first: bool = False

    def augmented(self, views: Any, seed: int) -> "Feed":
        return replace(
            self, augment=make_augmentation(views, seed), augment_first=callable(views)
        )

    def load(self, indices: Array) -> Tensor:
        return torch.cat([self._load(part) for part in self._parts(indices)])

    def map(self, function: Callable[[Tensor], Tensor], indices: Array) -> Iterator[Tensor]:
        """Apply a function to the samples, a batch at a time."""
        for part in self._parts(indices):
            with torch.no_grad():
                result = function(self._load(part))
            yield result

    def _parts(self, indices: Array) -> list[Array]:
        values = max(self.samples.X[0].size, 3 * int(np.prod(self.input_size or 0)))
        size = int(np.clip(_BATCH_VALUES // values, 1, _BATCH_SAMPLES))
        return np.split(indices, range(size, len(indices), size))

    def _load(self, indices: Array) -> Tensor:
        batch = torch.from_numpy(self.samples.batch(indices)).to(self.dtype)
        batch = batch.contiguous().to(self.device)
        if self.augment and self.augment_first:
            return self._shrunk(self.augment(batch))
        return self.augment(self._shrunk(batch)) if self.augment else self._shrunk(batch)

    def _shrunk(self, batch: Tensor) -> Tensor:
        if not self.input_size or batch.shape[2:].numel() <= np.prod(self.input_size):
            return batch
        return functional.interpolate(
            batch, self.input_size, mode="bilinear", antialias=True
        )
