"""Tell figures from photos."""

import math

import numpy as np

from sksom._base.types import Array
from sksom._images.samples import Samples, inspected

_INSPECTED_SIDE = 64
# Larger colour images gain more from a pretrained network than from one of their own.
_LARGEST_COLOR_FIGURE = 64


def kind_of(samples: Samples) -> str:
    """Return "table", "figures" or "photos".

    Figures are shapes on a plain background, such as handwriting or product cut-outs.
    """
    if not samples.form.is_image:
        return "table"
    size, parts = samples.form.standard_shape[1:], []
    step = -(-max(size) // _INSPECTED_SIDE)
    for slab in samples.slabs(inspected(len(samples), math.prod(samples.form.shape))):
        rows, columns = (
            np.arange(0, usual, step) * own // usual
            for usual, own in zip(size, slab.pixels.shape[2:], strict=True)
        )
        thinned = slab.pixels[..., rows[:, None], columns]
        parts.append(samples.scaled(slab._replace(pixels=thinned)))
    some = np.concatenate(parts)
    if np.ptp(some, axis=1).max() > 0.1 and max(size) > _LARGEST_COLOR_FIGURE:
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
