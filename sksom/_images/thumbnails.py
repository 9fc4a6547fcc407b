"""Small copies of some images, to be shown."""

import math

import numpy as np

from sksom._base.types import Array
from sksom._images.samples import Samples


def thumbnails(samples: Samples, indices: Array, longest_side: int) -> Array:
    """Return images of one size with the channels last: three colours, or else one grey.

    Those of another shape than the usual one lose their edges.
    """
    from PIL import Image, ImageOps

    size = samples.form.standard_shape[1:]
    height, width = (math.ceil(side * min(longest_side / max(size), 1)) for side in size)

    def fitted(plane: Array) -> Array:
        image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
        return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR))

    found = []
    for pixels, gain in samples.slabs(indices):
        shown = (
            pixels[:, :3] if pixels.shape[1] in (3, 4) else pixels.mean(1, keepdims=True)
        )
        found += [np.dstack([*map(fitted, image)]) * gain for image in shown]
    return np.array(found)
