"""Read the input of a deep map: images in any layout and range, or a table's rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from sksom._base.types import Array
from sksom._images.channels import (
    MOST_USUAL_CHANNELS,
    channels_first,
    has_channels_last,
    with_channels,
)
from sksom._images.pixel_range import (
    FOURTEEN_BITS,
    check_range,
    gain_between,
    robust_range,
    white_of,
)
from sksom._input.checks import working_dtype
from sksom._input.image_collections import Collection, Picture
from sksom._input.image_files import is_path, white_of_file

_INSPECTED_VALUES = 2**23
_SLAB_VALUES = 2**21
_INSPECTED_SAMPLES = 2048
_RANGE_SAMPLES = 16
# Pixels are rounded to levels, in a multiple of 255. Training would otherwise
# magnify the last bit in which 0-1 floats differ from the bytes they came from.
_LEVELS = 16 * 255
# In units of the training range; farther values would swamp the rest of their batch.
_FARTHEST = 100
# Files are decoded with the detail for at least this side.
DECODED_SIDE = 224


class Form(NamedTuple):
    """How to read samples. It is fixed in fit, and never guessed from a later batch."""

    shape: tuple[int, ...]  # (features,), (height, width), or with a channel axis
    channels_last: bool
    offset: Array  # the darkest value of images, or the centre of each column
    scale: float
    levels: int = _LEVELS
    limit: float = _FARTHEST
    white: float | None = None  # in the training images, if their type left no doubt
    any_size: bool = False  # whether an array of another size is resized, or refused
    decoded_side: int = DECODED_SIDE

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1

    @property
    def standard_shape(self) -> tuple[int, ...]:
        """(features,) or (channels, height, width)."""
        if len(self.shape) == 2:
            return (1, *self.shape)
        return (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape


class Slab(NamedTuple):
    """Images of one size and type, as they were given but with the channels first."""

    pixels: Array
    gain: float  # brings them to the scale of the training images


@dataclass(frozen=True)
class Samples:
    """Samples as they were given, converted a batch at a time."""

    X: Array | Collection
    form: Form
    channels: str = "auto"  # of the arrays in a collection
    gain: float = 1.0  # of an array

    def __len__(self) -> int:
        return len(self.X)

    @property
    def dtype(self) -> np.dtype:
        """The precision of the features. Tables keep their own, as in scikit-learn."""
        return np.dtype(np.float32) if self.form.is_image else working_dtype(self.X)

    @property
    def paths(self) -> Array | None:
        return self.X.paths if isinstance(self.X, Collection) else None

    def slabs(self, indices: Array) -> Iterator[Slab]:
        """Yield the samples in order, a few at a time."""
        if isinstance(self.X, Collection):
            singles = map(self._slab_of, self.X.pictures(indices, self.form.decoded_side))
            yield from _joined(singles)
            return
        for part in gen_batches(len(indices), max(_SLAB_VALUES // self.X[0].size, 1)):
            values = self.X[indices[part]]
            if self.form.channels_last:
                values = values.reshape(-1, *self.form.shape).transpose(0, 3, 1, 2)
            yield Slab(values.reshape(-1, *self.form.standard_shape), self.gain)

    def scaled(self, slab: Slab) -> Array:
        """Return images from 0 to 1, or centred rows of a table."""
        values = (slab.pixels * slab.gain - self.form.offset) / self.form.scale
        return np.clip(values, -self.form.limit, self.form.limit)

    def squared_from_center(self) -> Array:
        """Return how far the rows of a table lie from the training rows' median."""
        parts = map(self.scaled, self.slabs(np.arange(len(self))))
        return np.concatenate([np.sum(part**2, axis=1) for part in parts])

    def extremes(self, indices: Array) -> Array:
        """Return the least and the greatest value of some images."""
        axes = (1, 2, 3)
        return np.vstack(
            [
                np.c_[pixels.min(axes), pixels.max(axes)].astype(np.float64) * gain
                for pixels, gain in self.slabs(indices)
            ]
        )

    def _slab_of(self, picture: Picture) -> Slab:
        white = white_of(picture.pixels, decoded=picture.decoded)
        pixels = _upright(picture, self.channels)
        pixels = with_channels(pixels, self.form.standard_shape[0], white, picture.name)
        return Slab(pixels[None], gain_between(white, self.form.white))


