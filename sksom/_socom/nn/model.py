"""Train and apply an encoder. Arguments and results are NumPy arrays."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from sksom._base.devices import device_for_answers, find_device
from sksom._base.torch_state import plain_torch
from sksom._base.types import Array
from sksom._images.samples import Samples
from sksom._socom.level_groups import LevelGroups, find_level_groups
from sksom._socom.network import Encoded, Network
from sksom._socom.nn.batches import Batches
from sksom._socom.nn.encoders import Encoder, build_encoder, levels_of
from sksom._socom.nn.feed import Feed
from sksom._socom.nn.timm_models import completed
from sksom._socom.nn.training import train
from sksom._socom.params import BUILT_IN, DeepConfig, Design

_HEAD_ROWS = 4096
_QUIET = {"disable": True}


class Learned(NamedTuple):
    network: Network
    codebook: Array
    history: dict[str, Array]
    encoded: Encoded  # the training samples


def learn(
    samples: Samples,
    config: DeepConfig,
    radii: Callable[[], Iterable[float]],
    module: Any,
    device: str,
    seed: int,
    start: tuple[Network, Array] | None,
) -> Learned:
    """Train a new encoder, or go on from a network and its codebook."""
    place, design, groups = find_device(device), config.design, None
    with plain_torch(place):
        if start:
            (design, _, groups), encoder = start[0], _restored(start[0], module)
        else:
            if design.backbone not in (None, *BUILT_IN):
                design = completed(design, config.wanted_side)
            encoder = build_encoder(design, module, pretrained=config.pretrained, seed=seed)
        encoder.freeze(config.trainable)
        encoder.eval().move_to(place, torch.float32)
        feed = Feed(samples, design, place)

        # All images are read once before training. For a frozen backbone, that is all.
        inputs = summaries = codes = None
        if encoder.is_frozen:
            inputs, summaries = _over_all(feed, encoder, config.progress_bar)
        if design.n_levels and design.embedding_size:
            means = _channel_means(feed, summaries, config.progress_bar)
            groups = groups if start else find_level_groups(means, design.embedding_size)
            codes = groups and torch.from_numpy(groups.codes_of(means)).to(place)
        augmented = feed.augmented(config.views, seed, groups)
        batches = Batches(encoder, feed, augmented, config, inputs, seed)
        codebook, history = train(batches, radii(), codes, start and start[1], seed)

        weights = {
            name: np.array(values.numpy(force=True), order="C")
            for name, values in encoder.eval().state_dict().items()
        }
        network = Network(design, weights, groups)
        if inputs is not None and design.n_levels:
            encoded = _finished(
                _projected(encoder, inputs, place), summaries, groups, design
            )
        elif design.n_levels:
            encoded = _encoded(feed, encoder, groups, config.progress_bar)
    if not design.n_levels:  # a table may ask for more precision than training has
        encoded = load(network, module, device, samples.dtype).encode(samples)
    return Learned(network, codebook, history, encoded)


@dataclass(frozen=True)
class Loaded:
    """An encoder that is ready to answer."""

    encoder: Encoder
    level_groups: LevelGroups | None
    place: torch.device
    dtype: torch.dtype

    def encode(
        self, samples: Samples, views: str | None = None, progress_bar: Any = _QUIET
    ) -> Encoded:
        """Encode the samples, or one fixed augmented copy of each."""
        design = self.encoder.design
        feed = Feed(samples, design, self.place, self.dtype)
        if views is not None:
            feed = feed.augmented(views, 0, self.level_groups)
        with plain_torch(self.place):
            return _encoded(feed, self.encoder, self.level_groups, progress_bar)


def load(network: Network, module: Any, device: str, precision: np.dtype) -> Loaded:
    # A user's module may be written for float32 alone.
    double = precision == np.float64 and network.design.backbone == "mlp"
    place, dtype = device_for_answers(device), torch.float64 if double else torch.float32
    if place.type == "mps" and double:
        place = torch.device("cpu")
    with plain_torch(place):
        encoder = _restored(network, module)
        encoder.eval().move_to(place, dtype)
    return Loaded(encoder, network.level_groups, place, dtype)


def _restored(network: Network, module: Any) -> Encoder:
    if network.design.backbone is None and not hasattr(module, "state_dict"):
        raise ValueError(
            "The map was fitted with a module as encoder. Put it back, or refit."
        )
    encoder = build_encoder(network.design, module)
    encoder.load_state_dict({n: torch.tensor(a) for n, a in network.weights.items()})
    return encoder


def _over_all(
    feed: Feed, function: Callable[[Tensor], Iterable[Tensor]], progress_bar: Any
) -> list[Array]:
    """Return a function's results for all samples, each in an array on the host."""
    n_samples, done = len(feed.samples), 0
    results: list[Array] = []
    with tqdm(None, "Encoding", n_samples, **progress_bar) as bar:
        for tensors in feed.map(function, np.arange(n_samples)):
            parts = [tensor.numpy(force=True) for tensor in tensors]
            if not all(np.isfinite(part).all() for part in parts):
                raise ValueError(
                    "The encoder gives NaN or infinity. Lower learning_rate, or check it."
                )
            results = results or [np.empty((n_samples, p.shape[1]), p.dtype) for p in parts]
            for result, part in zip(results, parts, strict=True):
                result[done : done + len(part)] = part
            done += len(part)
            bar.update(len(part))
    return results


def _channel_means(feed: Feed, summaries: Array | None, progress_bar: Any) -> Array:
    if summaries is None:
        (summaries,) = _over_all(feed, lambda batch: [levels_of(batch)], progress_bar)
    return summaries[:, feed.design.channel_means]


def _projected(encoder: Encoder, inputs: Array, place: torch.device) -> Array:
    with torch.no_grad():
        parts = torch.from_numpy(inputs).split(_HEAD_ROWS)
        return np.vstack([encoder.project(p.to(place)).numpy(force=True) for p in parts])


def _encoded(
    feed: Feed, encoder: Encoder, groups: LevelGroups | None, progress_bar: Any
) -> Encoded:
    def answer(batch: Tensor) -> list[Tensor]:
        inputs, summaries = encoder(batch)
        return [encoder.project(inputs), *[summaries] * bool(feed.design.n_levels)]

    features, *summaries = _over_all(feed, answer, progress_bar)
    features = features.astype(feed.samples.dtype, copy=False)
    return _finished(features, summaries[0] if summaries else None, groups, feed.design)


def _finished(
    features: Array, summaries: Array | None, groups: LevelGroups | None, design: Design
) -> Encoded:
    if groups and summaries is not None:
        features = features + groups.codes_of(summaries[:, design.channel_means])
        features /= np.linalg.norm(features, axis=1, keepdims=True)
    return Encoded(features, summaries)
