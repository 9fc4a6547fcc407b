"""The range of pixel values: what is white, and whether later images share the range."""

import numpy as np

from sksom._base.types import Array

# Sixteen bits often hold fewer, or a measurement. Then their type tells nothing.
FOURTEEN_BITS = 2**14
_OVERSHOOT = 0.25  # of bicubic resizing, beyond 0 and 1
_OTHER_SCALE = 8  # the ratio of ranges from which images are on another scale
_STANDARDIZED = 3  # the greatest size of standardised pixels, and of those from -1 to 1
_TELLING_IMAGES = 8  # enough standardised ones to show a negative value


def white_of(pixels: Array, *, decoded: bool = False) -> float | None:
    """Return the value of white, if the type and the values leave no doubt."""
    kind, size = pixels.dtype.kind, pixels.dtype.itemsize
    if kind == "u" and size <= 2:
        least = 1 if size == 1 else FOURTEEN_BITS  # bytes of 0 and 1 are a mask
        return float(256**size - 1) if decoded or pixels.max() > least else None
    inside = kind in "bf" and pixels.min() >= -_OVERSHOOT and pixels.max() <= 1 + _OVERSHOOT
    return 1.0 if inside else None


def gain_between(white: float | None, wanted: float | None) -> float:
    return wanted / white if white and wanted else 1.0


def robust_range(extremes: Array) -> tuple[float, float]:
    """Return the darkest value and the span, from each image's least and greatest.

    A hot pixel, or a few images on another scale, must not darken all others.
    """
    low = np.quantile(extremes[:, 0], 0.02, method="lower")
    return float(low), float(np.quantile(extremes[:, 1], 0.98, method="higher") - low)


def check_range(extremes: Array, dtype: np.dtype, darkest: float, span: float) -> None:
    """Refuse images if all of them, but for blank ones, are plainly on another scale."""
    lows, highs = extremes[extremes[:, 0] < extremes[:, 1]].T
    if not len(lows):
        return
    low, high, limit = lows.min(), highs.max(), (_OTHER_SCALE - 1) * span
    too_wide = np.all((highs > darkest + span + limit) | (lows < darkest - limit))
    if dtype.kind == "f":
        small = high <= 1 + _OVERSHOOT or (low < 0 <= darkest and high <= _STANDARDIZED)
        too_narrow = small and low >= -_STANDARDIZED and span > _OTHER_SCALE * _STANDARDIZED
        unshifted = darkest < -span / 4 and low >= 0 and len(lows) >= _TELLING_IMAGES
        too_narrow |= unshifted and high <= 1
    else:
        too_narrow = dtype.kind == "u" and high < darkest + span / _OTHER_SCALE
        # Dark images are ordinary, unless their type could not have been brighter.
        too_narrow &= span > _OTHER_SCALE * 255 if dtype.itemsize == 1 else span <= 255
    if too_wide or too_narrow:
        raise ValueError(
            f"The map was fitted on images with a range of {darkest:.4g} to "
            f"{darkest + span:.4g}, but those in X have {low:.4g} to {high:.4g}. Scale "
            "them to the same range."
        )
