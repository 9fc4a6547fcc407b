"""Displays of the prototypes as points or images of the data's own kind."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._nesting import feature_names, find_map, unwrap
from sksom.plot._canvas import (
    PLAIN_TEXT,
    Display,
    add_colorbar,
    draw_segments,
    label_grid,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MosaicDisplay(Display):
    """Each prototype as an image, at its unit's place. Preprocessing is inverted."""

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
                    "A step before the map has no inverse_transform. Pass the map alone "
                    "to see the prototypes as they are."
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

    def _draw(self, ax: Axes) -> None:
        grid, (_, height, width, channels) = self.grid, self.images.shape
        stagger = width // 2 if grid.hexagonal and grid.rows > 1 else 0
        low, high = self.images.min(), self.images.max()
        mosaic = np.full((grid.rows * height, grid.cols * width + stagger, channels), low)
        for row, images in enumerate(np.split(self.images, grid.rows)):
            left, top = stagger * (row % 2), row * height
            mosaic[top : top + height, left : left + grid.cols * width] = np.hstack(
                list(images)
            )
        if channels == 3:
            mosaic = (mosaic - low) / ((high - low) or 1)
        top, bottom = np.array([-0.5, grid.rows - 0.5]) * grid.row_height
        self.image_ = ax.imshow(
            mosaic,
            cmap=self.cmap,
            extent=(-0.5, mosaic.shape[1] / width - 0.5, bottom, top),
            aspect=height / width / grid.row_height,
        )
        label_grid(ax, grid, "Prototypes")
        if channels == 1:
            self.colorbar_ = add_colorbar(ax, self.image_, "pixel value")


class MeshDisplay(Display):
    """The prototypes of a map of two features, joined as on the grid, over the rows."""

    def __init__(self, estimator: BaseEstimator, X: ArrayLike | None = None) -> None:
        som, seen = find_map(estimator, X)
        if som.n_features_in_ != 2:
            raise ValueError(
                f"A mesh needs a map of 2 features, and this has {som.n_features_in_}. Put "
                "PCA(2) before the map, or use UMatrixDisplay."
            )
        self.rows = None
        if X is not None:
            with som._checked_rows(seen) as rows:
                self.rows = rows.to_numpy()
        self.grid, self.prototypes = som._grid, som.prototypes_
        self.names = feature_names(estimator)

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: ArrayLike | None = None, *, ax: Axes | None = None
    ) -> Self:
        """Draw the mesh in the space where the map lives, after any preprocessing."""
        return cls(estimator, X).plot(ax)

    def _draw(self, ax: Axes) -> None:
        if self.rows is not None:
            x, y = self.rows.T
            ax.scatter(x, y, s=5, c="0.7", linewidths=0, label="rows")
        thickness = min(12 / max(self.grid.rows, self.grid.cols), 1)
        segments = self.prototypes[np.transpose(self.grid.sides())]
        self.lines_ = draw_segments(ax, segments, colors="C0", linewidths=thickness)
        x, y = self.prototypes.T
        ax.scatter(x, y, s=14 * thickness, c="C0", linewidths=0, label="prototypes")
        ax.set_xlabel(self.names[0], **PLAIN_TEXT)
        ax.set_ylabel(self.names[1], **PLAIN_TEXT)
        ax.legend(loc="upper right")
