"""Displays that put an image at each unit's place."""

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._describing.exemplars import drawable, exemplars
from sksom._images.thumbnails import thumbnails
from sksom._input.image_collections import gathered
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.unwrap import fitted_map, unwrap
from sksom.plot._canvas import Display, add_colorbar, grid_of, label_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Larger images are shrunk, since no screen could show them.
_MOSAIC_PIXELS = 2048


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
        mosaic = np.full(
            (grid.rows * height, grid.cols * width + stagger, channels), np.nan
        )
        for row, images in enumerate(np.split(self.images, grid.rows)):
            left, top = stagger * (row % 2), row * height
            mosaic[top : top + height, left : left + grid.cols * width] = np.hstack(
                list(images)
            )
        if channels == 3:
            opacity = ~np.isnan(mosaic[..., :1])
            mosaic = np.dstack(
                [np.nan_to_num((mosaic - low) / ((high - low) or 1)), opacity]
            )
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
        if not (fitted.keeps_columns and invertible):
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
    On a deep map of photos, the least familiar twentieth of X are never shown.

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
        fitted, X = fitted_map(estimator), gathered(X)
        return cls.of_rows(fitted, X, fitted.read(X), side, image_shape, cmap).plot(ax)

    @classmethod
    def of_rows(
        cls,
        fitted: FittedMap,
        X: Any,
        table: Table,
        side: int = 1,
        image_shape: tuple[int, ...] | None = None,
        cmap: str = "gray",
    ) -> Self:
        """Return the display, undrawn, for images that the map has read already."""
        grid, indices = fitted.grid, exemplars(fitted, table, side**2)
        shown = indices.ravel() >= 0
        found = thumbnails(
            drawable(X, fitted, image_shape),
            indices.ravel()[shown],
            max(_MOSAIC_PIXELS // (side * max(grid.shape)), 1),
        )
        images = np.full((len(shown), *found.shape[1:]), np.nan, np.float32)
        images[shown] = found
        tiles = _tiled(images, side)
        tiles = tiles.reshape(*grid.shape, *tiles.shape[1:])
        return cls(tiles, indices, topology=grid.topology, cmap=cmap)


def _tiled(images: Array, side: int) -> Array:
    """Join every side x side images into one, with a blank margin around several."""
    _, height, width, channels = images.shape
    tiles = images.reshape(-1, side, side, height, width, channels).swapaxes(2, 3)
    tiles = tiles.reshape(-1, side * height, side * width, channels)
    margin = (max(height // 12, 1) * (side > 1),) * 2
    return np.pad(tiles, [(0, 0), margin, margin, (0, 0)], constant_values=np.nan)
