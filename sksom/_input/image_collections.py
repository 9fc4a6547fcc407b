"""Images that are not one array: files, PIL images, arrays of any size, or a Dataset."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from sklearn.utils import gen_batches

from sksom._base.devices import is_instance, is_tensor, on_host
from sksom._base.threads import workers
from sksom._base.types import Array
from sksom._input import image_files
from sksom._input.image_files import has_image_suffix, is_path

Result = TypeVar("Result")

# A Dataset's items may be large, so few are held at a time.
_ITEMS_AT_ONCE = 16
_FILES_AT_ONCE = 256
_IMAGE_KEYS = ("image", "img", "pixel_values", "pixels", "x")


class Picture(NamedTuple):
    pixels: Array  # (height, width), or with a channel axis
    name: str  # for messages
    decoded: bool  # by Pillow, so that the channels come last and the type tells white


@dataclass(frozen=True, eq=False)
class Collection:
    """Some items of a sequence, which are read only when they are needed."""

    source: Any
    positions: Array

    @classmethod
    def of(cls, source: Any) -> Self:
        return cls(source, np.arange(len(source)))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, at: int) -> Any:
        return _without_label(self.source[int(self.positions[at])])

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def paths(self) -> Array | None:
        """The files' names, if all items are files."""
        named = isinstance(self.source, np.ndarray) and self.source.dtype == object
        return self.source[self.positions] if named else None

    def take(self, indices: Array) -> Self:
        return replace(self, positions=self.positions[indices])

    def check_files(self) -> bool:
        """Refuse broken and oversized files. Tell whether any is in colour."""
        paths = () if self.paths is None else self.paths
        parts = (
            paths[at : at + _FILES_AT_ONCE] for at in range(0, len(paths), _FILES_AT_ONCE)
        )
        return sum(sum(_in_parallel(image_files.check_file, part)) for part in parts) > 0

    def pictures(self, indices: Array, side: int) -> Iterator[Picture]:
        """Decode some items in parallel. Large ones shrink, but stay well above a side."""
        for part in gen_batches(len(indices), _ITEMS_AT_ONCE):
            # Neither a Dataset nor an open PIL image need be safe for threads.
            items = [(_loaded(self[at]), self.positions[at]) for at in indices[part]]
            yield from _in_parallel(lambda item: _picture(item[0], item[1], side), items)


def gathered(X: Any, *, text_is_paths: bool = False) -> Any:
    """Return loose images as a `Collection`, a Dataset's rows as an array, and else X.

    Other text than a folder's name is left alone, unless ``text_is_paths``.
    """
    if is_path(X):
        return _files(image_files.list_folder(X))
    if any(
        is_instance(X, "torch.utils.data", n) for n in ("DataLoader", "IterableDataset")
    ):
        raise ValueError(
            f"X is a {type(X).__name__}, but samples are needed by their position. Pass a "
            "Dataset with __len__ and __getitem__, or a list."
        )
    if is_instance(X, "PIL.Image", "Image"):
        raise ValueError("X is a single image. Pass it in a list.")
    dataset = is_instance(X, "torch.utils.data", "Dataset")
    items = X if dataset else _listed(X)
    if items is None or not len(items):
        return X if items is None else items
    first = items[0]
    image = _without_label(first)
    if is_path(image) and (text_is_paths or dataset):
        return _files([_without_label(items[at]) for at in range(len(items))])
    if is_instance(image, "PIL.Image", "Image"):
        return Collection.of(items)
    if _is_array(image) and image.ndim == 1 and (dataset or _has_label(first)):
        return np.stack([on_host(_without_label(items[at])) for at in range(len(items))])
    if dataset or (_is_array(image) and image.ndim > 1 and not _are_alike(items)):
        return Collection.of(items)
    return items if isinstance(X, Iterator) else X


def names_images(X: Any) -> bool:
    """Tell whether X is a list of the names of image files."""
    items = _listed(X)
    return bool(items) and is_path(items[0]) and has_image_suffix(items[0])


def _listed(X: Any) -> Any:
    """Return the items of a list, or of a column of objects. Anything else is None."""
    if isinstance(X, list | tuple):
        return X
    column = len(getattr(X, "shape", ())) == 1 and not isinstance(X, Collection)
    if isinstance(X, Iterator) or (column and _holds_objects(X)):
        return list(X)
    return None


def _holds_objects(column: Any) -> bool:
    in_memory = hasattr(column, "tolist") or hasattr(column, "to_list")
    return in_memory and not is_tensor(column) and np.asarray(column).dtype.kind in "OUT"


def _files(paths: list[Any]) -> Collection:
    for at, path in enumerate(paths):
        if not is_path(path):
            raise ValueError(f"X holds files, but its item {at} is {path!r:.60}.")
    if len(paths) > 1 and all(len(os.fspath(path)) == 1 for path in paths):
        raise ValueError(
            "X holds the letters of a folder's name, as cross-validation splits it. Pass "
            "it a list of files, such as sorted(Path(folder).rglob('*.jpg'))."
        )
    return Collection.of(np.array([os.path.expanduser(path) for path in paths], object))


def _is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) or is_tensor(item)


def _without_label(item: Any) -> Any:
    if isinstance(item, Mapping):
        return next((item[key] for key in _IMAGE_KEYS if key in item), item)
    return item[0] if isinstance(item, tuple | list) and item else item


def _has_label(item: Any) -> bool:
    """Tell a sample with its label from an image that is a list of rows or channels."""
    if isinstance(item, tuple | list):
        return len(item) == 1 or len({np.shape(on_host(part)) for part in item}) > 1
    return isinstance(item, Mapping)


def _are_alike(items: Any) -> bool:
    """Tell whether the items make one array."""
    if not _is_array(items[0]):
        return not _has_label(items[0])
    return all(_is_array(item) for item in items) and (
        len({(tuple(item.shape), item.dtype) for item in items}) == 1
    )


def _loaded(item: Any) -> Any:
    if is_instance(item, "PIL.Image", "Image"):
        # Loading would keep the pixels of every image that was opened but not yet used.
        if getattr(item, "tile", None) and item.filename and not item.tell():
            return item.filename
        try:
            item.load()
        except OSError as error:
            name = getattr(item, "filename", "") or item
            raise ValueError(f"The image '{name}' cannot be read: {error}.") from error
    return item


def _picture(item: Any, position: int, side: int) -> Picture:
    if is_path(item):
        path = os.fspath(item)
        picture = Picture(image_files.decode_file(path, side), f"'{path}'", True)
    elif is_instance(item, "PIL.Image", "Image"):
        picture = Picture(image_files.pixels_of(item, side), f"X[{position}]", True)
    else:
        picture = Picture(np.asarray(on_host(item)), f"X[{position}]", False)
    pixels = picture.pixels
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
        raise ValueError(
            f"{picture.name} is no image: it is a {type(item).__name__} of shape "
            f"{pixels.shape}. An item is an image, (image, label) or {{'image': image}}."
        )
    if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
        raise ValueError(f"{picture.name} contains NaN or infinity. Fill in those pixels.")
    return picture


def _in_parallel(function: Callable[[Any], Result], items: Any) -> list[Result]:
    if len(items) == 1:
        return [function(items[0])]
    with workers(None) as pool:
        return list(pool.map(lambda span: function(items[span.start]), len(items), 1))
