"""Displays of how training went."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from sksom._base.types import Array
from sksom._wrapping.unwrap import fitted_map, trained_columns
from sksom.plot._canvas import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ActivityDisplay(Display):
    """A histogram of one unit's activities, beside the log-normal that it is held to.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.ActivityDisplay.from_estimator(som, X)
    """

    def __init__(
        self, log_activities: ArrayLike, *, median: float, spread: float, unit: int
    ) -> None:
        self.log_activities, self.unit = np.asarray(log_activities), unit
        self.median, self.spread = median, spread

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: ArrayLike,
        *,
        unit: int | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the activities of ``unit``, by default the middle one, on a log scale."""
        fitted, X = fitted_map(estimator), trained_columns(estimator, X)
        rows, cols = fitted.grid.shape
        unit = rows // 2 * cols + cols // 2 if unit is None else unit
        check_scalar(unit, "unit", Integral, min_val=0, max_val=rows * cols - 1)
        distances = fitted.find_bmus(X, among=[unit]).distances
        scaled = fitted.selectivities[unit] * distances[~np.isnan(distances)]
        return cls(
            fitted.activity_offsets[unit] - scaled,
            median=fitted.activity_median,
            spread=fitted.activity_spread,
            unit=unit,
        ).plot(ax)

    def _draw(self, ax: Axes) -> None:
        mean, deviation = np.log(self.median), np.log(self.spread)
        edges = mean + deviation * np.linspace(-4.5, 4.5, 46)
        # The outer bins take in all that lies beyond them.
        counts, _ = np.histogram(np.clip(self.log_activities, edges[0], edges[-1]), edges)
        density = counts / (counts.sum() * np.diff(edges))
        self.histogram_ = ax.stairs(density, np.exp(edges), fill=True, label="measured")
        z = np.linspace(-4.5, 4.5, 200)
        target = np.exp(-(z**2) / 2) / (deviation * np.sqrt(2 * np.pi))
        (self.line_,) = ax.plot(np.exp(mean + deviation * z), target, "C1", label="target")
        ax.set(xscale="log", xlabel="activity", ylabel="density of its logarithm")
        ax.set_title(f"Activities of unit {self.unit}")
        ax.legend()


class HistoryDisplay(Display):
    """The energy, or a deep map's loss, at each step. The radius is on ``radius_ax_``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> som = ReSTMap((4, 5)).fit(X)
    >>> display = plot.HistoryDisplay.from_estimator(som)
    """

    def __init__(self, history: Mapping[str, Array], *, n_iter: int | None = None) -> None:
        """``history`` has "radius", and "energy" or "loss", for the last of the steps."""
        self.history, length = history, len(history["radius"])
        self.steps = np.arange(length) + (0 if n_iter is None else n_iter - length)

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Axes | None = None) -> Self:
        """Draw the course of training."""
        fitted = fitted_map(estimator)
        return cls(fitted.history, n_iter=fitted.n_iter).plot(ax)

    def _draw(self, ax: Axes) -> None:
        self.radius_ax_ = ax.twinx()
        marker = "." if len(self.steps) < 100 else ""
        name = "energy" if "energy" in self.history else "loss"
        lines = [
            *ax.plot(self.steps, self.history[name], f"C0{marker}-", label=name),
            *self.radius_ax_.plot(
                self.steps, self.history["radius"], "C1--", label="radius"
            ),
        ]
        ax.set(xlabel="step", ylabel=name, title="Training")
        self.radius_ax_.set(ylabel="radius in grid steps", ylim=(0, None))
        self.radius_ax_.legend(handles=lines, loc="center right")
