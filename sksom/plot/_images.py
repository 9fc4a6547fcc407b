"""Displays that put an image at each unit's place."""

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from sksom._core.grid import Grid
from sksom._core.types import Array
from sksom._input.images import training_samples
from sksom._input.tabular import indexable_rows
from sksom._meta.unwrap import find_deep_map, find_map, unwrap
from sksom._restmap.queries import nearest_units
from sksom.plot._canvas import Display, add_colorbar, label_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Larger images are thinned out, since no screen could show them.
_MOSAIC_PIXELS = 4096


class _TileDisplay(Display):
    """``images`` has the shape (n_units, height, width, 1 or 3); NaN is left blank."""

    grid: Grid
    images: Array
    cmap: str
    title: str

    def _draw(self, ax: Axes) -> None:
        grid, (_, height, width, channels) = self.grid, self.images.shape
        stagger = width // 2 if grid.hexagonal and grid.rows > 1 else 0
        low, high = np.nanmin(self.images), np.nanmax(self.images)
        mosaic = np.full((grid.rows * height, grid.cols * width + stagger, channels), low)
        for row, images in enumerate(np.split(self.images, grid.rows)):
            left, top = stagger * (row % 2), row * height
            mosaic[top : top + height, left : left + grid.cols * width] = np.hstack(
                list(images)
            )
        if channels == 3:
            mosaic = np.nan_to_num((mosaic - low) / ((high - low) or 1), nan=1)
        top, bottom = np.array([-0.5, grid.rows - 0.5]) * grid.row_height
        self.image_ = ax.imshow(
            mosaic,
            cmap=self.cmap,
            extent=(-0.5, mosaic.shape[1] / width - 0.5, bottom, top),
            aspect=height / width / grid.row_height,
        )
        label_grid(ax, grid, self.title)
        if channels == 1:
            self.colorbar_ = add_colorbar(ax, self.image_, "pixel value")


class MosaicDisplay(_TileDisplay):
    """Each prototype as an image, at its unit's place. Preprocessing is inverted.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sksom import ReSTMap, plot
    >>> X = load_digits().data
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.MosaicDisplay.from_estimator(som, image_shape=(8, 8))
    """

    title = "Prototypes"

    def __init__(
        self,
        estimator: BaseEstimator,
        image_shape: tuple[int, ...] | None = None,
        cmap: str = "gray",
    ) -> None:
        preprocessing, som = unwrap(estimator)
        prototypes = som.prototypes_
        for steps in reversed(preprocessing):
            if not hasattr(steps, "inverse_transform"):
                raise ValueError(
                    "A step before the map, such as an encoder, has no inverse_transform. "
                    "Use ExemplarDisplay to see each unit's most typical images."
                )
            prototypes = np.asarray(steps.inverse_transform(prototypes))
        shape = () if image_shape is None else tuple(np.ravel(image_shape))
        drawable = len(shape) >= 2 and shape[2:] in [(), (1,), (3,)]
        if not drawable or math.prod(shape) != prototypes.shape[1]:
            raise ValueError(
                "Pass image_shape=(height, width) or (height, width, 3) with "
                f"{prototypes.shape[1]} values in all. Got {image_shape!r}."
            )
        self.grid, self.cmap = som._grid, cmap
        self.images = prototypes.reshape(len(prototypes), *shape[:2], -1)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        image_shape: tuple[int, ...] | None = None,
        ax: Axes | None = None,
        cmap: str = "gray",
    ) -> Self:
        """Draw the prototypes as images of (height, width) or (height, width, 3)."""
        return cls(estimator, image_shape, cmap).plot(ax)


class ExemplarDisplay(_TileDisplay):
    """The images nearest to each prototype, among those that fall on its unit.

    ``indices`` has their positions in X, a row for each unit, and -1 where it has too few.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sksom import ReSTMap, plot
    >>> X = load_digits().data
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.ExemplarDisplay.from_estimator(som, X, image_shape=(8, 8))
    """

    title = "Most typical images"

    def __init__(
        self,
        estimator: BaseEstimator,
        X: ArrayLike,
        side: int = 1,
        image_shape: tuple[int, ...] | None = None,
        cmap: str = "gray",
    ) -> None:
        check_scalar(side, "side", Integral, min_val=1, max_val=16)
        som, Xt = find_map(estimator, X)
        self.grid, self.cmap = som._grid, cmap
        units, distances = (column[:, 0] for column in nearest_units(som, Xt, 1))
        order = np.lexsort((distances, units))
        ranks = np.arange(len(order)) - np.searchsorted(units[order], units[order])
        shown = ranks < side**2
        self.indices = np.full((self.grid.n_units, side**2), -1)
        self.indices[units[order][shown], ranks[shown]] = order[shown]

        images = _drawable(estimator, X, image_shape, self.indices.ravel())
        step = -(-max(images.shape[1:3]) * side * max(som.grid_shape_) // _MOSAIC_PIXELS)
        images = images[:, ::step, ::step].astype(np.float32)
        images[self.indices.ravel() < 0] = np.nan
        _, height, width, channels = images.shape
        tiles = images.reshape(-1, side, side, height, width, channels).swapaxes(2, 3)
        tiles = tiles.reshape(-1, side * height, side * width, channels)
        gap = max(height // 12, 1) * (side > 1)
        self.images = np.pad(
            tiles, [(0, 0), (gap, gap), (gap, gap), (0, 0)], constant_values=np.nan
        )

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        *,
        side: int = 1,
        image_shape: tuple[int, ...] | None = None,
        ax: Axes | None = None,
        cmap: str = "gray",
    ) -> Self:
        """Draw ``side`` x ``side`` images of X for each unit.

        Flat rows need ``image_shape``, unless a `SOCOMClusterer` knows it.
        """
        return cls(estimator, X, side, image_shape, cmap).plot(ax)


def _drawable(
    estimator: BaseEstimator, X: ArrayLike, image_shape: tuple[int, ...] | None, at: Array
) -> Array:
    """Return some images with the channels last: three colours, or else one grey."""
    deep, images, channels = (
        find_deep_map(estimator)[0],
        np.asarray(indexable_rows(X)),
        "auto",
    )
    if deep is not None and deep.kind_ != "table" and image_shape is None:
        shape = deep._form["shape"]
        if images.shape[1:] in [shape, (math.prod(shape),)]:
            image_shape, channels = shape, deep.channels
    samples = training_samples(images, image_shape, channels)
    if not samples.form.is_image:
        raise ValueError("X has flat rows. Pass image_shape to draw them as images.")
    chosen = samples.raw(at).transpose(0, 2, 3, 1)
    return chosen[..., :3] if chosen.shape[3] in (3, 4) else chosen.mean(3, keepdims=True)