def inspected(n_samples: int, n_values: int, most: int = _INSPECTED_SAMPLES) -> Array:
    """Return the indices of a few samples from all over the data."""
    count = min(max(_INSPECTED_VALUES // n_values, 32), most, n_samples)
    return np.sort(np.random.default_rng(0).choice(n_samples, count, replace=False))


def training_samples(
    X: Array | Collection, image_shape: Any, channels: str, side: int = DECODED_SIDE
) -> Samples:
    """Find the layout and the range of the training data."""
    if isinstance(X, Collection):
        form = _form_of_collection(X, channels, max(side, DECODED_SIDE))
    else:
        shape = _sample_shape(X, image_shape)
        channels_last = len(shape) == 3 and has_channels_last(shape, channels)
        white = white_of(X) if len(shape) > 1 else None
        form = Form(shape, channels_last, np.zeros(1), 1.0, white=white)
    some = inspected(len(X), math.prod(form.shape))
    if form.is_image:
        darkest, scale = robust_range(Samples(X, form, channels).extremes(some))
        offset = np.array([darkest])
        if (form.white or 0) > FOURTEEN_BITS >= darkest + scale:
            form = form._replace(white=None)
    else:
        rows = np.asarray(X)[some].astype(np.float64)
        offset = np.median(rows, axis=0)
        scale = np.quantile(np.sqrt(np.mean((rows - offset) ** 2, axis=1)), 0.75)
    if not scale and not isinstance(X, Collection):
        scale = float(X.max()) - float(X.min())
    form = form._replace(offset=offset, scale=float(scale or form.white or 1))
    return Samples(X, form, channels)


def later_samples(X: Array | Collection, form: Form, channels: str) -> Samples:
    """Read X as the training data was read. Flat rows have been counted already."""
    if isinstance(X, Collection) and form.is_image:
        samples = Samples(X, form, channels)
    elif (own := _in_layout(X, form)) is not None:
        gain = gain_between(white_of(np.asarray(X)), form.white) if form.white else 1.0
        samples = Samples(X, own, gain=gain)
    elif form.any_size and not _may_be_one_image(X.shape):
        samples = Samples(Collection.of(X), form, channels)
    else:
        raise ValueError(
            f"The map was fitted on samples of shape {form.shape}, but those in X have "
            f"{X.shape[1:] or 'any'}. Resize them, and give a single one as X[None]."
        )
    if form.is_image and not _has_training_white(X, form):
        some = inspected(len(X), 1, _RANGE_SAMPLES)
        dtype = next(samples.slabs(some[:1])).pixels.dtype
        check_range(samples.extremes(some), dtype, form.offset[0], form.scale)
    return samples


def _has_training_white(X: Array | Collection, form: Form) -> bool:
    """Such images are on the training scale, however bright or dark they are."""
    first = X[0] if isinstance(X, Collection) else X
    if is_path(first):
        return form.white == white_of_file(first)
    return isinstance(first, np.ndarray) and white_of(first) == (form.white or 0)


def _in_layout(X: Array | Collection, form: Form) -> Form | None:
    """Return the form for an array that has the training size, in any layout."""
    given = X.shape[1:]
    if len(given) == 1 or given == form.shape:
        return form
    if form.is_image:
        channels, *size = form.standard_shape
        if given in [(*size, channels), (channels, *size), tuple(size) * (channels == 1)]:
            return form._replace(shape=given, channels_last=given == (*size, channels))
    return None


def _may_be_one_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and (shape[0] == 3 or shape[2] <= MOST_USUAL_CHANNELS)


def _form_of_collection(X: Collection, channels: str, side: int) -> Form:
    """Images of one size keep it. Others share the square that loses none's detail."""
    any_color = X.check_files()
    some = inspected(len(X), next(X.pictures(np.arange(1), side)).pixels.size, 256)
    shapes, whites = set(), set()
    for picture in X.pictures(some, side):
        shapes.add(_upright(picture, channels).shape)
        if picture.pixels.any():  # black is the same on any scale
            whites.add(
                (picture.pixels.dtype, white_of(picture.pixels, decoded=picture.decoded))
            )
    counts, sizes = {shape[0] for shape in shapes}, {shape[1:] for shape in shapes}
    count = 3 if any_color or (len(counts) > 1 and 3 in counts) else max(counts)
    size = sizes.pop() if len(sizes) == 1 else (min(max(map(min, sizes)), side),) * 2
    return Form(
        (count, *size),
        False,
        np.zeros(1),
        1.0,
        white=_common_white(whites),
        any_size=True,
        decoded_side=side,
    )


def _common_white(found: set[tuple[np.dtype, float | None]]) -> float | None:
    """Images of several types meet as bytes. Those of one must all agree, or be dark."""
    types, whites = {dtype for dtype, _ in found}, {white for _, white in found}
    if len(types) > 1:
        return 255.0 if len(whites - {None}) > 1 else max(whites, key=bool)
    if not types or (types.pop().kind == "f" and None in whites):
        return None
    return max(whites, key=bool)


def _upright(picture: Picture, channels: str) -> Array:
    return channels_first(picture.pixels, "last" if picture.decoded else channels)


def _joined(slabs: Iterator[Slab]) -> Iterator[Slab]:
    """Join runs of like images, since each slab costs several calls on the device."""
    for (*_, gain), run in groupby(
        slabs, lambda s: (s.pixels.shape, s.pixels.dtype, s.gain)
    ):
        held: list[Array] = []
        for slab in run:
            held.append(slab.pixels)
            if len(held) * slab.pixels.size >= _SLAB_VALUES:
                yield Slab(np.concatenate(held), gain)
                held = []
        if held:
            yield Slab(np.concatenate(held), gain)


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
