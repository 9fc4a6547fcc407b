"""The main pictures of a map in one figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._meta.unwrap import fitted_map, outermost
from sksom.metrics import u_matrix
from sksom.plot._canvas import Display, PanelDisplay
from sksom.plot._labels import ClassDisplay, ClusterDisplay, class_counts
from sksom.plot._training import HistoryDisplay
from sksom.plot._values import (
    ComponentPlanesDisplay,
    HitsDisplay,
    UMatrixDisplay,
    hits_of,
    planes_of,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS = 6


class OverviewDisplay(PanelDisplay):
    """U-matrix, hits, groups, classes, the most varied features, and training.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.OverviewDisplay.from_estimator(som, X, y)
    """

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Self:
        """Draw up to six panels. Groups need a wrapper that has them, and classes ``y``."""
        fitted = fitted_map(estimator)
        shape, topology = fitted.grid.shape, fitted.grid.topology
        panels: list[Display] = [
            UMatrixDisplay(u_matrix(estimator), topology=topology),
            HitsDisplay(hits_of(estimator, X), topology=topology),
        ]
        if (groups := getattr(outermost(estimator), "unit_labels_", None)) is not None:
            panels.append(ClusterDisplay(groups.reshape(shape), topology=topology))
        if y is not None:
            if X is None:
                raise ValueError("Classes are drawn from X and y together, but X is None.")
            panels.append(ClassDisplay(*class_counts(estimator, X, y), topology=topology))
        most_varied = np.argsort(-fitted.prototypes.var(axis=0))
        planes = planes_of(estimator, most_varied[: _PANELS - 1 - len(panels)].tolist())
        panels += ComponentPlanesDisplay(*planes, topology=topology).panels
        return cls([*panels, HistoryDisplay(fitted.history, n_iter=fitted.n_iter)]).plot(ax)
