"""Train and apply an encoder. Arguments and results are NumPy arrays."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from sksom._backends.devices import device_for_answers, find_device
from sksom._backends.torch_state import plain_torch
from sksom._core.types import Array
from sksom._input.images import Samples
from sksom._socom.nn.encoders import build_encoder, fixed_input_size
from sksom._socom.nn.feed import Feed
from sksom._socom.nn.training import train
from sksom._socom.params import DeepConfig, Design


class Learned(NamedTuple):
    design: Design
    weights: dict[str, Array]
    codebook: Array
    history: dict[str, Array]


def learn(
    samples: Samples,
    config: DeepConfig,
    radii: Iterable[float],
    module: Any,
    device: str,
    seed: int,
) -> Learned:
    """Build an encoder, around the user's module if there is one, and train it."""
    place, size = find_device(device), config.input_size
    if config.backbone not in (None, "conv", "mlp"):
        size = fixed_input_size(str(config.backbone)) or size
    design = Design(
        config.backbone, samples.form.standard_shape, size, config.embedding_size
    )
    with plain_torch(place):
        encoder = build_encoder(design, module, pretrained=config.pretrained, seed=seed)
        codebook, history = train(encoder, Feed(samples, size, place), config, radii, seed)
    weights = {
        name: np.array(values.numpy(force=True), order="C")
        for name, values in encoder.state_dict().items()
    }
    return Learned(design, weights, codebook, history)


def embed(
    samples: Samples,
    design: Design,
    weights: dict[str, Array],
    module: Any,
    device: str,
    *,
    views: str | None = None,
    progress_bar: dict[str, Any] | None = None,
) -> Array:
    """Return the features of the samples, or of one fixed augmented copy of each."""
    place = device_for_answers(device)
    if design.backbone is None and isinstance(module, str):
        raise ValueError(
            "The map was fitted with a module as encoder. Put it back, or refit."
        )
    # A user's module may be written for float32 alone.
    double = samples.dtype == np.float64 and design.backbone == "mlp"
    dtype = torch.float64 if double else torch.float32
    if place.type == "mps" and dtype == torch.float64:
        place = torch.device("cpu")
    with plain_torch(place):
        encoder = build_encoder(design, module)
        encoder.load_state_dict(
            {name: torch.tensor(array) for name, array in weights.items()}
        )
        encoder.eval().move_to(place, dtype)
        features = np.empty((len(samples), encoder.n_features), samples.dtype)
        feed, done = Feed(samples, encoder.input_size, place, dtype), 0
        feed = feed if views is None else feed.augmented(views, seed=0)
        with tqdm(
            None, "Encoding", len(samples), **progress_bar or {"disable": True}
        ) as bar:
            for batch in feed.map(encoder, np.arange(len(samples))):
                features[done : done + len(batch)] = batch.numpy(force=True)
                done += len(batch)
                bar.update(len(batch))
    if not np.isfinite(features).all():
        raise ValueError(
            "The encoder gives NaN or infinity. Lower learning_rate, or check it."
        )
    return features
