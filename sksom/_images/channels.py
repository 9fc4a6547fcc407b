"""Find an image's channel axis, and give it another number of channels."""

import numpy as np

from sksom._base.types import Array

MOST_USUAL_CHANNELS = 4
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def has_channels_last(shape: tuple[int, ...], channels: str) -> bool:
    if channels != "auto":
        return channels == "last"

    def evidence(count: int, height: int, width: int) -> bool:
        few = count <= MOST_USUAL_CHANNELS < min(height, width)
        return few or 2 * count < min(height, width) or height == width != count

    first, last = evidence(*shape), evidence(*shape[::-1])
    if first == last:
        raise ValueError(
            f"Images of shape {shape} are ambiguous: their channels could be the first "
            "axis or the last. Pass channels='first' or channels='last'."
        )
    return last


def channels_first(pixels: Array, channels: str) -> Array:
    """Return one image as (channels, height, width)."""
    if pixels.ndim == 2:
        return pixels[None]
    return (
        pixels.transpose(2, 0, 1) if has_channels_last(pixels.shape, channels) else pixels
    )


def with_channels(pixels: Array, count: int, white: float | None, name: str) -> Array:
    """Turn grey, RGB and RGBA into one another. What is transparent becomes white."""
    given = len(pixels)
    if given == count:
        return pixels
    if count not in (1, 3) or given not in (1, 3, 4):
        raise ValueError(
            f"{name} has {given} channel(s), but the map's images have {count}."
        )
    if given == 4:
        white = white or float(pixels.max()) or 1.0
        opacity = pixels[3].astype(np.float32) / white
        pixels = opacity * pixels[:3] + (1 - opacity) * white
    if given == 1 or count == 3:
        return np.broadcast_to(pixels, (count, *pixels.shape[1:]))
    return np.tensordot(_LUMA, pixels, 1)[None]
