"""Displays that put an image at each unit's place."""

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from sksom._core.types import Array
from sksom._input.containers import indexable_rows
from sksom._input.images import training_samples
from sksom._meta.unwrap import fitted_map, unwrap
from sksom._restmap.fitted_map import EncoderInput
from sksom.plot._canvas import Display, add_colorbar, grid_of, label_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Larger images are thinned out, since no screen could show them.
_MOSAIC_PIXELS = 4096


class _TileDisplay(Display):
    title: str

    def __init__(
        self, images: ArrayLike, *, topology: str = "rectangular", cmap: str = "gray"
    ) -> None:
        """``images`` has the shape (rows, cols, height, width, 1 or 3). NaN is blank."""
        self.grid, self.cmap = grid_of(images, topology), cmap
        self.images = np.reshape(images, (self.grid.n_units, *np.shape(images)[2:4], -1))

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
        fitted, preprocessing = fitted_map(estimator), unwrap(estimator)[0]
        invertible = all(hasattr(steps, "inverse_transform") for steps in preprocessing)
        if fitted.encoder_input or not invertible:
            raise ValueError(
                "A step before the map, such as an encoder, has no inverse_transform. "
                "Use ExemplarDisplay to see each unit's most typical images."
            )
        prototypes = fitted.prototypes
        for steps in reversed(preprocessing):
            prototypes = np.asarray(steps.inverse_transform(prototypes))
        shape = () if image_shape is None else tuple(np.ravel(image_shape))
        drawable = len(shape) >= 2 and shape[2:] in [(), (1,), (3,)]
        if not drawable or math.prod(shape) != prototypes.shape[1]:
            raise ValueError(
                "Pass image_shape=(height, width) or (height, width, 3) with "
                f"{prototypes.shape[1]} values in all. Got {image_shape!r}."
            )
        images = prototypes.reshape(*fitted.grid.shape, *shape)
        return cls(images, topology=fitted.grid.topology, cmap=cmap).plot(ax)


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
        images: ArrayLike,
        indices: ArrayLike,
        *,
        topology: str = "rectangular",
        cmap: str = "gray",
    ) -> None:
        """``images`` has a tile for each unit, as (rows, cols, height, width, 1 or 3)."""
        super().__init__(images, topology=topology, cmap=cmap)
        self.indices = np.reshape(indices, (self.grid.n_units, -1))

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
        check_scalar(side, "side", Integral, min_val=1, max_val=16)
        fitted = fitted_map(estimator)
        grid = fitted.grid
        units, distances = (column[:, 0] for column in fitted.find_bmus(X))
        order = np.lexsort((distances, units))
        ranks = np.arange(len(order)) - np.searchsorted(units[order], units[order])
        shown = ranks < side**2
        indices = np.full((grid.n_units, side**2), -1)
        indices[units[order][shown], ranks[shown]] = order[shown]

        images = _drawable(X, fitted.encoder_input, image_shape, indices.ravel())
        step = -(-max(images.shape[1:3]) * side * max(grid.shape) // _MOSAIC_PIXELS)
        images = images[:, ::step, ::step].astype(np.float32)
        images[indices.ravel() < 0] = np.nan
        tiles = _tiled(images, side)
        tiles = tiles.reshape(*grid.shape, *tiles.shape[1:])
        return cls(tiles, indices, topology=grid.topology, cmap=cmap).plot(ax)


def _tiled(images: Array, side: int) -> Array:
    """Join every side x side images into one, with a blank margin around several."""
    _, height, width, channels = images.shape
    tiles = images.reshape(-1, side, side, height, width, channels).swapaxes(2, 3)
    tiles = tiles.reshape(-1, side * height, side * width, channels)
    margin = (max(height // 12, 1) * (side > 1),) * 2
    return np.pad(tiles, [(0, 0), margin, margin, (0, 0)], constant_values=np.nan)


def _drawable(
    X: ArrayLike,
    encoded: EncoderInput | None,
    image_shape: tuple[int, ...] | None,
    at: Array,
) -> Array:
    """Return some images with the channels last: three colours, or else one grey."""
    images, channels = np.asarray(indexable_rows(X)), "auto"
    shape = encoded.image_shape if encoded and image_shape is None else None
    if encoded and shape and images.shape[1:] in [shape, (math.prod(shape),)]:
        image_shape, channels = encoded
    samples = training_samples(images, image_shape, channels)
    if not samples.form.is_image:
        raise ValueError("X has flat rows. Pass image_shape to draw them as images.")
    chosen = samples.raw(at).transpose(0, 2, 3, 1)
    return chosen[..., :3] if chosen.shape[3] in (3, 4) else chosen.mean(3, keepdims=True)
