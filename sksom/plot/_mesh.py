"""The prototypes as points among the rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._restmap.initialization import principal_axes
from sksom._wrapping.unwrap import feature_names, fitted_map, trained_columns
from sksom.plot._canvas import PLAIN_TEXT, Display, draw_segments, grid_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 20_000


class MeshDisplay(Display):
    """The prototypes, joined as on the grid, over up to 20,000 of the rows.

    More than two features are projected on the prototypes' two principal axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X = load_iris().data[:, :2]
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.MeshDisplay.from_estimator(som, X)
    """

    def __init__(
        self,
        prototypes: ArrayLike,
        X: ArrayLike | None = None,
        *,
        feature_names: Sequence[str] = ("x0", "x1"),
        topology: str = "rectangular",
        boundary: str = "zpc",
    ) -> None:
        """``prototypes`` has the shape (rows, cols, 2)."""
        self.grid = grid_of(prototypes, topology, boundary)
        self.prototypes = np.reshape(prototypes, (self.grid.n_units, 2))
        self.rows, self.names = None if X is None else np.asarray(X), feature_names

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: ArrayLike | None = None, *, ax: Axes | None = None
    ) -> Self:
        """Draw the mesh in the space where the map lives, after any preprocessing."""
        fitted = fitted_map(estimator)
        points, names = fitted.prototypes, feature_names(estimator)
        if fitted.n_features < 2:
            raise ValueError("A mesh needs 2 or more features. Use ComponentPlanesDisplay.")
        rows: Any = None
        if X is not None:
            table = fitted.read(trained_columns(estimator, X)).thinned(_MOST_ROWS)
            with fitted.open(fitted.imputed(table)) as opened:
                rows = opened.to_matrix()
        if fitted.n_features > 2:
            mean, axes = principal_axes(points, fitted.hits + 1e-9)
            axes /= np.linalg.norm(axes, axis=1, keepdims=True).clip(1e-100)
            points, names = (
                (points - mean) @ axes.T,
                ["principal axis 1", "principal axis 2"],
            )
            rows = None if rows is None else rows @ axes.T - mean @ axes.T
        return cls(
            points.reshape(*fitted.grid.shape, 2),
            rows,
            feature_names=names,
            topology=fitted.grid.topology,
            boundary="periodic" if fitted.grid.periodic else "zpc",
        ).plot(ax)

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
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
