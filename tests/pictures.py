"""Photos for tests, and a deep map that takes them quickly."""

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

from sksom import SOCOMClusterer


def photos(count, size=24, name="china.jpg", seed=0):
    image = load_sample_image(name)
    return extract_patches_2d(image, (size, size), max_patches=count, random_state=seed)


def tiny(grid_shape=(3, 4), **options):
    """A frozen backbone that is small, and needs no download."""
    defaults = {"encoder": "test_resnet", "pretrained": False, "trainable": "none"}
    defaults |= {"input_size": 32, "max_iter": 20, "output": "embedding"}
    return SOCOMClusterer(
        grid_shape, **defaults | {"random_state": 0, "device": "cpu"} | options
    )


def saved(images, folder, suffix="png"):
    paths = [folder / f"{at:03}.{suffix}" for at in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(np.asarray(image)).save(path)
    return paths
