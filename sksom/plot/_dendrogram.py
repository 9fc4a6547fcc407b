"""The tree of a clusterer's units."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import dendrogram
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from sksom._clustering.cluster_tree import cut_tree, numbered_by_size
from sksom._clustering.unit_clusters import tree_of
from sksom._wrapping.unwrap import outermost
from sksom.plot._canvas import Display, add_legend, draw_segments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAVES = 25


class DendrogramDisplay(Display):
    """The top of the units' tree, with each branch's rows. Splits above 1 are distinct.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import SOMClusterer, plot
    >>> clusterer = SOMClusterer(n_clusters=3).fit(load_iris().data)
    >>> display = plot.DendrogramDisplay.from_estimator(clusterer)
    """

    def __init__(
        self,
        linkage: ArrayLike,
        hits: ArrayLike,
        n_clusters: int,
        *,
        n_leaves: int | None = None,
    ) -> None:
        """``linkage`` joins the units as in SciPy, and ``hits`` has their rows."""
        self.linkage, self.hits = np.asarray(linkage, float), np.ravel(hits)
        n_leaves = max(_LEAVES, n_clusters) if n_leaves is None else n_leaves
        check_scalar(n_leaves, "n_leaves", Integral, min_val=max(n_clusters, 2))
        self.n_clusters, self.n_leaves = (
            n_clusters,
            min(n_leaves, int(np.count_nonzero(self.hits))),
        )
        if self.n_leaves < 2:
            raise ValueError("All rows fall on one unit, so there is no tree to draw.")

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        *,
        n_leaves: int | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Draw up to ``n_leaves`` branches, by default 25, in their clusters' colours."""
        clusterer = outermost(estimator)
        tree, count = tree_of(clusterer), getattr(clusterer, "n_clusters_", 1)
        return cls(tree.linkage, tree.hits, count, n_leaves=n_leaves).plot(ax)

    def _figure_size(self) -> tuple[float, float]:
        return max(2.5 + 0.22 * self.n_leaves, 5), 4.5

    def _draw(self, ax: Axes) -> None:
        pairs, heights = self.linkage[:, :2].astype(np.intp), self.linkage[:, 2]
        branches = cut_tree(pairs, self.n_leaves)
        clusters = numbered_by_size(cut_tree(pairs, self.n_clusters), self.hits)
        layout = dendrogram(self.linkage, self.n_leaves, "lastp", no_plot=True)
        units = np.array(layout["leaves"])
        while np.any(inner := units >= len(self.hits)):  # any unit stands for its branch
            units[inner] = pairs[units[inner] - len(self.hits), 0]
        segments = np.dstack([layout["icoord"], layout["dcoord"]])
        self.lines_ = draw_segments(ax, segments, colors="0.25", linewidths=1.2)

        colors = add_legend(ax, range(self.n_clusters), "cluster", pale=True)
        places, top = 5 + 10 * np.arange(len(units)), max(heights[-1], 1)
        self.leaves_ = ax.bar(places, -0.06 * top, 10, color=colors[clusters[units]])
        sizes = np.bincount(branches, self.hits)[branches[units]]
        ax.set_xticks(places, [f"{size:,.0f}" for size in sizes], rotation=90, size="small")
        if 1 < self.n_clusters < len(self.hits):
            cut = heights[-self.n_clusters : len(heights) + 2 - self.n_clusters].mean()
            ax.axhline(cut, color="C3", linestyle="--", linewidth=1)
        ax.set(
            xlim=(0, 10 * len(units)),
            ylim=(-0.06 * top, 1.05 * top),
            title="Tree of the units",
        )
        ax.set(xlabel="rows in each branch", ylabel="evidence (real above 1)")
        ax.spines[["top", "right"]].set_visible(False)
