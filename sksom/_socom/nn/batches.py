"""The features that each training step learns from."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sksom._base.types import Array
from sksom._socom.nn.encoders import Encoder
from sksom._socom.nn.feed import Feed
from sksom._socom.nn.heads import ResidualHead
from sksom._socom.nn.pairs import directions, draw_pairs, find_neighbors
from sksom._socom.params import DeepConfig

# A round takes its pairs from one pool, which bounds the search for neighbours.
_POOL_SAMPLES = 8192
_POOL_VALUES = 2**26
_ROUND_STEPS = 200
_NEIGHBORS = 5
_NEIGHBOR_SHARE = 0.5
# A frozen backbone's neighbours are better, and best along its main axes.
_FROZEN_NEIGHBORS = 20
_NEIGHBOR_AXES = 48
# Each augmented copy costs one more pass of the backbone.
_AUGMENTED_SAMPLES = 4096
_AUGMENTED_COPIES = 2
_AUGMENTED_NEIGHBOR_SHARE = 0.9


class FeatureBatch(NamedTuple):
    features: Tensor  # for the contrastive loss, the halves are pairs
    indices: Array


class Batches:
    """Yields batches without end. ``inputs`` are the head's, if the backbone is frozen."""

    def __init__(
        self,
        encoder: Encoder,
        feed: Feed,
        augmented: Feed,
        config: DeepConfig,
        inputs: Array | None,
        seed: int,
    ) -> None:
        self.encoder, self.feed, self.config, self.inputs = encoder, feed, config, inputs
        self.augmented, self.rng = augmented, np.random.default_rng(seed)

    def __iter__(self) -> Iterator[FeatureBatch]:
        if isinstance(head := self.encoder.head, ResidualHead):
            head.raise_trust(np.inf if self.config.needs_copies else len(self.feed.samples))
            if not self.config.warm:
                pool, design = self._draw(_POOL_SAMPLES), self.feed.design
                bands = design.channel_means if design.has_bands else None
                head.find_axes(self._inputs(pool), bands)
        if not self.config.agreement_weight:
            return self._plain()
        return self._paired() if self.inputs is None else self._paired_from_cache()

    def _plain(self) -> Iterator[FeatureBatch]:
        self.encoder.start_training()
        while True:
            indices = self._draw(self.config.batch_size)
            if self.inputs is None:
                yield FeatureBatch(self._features(self.feed.load(indices)), indices)
            else:
                yield FeatureBatch(self.encoder.project(self._inputs(indices)), indices)

    def _paired(self) -> Iterator[FeatureBatch]:
        size, augment = self.config.batch_size, self.augmented.augment
        trained = self.config.warm or isinstance(self.encoder.head, ResidualHead)
        affordable = _POOL_VALUES // self.feed.load(np.arange(1)).numel()
        while True:
            pool = self._draw(max(min(_POOL_SAMPLES, affordable), size))
            loaded = self.feed.load(pool)
            neighbors = self._neighbors(pool, loaded, trained)
            self.encoder.start_training()
            for _ in range(_ROUND_STEPS):
                pairs = draw_pairs(neighbors, size, _NEIGHBOR_SHARE, self.rng)
                if augment and not self.augmented.augment_first:
                    views = augment(loaded[pairs])
                else:
                    views = self.augmented.load(pool[pairs])
                yield FeatureBatch(self._features(views), pool[pairs])
            trained = True

    def _paired_from_cache(self) -> Iterator[FeatureBatch]:
        """Train the head on a frozen backbone's features, and those of any copies."""
        size, augments = self.config.batch_size, self.config.needs_copies
        pool = self._draw(max(_AUGMENTED_SAMPLES if augments else _POOL_SAMPLES, size))
        copies = range(_AUGMENTED_COPIES * augments)
        cache = torch.stack(
            [self._inputs(pool), *(self._encoded(pool, self.augmented) for _ in copies)]
        )
        if isinstance(head := self.encoder.head, ResidualHead):
            points = functional.normalize(head.coordinates(cache[0])[:, :_NEIGHBOR_AXES])
        else:
            points = directions(cache[0])
        neighbors = find_neighbors(points, _FROZEN_NEIGHBORS)
        share = _AUGMENTED_NEIGHBOR_SHARE if augments else 1.0
        self.encoder.start_training()
        while True:
            pairs = draw_pairs(neighbors, size, share, self.rng)
            chosen = self.rng.integers(len(cache), size=len(pairs))
            yield FeatureBatch(self.encoder.project(cache[chosen, pairs]), pool[pairs])

    def _neighbors(self, pool: Array, loaded: Tensor, trained: bool) -> Array:
        if self.config.kind == "table":
            return find_neighbors(loaded, _NEIGHBORS)
        # Pixels and features err in different ways, but a photo's pixels say little.
        spaces = [loaded] if self.config.kind == "figures" else []
        if trained:
            with torch.no_grad():
                spaces.append(self.encoder.project(self._encoded(pool, self.feed)))
        if not spaces:
            return np.arange(len(pool))[:, None]
        return find_neighbors(torch.cat([*map(directions, spaces)], dim=1), _NEIGHBORS)

    def _draw(self, size: int) -> Array:
        n_samples = len(self.feed.samples)
        return np.sort(self.rng.choice(n_samples, min(size, n_samples), replace=False))

    def _features(self, batch: Tensor) -> Tensor:
        return self.encoder.project(self._through_backbone(batch))

    def _inputs(self, indices: Array) -> Tensor:
        if self.inputs is None:
            return self._encoded(indices, self.feed)
        return torch.from_numpy(self.inputs[indices]).to(self.feed.device)

    def _encoded(self, pool: Array, feed: Feed) -> Tensor:
        self.encoder.eval()
        return torch.cat([*feed.map(self._through_backbone, pool)])

    def _through_backbone(self, batch: Tensor) -> Tensor:
        with self._mixed_precision():
            return self.encoder(batch)[0]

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
