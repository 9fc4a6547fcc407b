"""The features that each training step learns from."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from sksom._core.types import Array
from sksom._socom.nn.encoders import Encoder
from sksom._socom.nn.feed import Feed
from sksom._socom.nn.pairs import directions, draw_pairs, find_neighbors
from sksom._socom.params import DeepConfig

# A round takes its pairs from one pool, which bounds the search for neighbours.
_POOL_SAMPLES, _POOL_VALUES, _ROUND_STEPS = 8192, 2**26, 200
_NEIGHBORS, _NEIGHBOR_SHARE = 5, 0.5
# A frozen backbone's neighbours are better, and its few augmentations teach less.
_FROZEN_POOL_SAMPLES, _FROZEN_AUGMENTATIONS = 4096, 2
_FROZEN_NEIGHBORS, _FROZEN_NEIGHBOR_SHARE = 20, 0.9


class Batches:
    """Yields features without end. For the contrastive loss, the halves are pairs."""

    def __init__(self, encoder: Encoder, feed: Feed, config: DeepConfig, seed: int) -> None:
        self.encoder, self.feed, self.config = encoder, feed, config
        self.rng = np.random.default_rng(seed)
        self.augmented = feed.augmented(config.views, seed)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.config.agreement_weight:
            return self._plain()
        learning = any(p.requires_grad for p in self.encoder.backbone.parameters())
        return self._paired() if learning else self._paired_from_cache()

    def _plain(self) -> Iterator[Tensor]:
        self.encoder.start_training()
        while True:
            yield self._features(self.feed.load(self._draw(self.config.batch_size)))

    def _paired(self) -> Iterator[Tensor]:
        size, trained = self.config.batch_size, False
        affordable = _POOL_VALUES // self.feed.load(np.arange(1)).numel()
        while True:
            pool = self._draw(max(min(_POOL_SAMPLES, affordable), size))
            neighbors = self._neighbors(pool, trained)
            self.encoder.start_training()
            for _ in range(_ROUND_STEPS):
                pairs = draw_pairs(neighbors, size, _NEIGHBOR_SHARE, self.rng)
                yield self._features(self.augmented.load(pool[pairs]))
            trained = True

    def _paired_from_cache(self) -> Iterator[Tensor]:
        """Train the head on a frozen backbone's features of a few augmented copies."""
        size = self.config.batch_size
        pool = self._draw(max(_FROZEN_POOL_SAMPLES, size))
        feeds = [self.feed] + [self.augmented] * _FROZEN_AUGMENTATIONS
        cache = torch.stack([self._describe(pool, feed) for feed in feeds])
        neighbors = find_neighbors(directions(cache[0]), _FROZEN_NEIGHBORS)
        self.encoder.start_training()
        while True:
            pairs = draw_pairs(neighbors, size, _FROZEN_NEIGHBOR_SHARE, self.rng)
            chosen = self.rng.integers(len(cache), size=len(pairs))
            yield self.encoder.project(cache[chosen, pairs])

    def _neighbors(self, pool: Array, trained: bool) -> Array:
        if self.config.kind == "table":
            return find_neighbors(self.feed.load(pool), _NEIGHBORS)
        # Pixels and features err in different ways, but a photo's pixels say little.
        spaces = [self.feed.load(pool)] if self.config.kind == "figures" else []
        if trained:
            with torch.no_grad():
                spaces.append(self.encoder.project(self._describe(pool, self.feed)))
        if not spaces:
            return np.arange(len(pool))[:, None]
        return find_neighbors(torch.cat([*map(directions, spaces)], dim=1), _NEIGHBORS)

    def _draw(self, size: int) -> Array:
        n_samples = len(self.feed.samples)
        return np.sort(self.rng.choice(n_samples, min(size, n_samples), replace=False))

    def _features(self, batch: Tensor) -> Tensor:
        with self._mixed_precision():
            features = self.encoder.describe(batch)
        return self.encoder.project(features.float())

    def _describe(self, pool: Array, feed: Feed) -> Tensor:
        def describe(batch: Tensor) -> Tensor:
            with self._mixed_precision():
                return self.encoder.describe(batch).float()

        self.encoder.eval()
        return torch.cat([*feed.map(describe, pool)])

    def _mixed_precision(self) -> AbstractContextManager:
        """Use bfloat16 where the hardware has it. Emulated, it is slower than float32."""
        device = self.feed.device
        if device.type == "cuda":
            native = torch.cuda.get_device_capability(device)[0] >= 8
        else:
            native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001
        if not native or self.config.kind == "table":
            return nullcontext()
        return torch.autocast(device.type, torch.bfloat16)
