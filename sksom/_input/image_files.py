"""Find image files, and decode them as a viewer would show them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sksom._base.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow needs a plugin for these. To pass over them would lose a phone's photos in silence.
_PLUGIN_SUFFIXES = (".heic", ".heif")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", *_PLUGIN_SUFFIXES),
)
_END_OF_JPEG = b"\xff\xd9"


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def has_image_suffix(path: Any) -> bool:
    return os.fspath(path).lower().endswith(SUFFIXES)


def list_folder(folder: Any) -> list[Path]:
    """Return the images in a folder and its subfolders, sorted, without hidden ones."""
    root, found, visited = Path(folder).expanduser(), [], set()
    if root.is_file():
        raise ValueError(f"X is the file '{root}'. Pass a folder, or a list of files.")

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        # A link may lead back to a folder above it.
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        shown = (name for name in names if not name.startswith("."))
        found += [Path(parent, name) for name in shown if has_image_suffix(name)]
    if not found:
        raise ValueError(f"The folder '{root}' holds no file such as .jpg or .png.")
    return sorted(found, key=lambda path: path.parts)


def check_file(path: str) -> bool:
    """Find what can be found wrong without decoding. Tell whether it is in colour."""
    with _opened(path) as image, open(path, "rb") as file:
        color = not _is_gray(image)
        file.seek(-2, os.SEEK_END)
        # Such a file was cut off, unless a camera has added data of its own.
        if image.format in ("JPEG", "MPO") and file.read() != _END_OF_JPEG:
            image.draft(None, (1, 1))
            image.load()
        else:
            image.verify()
    return color


def white_of_file(path: Any) -> int:
    with _opened(os.fspath(path)) as image:
        return 2**16 - 1 if image.mode[0] in "IF" else 255


def decode_file(path: str, side: int) -> Array:
    """Return the pixels. Large images shrink, to no less than twice ``side``."""
    with _opened(path) as image:
        image.draft(None, (2 * side, 2 * side))
        return pixels_of(image, side)


def pixels_of(image: Image, side: int) -> Array:
    """Return an image upright and on white, as (height, width, 1 or 3)."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    factor = max(min(image.size) // (2 * side), 1)
    if image.mode[0] in "IF":  # converting would cut 16 bits off at 255
        values = np.asarray(image)
        if factor > 1:
            small = Image.fromarray(values.astype(np.float32)).reduce(factor)
            values = np.asarray(small).astype(values.dtype)
        # Pillow reads some files of 16 bits into 32.
        narrow = values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 2**16
        return values.astype(np.uint16 if narrow else np.float32)[..., None]
    mode = "L" if _is_gray(image) else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode).reduce(factor)))


def _is_gray(image: Image) -> bool:
    return image.mode in ("1", "L", "LA", "La") or image.mode[0] in "IF"


@contextmanager
def _opened(path: str) -> Iterator[Image]:
    from PIL import Image

    try:
        with Image.open(path) as image:
            if image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
                raise Image.DecompressionBombError
            yield image
    except FileNotFoundError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise ValueError(
            f"The image '{path}' has more than {Image.MAX_IMAGE_PIXELS:,} pixels. Shrink "
            "it, or raise PIL.Image.MAX_IMAGE_PIXELS."
        ) from None
    except Exception as error:  # the decoders raise many unrelated types
        advice = "Repair it, or leave it out."
        if path.lower().endswith(_PLUGIN_SUFFIXES):
            advice = "Install pillow-heif, and call pillow_heif.register_heif_opener()."
        raise ValueError(f"The image '{path}' cannot be read: {error}. {advice}") from error
