"""Groups of images that their colour, or the levels of their bands, set wholly apart.

Networks are trained to ignore levels. Where those alone sort the images, they are the
first thing that the map should show.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import pairwise_distances_argmin
from sklearn.neighbors import kneighbors_graph

from sksom._core.sampling import spread_evenly
from sksom._core.types import Array

_MOST_COMPARED = 2000
# A group holds all of its images' nearest neighbours. With fewer, chance gaps would count.
_LEAST_NEIGHBORS, _NEIGHBOR_SHARE = 15, 0.02
# As a share of the range. It hides the steps between few levels, and merges near copies.
_BLUR = 0.01
_LEAST_COVERED = 0.8
# Features have length 1, so groups whose codes are this long cannot overlap.
_CODE_LENGTH = 1.5


class LevelGroups(NamedTuple):
    means: Array  # the channels' means of some training images
    groups: Array  # of those images
    codes: Array  # what each group adds to the features

    def codes_of(self, means: Array) -> Array:
        return self.codes[self.groups[pairwise_distances_argmin(means, self.means)]]


def find_level_groups(means: Array, n_features: int) -> LevelGroups | None:
    """Return the groups, if no images lie between them. Ordinary photos have none."""
    means = means[spread_evenly(len(means), _MOST_COMPARED)]
    count = max(_LEAST_NEIGHBORS, int(_NEIGHBOR_SHARE * len(means)))
    if len(means) < 2 * (count + 1):
        return None
    blurred = means + _BLUR * np.random.default_rng(0).normal(size=means.shape)
    links = kneighbors_graph(blurred, count)
    # A stray between two groups has neighbours in both, but is nobody's neighbour itself.
    pieces = connected_components(links, connection="strong")[1]
    inside = np.bincount(pieces)[pieces] > count
    if inside.mean() < _LEAST_COVERED:
        return None
    n_groups, groups = connected_components(links[inside][:, inside], directed=False)
    if not 2 <= n_groups <= 2 * n_features:
        return None
    # The last features vary least, so the codes disturb them least.
    axes = np.eye(n_features, dtype=np.float32)[::-1]
    return LevelGroups(means[inside], groups, _CODE_LENGTH * np.r_[axes, -axes][:n_groups])
