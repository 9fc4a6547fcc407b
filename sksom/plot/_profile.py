"""Clusters against the features that tell them apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksom._describing.columns import position_of
from sksom._describing.traits import Trait, cluster_traits, telling_traits, without_repeats
from sksom._wrapping.unwrap import input_labels
from sksom.plot._canvas import PLAIN_TEXT, Display, wrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TRAITS = 20
_MOST_EFFECT = 2.0


class ProfileDisplay(Display):
    """A table of the clusters' medians and shares, coloured by how unusual they are.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sksom import SOMClusterer, plot
    >>> wines = load_wine(as_frame=True).data
    >>> clusterer = SOMClusterer(n_clusters=3).fit(wines)
    >>> display = plot.ProfileDisplay.from_estimator(clusterer, wines)
    """

    def __init__(
        self,
        effects: ArrayLike,
        cluster_names: Sequence[Any],
        feature_names: Sequence[str],
        *,
        texts: ArrayLike | None = None,
        cmap: str = "RdBu_r",
    ) -> None:
        """``effects`` has a row for each cluster, in deviations from the mean of all rows.

        ``texts`` has the same shape, and is written into the cells.
        """
        self.effects, self.cmap = np.asarray(effects, float), cmap
        self.cluster_names, self.feature_names = list(cluster_names), list(feature_names)
        self.texts = None if texts is None else np.asarray(texts)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Any,
        *,
        features: Sequence[Any] | None = None,
        sample_weight: Any = None,
        ax: Axes | None = None,
        cmap: str = "RdBu_r",
    ) -> Self:
        """Draw the ``features``, or up to 20 traits of X that tell the clusters apart.

        Columns that the map was not trained on, such as an outcome, are among those.
        """
        clusters, sizes, traits = cluster_traits(estimator, X, sample_weight)
        if not traits:
            raise ValueError("X has no columns to show. For images, use ExemplarDisplay.")
        if features is None:
            traits = _most_telling(traits, len(clusters), input_labels(estimator))
        else:
            names = list(dict.fromkeys(trait.column.name for trait in traits))
            features = [features] if isinstance(features, str | int) else features
            wanted = [names[position_of(feature, names)] for feature in features]
            traits = [t for name in wanted for t in traits if t.column.name == name]
        effects = np.array([[*trait.effects, 0] for trait in traits]).T
        texts = np.array([[*map(t.text, t.values), t.text(t.overall)] for t in traits]).T
        heads = [
            f"{name}\nn={size:,}"
            if sample_weight is None
            else f"{name}\n{size / sizes.sum():.0%}"
            for name, size in zip([*clusters, "all"], [*sizes, sizes.sum()], strict=True)
        ]
        return cls(effects, heads, [t.name for t in traits], texts=texts, cmap=cmap).plot(
            ax
        )

    def _figure_size(self) -> tuple[float, float]:
        n_clusters, n_traits = self.effects.shape
        return 4.2 + 0.8 * n_clusters, max(1.3 + 0.32 * n_traits, 3)

    def _draw(self, ax: Axes) -> None:
        limit = np.clip(np.abs(self.effects).max(), 0.5, _MOST_EFFECT)
        self.image_ = ax.imshow(
            self.effects.T, self.cmap, vmin=-limit, vmax=limit, aspect="auto"
        )
        style: dict[str, Any] = {"size": "small"} | PLAIN_TEXT
        ax.set_xticks(range(len(self.effects)), list(map(str, self.cluster_names)), **style)
        names = [wrapped(name, 40) for name in self.feature_names]
        ax.set_yticks(range(len(names)), names, **style)
        ax.tick_params(length=0, labeltop=True, labelbottom=False)
        ax.set_frame_on(False)
        ax.set_title("Medians and shares by cluster")
        for (cluster, trait), text in np.ndenumerate(
            [] if self.texts is None else self.texts
        ):
            color = "white" if abs(self.effects[cluster, trait]) > 0.6 * limit else "black"
            ax.text(cluster, trait, text, ha="center", va="center", color=color, **style)
        self.colorbar_ = ax.figure.colorbar(
            self.image_, ax=ax, shrink=0.7, label="deviations from the mean of all rows"
        )


def _most_telling(
    traits: list[Trait], n_clusters: int, trained: list[str] | None
) -> list[Trait]:
    """Take each cluster's best traits in turn, and keep them in the table's order."""
    # Of two levels, one says it all.
    traits = [t for t in traits if t.column.column_type.levels[:-1] != (t.level,)]
    if len(traits) <= _MOST_TRAITS:
        return traits
    outcomes = [t for t in traits if trained and t.column.name not in trained]
    distinct = without_repeats(traits)
    chosen = dict.fromkeys(t.name for t in outcomes[: _MOST_TRAITS // 4])
    ranked = [telling_traits(distinct, at, _MOST_TRAITS) for at in range(n_clusters)]
    chosen |= dict.fromkeys(t.name for turn in zip_longest(*ranked) for t in turn if t)
    names = list(chosen)[:_MOST_TRAITS]
    return [t for t in traits if t.name in names] or traits[:_MOST_TRAITS]
