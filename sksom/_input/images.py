"""Read the input of a deep map: images in any layout and range, or a table's rows."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sksom._core.types import Array
from sksom._input.checks import working_dtype

_INSPECTED_VALUES = 2**23
_INSPECTED_SAMPLES = 2048
_INSPECTED_SIDE = 64
_MOST_USUAL_CHANNELS = 4
# Pixels are rounded to this many levels, a multiple of 255. Training would otherwise
# magnify the last bit in which 0-1 floats differ from the bytes they came from.
_LEVELS = 16 * 255
# Larger colour images gain more from a pretrained network than from one of their own.
_LARGEST_COLOR_FIGURE = 64
# In units of the training range; farther values would swamp the rest of their batch.
_FARTHEST = 100


class Form(NamedTuple):
    """How to read samples. It is fixed in fit, and never guessed from a later batch."""

    shape: tuple[int, ...]  # (features,), (height, width), or with a channel axis
    channels_last: bool
    offset: Array  # the darkest value of images, or the centre of each column
    scale: float
    levels: int = _LEVELS
    limit: float = _FARTHEST

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1

    @property
    def standard_shape(self) -> tuple[int, ...]:
        """(features,) or (channels, height, width)."""
        if len(self.shape) == 2:
            return (1, *self.shape)
        return (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape


@dataclass(frozen=True)
class Samples:
    """Samples as they were given, converted a batch at a time."""

    X: Array
    form: Form

    def __len__(self) -> int:
        return len(self.X)

    @property
    def dtype(self) -> np.dtype:
        """The precision of the features. Tables keep their own, as in scikit-learn."""
        return np.dtype(np.float32) if self.form.is_image else working_dtype(self.X)

    def batch(self, indices: Array | slice) -> Array:
        """Return images from 0 to 1 with channels first, or centred rows of a table."""
        return self.scaled(self.raw(indices))

    def scaled(self, raw: Array) -> Array:
        values = (raw - self.form.offset) / self.form.scale
        if self.form.is_image:
            values = np.floor(values * self.form.levels + 0.501) / self.form.levels
        return np.clip(values, -self.form.limit, self.form.limit)

    def raw(self, indices: Array | slice) -> Array:
        values = self.X[indices]
        if self.form.channels_last:
            return values.reshape(-1, *self.form.shape).transpose(0, 3, 1, 2)
        return values.reshape(-1, *self.form.standard_shape)

    def squared_from_center(self) -> Array:
        """Return how far the rows of a table lie from the training rows' median."""
        starts = range(0, len(self), _INSPECTED_SAMPLES)
        parts = (self.batch(slice(at, at + _INSPECTED_SAMPLES)) for at in starts)
        return np.concatenate([np.sum(part**2, axis=1) for part in parts])

    def inspected(self) -> Array:
        """Return the indices of a few samples from all over the data."""
        count = np.clip(_INSPECTED_VALUES // self.X[0].size, 32, _INSPECTED_SAMPLES)
        rng = np.random.default_rng(0)
        return np.sort(rng.choice(len(self), min(count, len(self)), replace=False))


def training_samples(X: Array, image_shape: Any, channels: str) -> Samples:
    """Find the layout and the range of the training data."""
    if len(X) < 2:
        raise ValueError("A deep map needs at least 2 samples, but got n_samples=1.")
    shape = _sample_shape(X, image_shape)
    channels_last = len(shape) == 3 and _has_channels_last(shape, channels)
    form = Form(shape, channels_last, np.zeros(1), 1.0)
    some = Samples(X, form).inspected()
    if form.is_image:
        # A hot pixel, or a few images on another scale, must not darken all others.
        lows, highs = np.array([(X[at].min(), X[at].max()) for at in some], np.float64).T
        offset = np.quantile(lows, [0.02], method="lower")
        scale = np.quantile(highs, 0.98, method="higher") - offset[0]
    else:
        rows = X[some].astype(np.float64)
        offset = np.median(rows, axis=0)
        scale = np.quantile(np.sqrt(np.mean((rows - offset) ** 2, axis=1)), 0.75)
    scale = scale or float(X.max()) - float(X.min()) or 1.0
    return Samples(X, form._replace(offset=offset, scale=float(scale)))


def later_samples(X: Array, form: Form) -> Samples:
    """Read X as the training data was read. Flat rows have been counted already."""
    given = X.shape[1:]
    if X.ndim == 2 or given == form.shape:
        return Samples(X, form)
    if form.is_image:
        channels, *size = form.standard_shape
        if given in [(*size, channels), (channels, *size), tuple(size) * (channels == 1)]:
            last = given == (*size, channels)
            return Samples(X, form._replace(shape=given, channels_last=last))
    raise ValueError(
        f"The map was fitted on samples of shape {form.shape}, but those in X have "
        f"{given}. Resize them to that, and give a single one as X[None]."
    )


def kind_of(samples: Samples) -> str:
    """Return "table", "figures" or "photos".

    Figures are shapes on a plain background, such as handwriting or product cut-outs.
    """
    if not samples.form.is_image:
        return "table"
    side = max(samples.form.standard_shape[1:])
    step = -(-side // _INSPECTED_SIDE)
    some = np.concatenate(
        [
            samples.scaled(samples.raw(slice(at, at + 1))[..., ::step, ::step])
            for at in samples.inspected()
        ]
    )
    if np.ptp(some, axis=1).max() > 0.1 and side > _LARGEST_COLOR_FIGURE:
        return "photos"
    return "figures" if _has_plain_background(some.mean(axis=1)) else "photos"


def _has_plain_background(images: Array) -> bool:
    """Tell whether the corners are alike in all images, and much else is like them."""
    corners = images[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    deviations, noise = images.std(axis=0), np.median(corners.std(axis=0))
    # A frame that never changes is no background.
    varying = deviations >= 0.01 * deviations.max()
    inside = images[:, varying.any(axis=1)][:, :, varying.any(axis=0)]
    plain = abs(inside - np.median(corners)) <= max(2 * noise, 0.05)
    return bool(noise <= 0.5 * np.quantile(deviations, 0.95) and plain.mean() >= 0.3)


def _sample_shape(X: Array, image_shape: Any) -> tuple[int, ...]:
    if image_shape is None:
        return X.shape[1:]
    sides = list(image_shape) if np.ndim(image_shape) == 1 else []
    if len(sides) not in (2, 3) or not all(isinstance(n, Integral) for n in sides):
        raise ValueError(
            "image_shape must be (height, width), or that with the number of channels "
            f"first or last. Got {image_shape!r}."
        )
    shape = tuple(map(int, sides))
    if min(shape) < 1 or math.prod(shape) != X[0].size:
        raise ValueError(
            f"image_shape={shape} does not fit X, whose samples have {X[0].size} values."
        )
    if X.ndim > 2 and sorted(n for n in shape if n > 1) != sorted(X[0].squeeze().shape):
        raise ValueError(
            f"image_shape={shape}, but the images in X have the shape {X.shape[1:]}. "
            "image_shape is only needed for flat rows, and does not resize."
        )
    return shape if X.ndim == 2 else X.shape[1:]


def _has_channels_last(shape: tuple[int, ...], channels: str) -> bool:
    if channels != "auto":
        return channels == "last"

    def evidence(count: int, height: int, width: int) -> bool:
        few = count <= _MOST_USUAL_CHANNELS < min(height, width)
        return few or 2 * count < min(height, width) or height == width != count

    first, last = evidence(*shape), evidence(*shape[::-1])
    if first == last:
        raise ValueError(
            f"Images of shape {shape} are ambiguous: their channels could be the first "
            "axis or the last. Pass channels='first' or channels='last'."
        )
    return last
