"""The main pictures of a map in one figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._meta.unwrap import find_map, outermost
from sksom.plot._canvas import Display, PanelDisplay
from sksom.plot._labels import ClassDisplay, ClusterDisplay
from sksom.plot._training import HistoryDisplay
from sksom.plot._values import ComponentPlanesDisplay, HitsDisplay, UMatrixDisplay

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
        panels: list[Display] = [UMatrixDisplay(estimator), HitsDisplay(estimator, X)]
        if hasattr(outermost(estimator), "unit_labels_"):
            panels.append(ClusterDisplay(estimator))
        if y is not None:
            if X is None:
                raise ValueError("Classes are drawn from X and y together, but X is None.")
            panels.append(ClassDisplay(estimator, X, y))
        most_varied = np.argsort(-find_map(estimator)[0].prototypes_.var(axis=0))
        features = most_varied[: _PANELS - 1 - len(panels)].tolist()
        panels += ComponentPlanesDisplay(estimator, features).panels
        return cls([*panels, HistoryDisplay(estimator)]).plot(ax)
