"""Groups of images that their colour, or the levels of their bands, set clearly apart.

Networks are trained to ignore levels. Where those alone sort the images, they are the
first thing that the map should show.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import bdtr

from sksom._base.sampling import spread_evenly
from sksom._base.types import Array

_MOST_COMPARED = 2000
_MOST_PIECES = 24
_LEAST_IMAGES = 10
# As a share of the range. It hides the steps between few levels, and merges near copies.
_BLUR = 0.01
# Two groups have a valley below 25% of the lower peak, by a binomial test at p = 0.001.
_VALLEY = 0.25
_CHANCE = 1e-3
_CODE_LENGTH = 1.5  # features have length 1, so the groups cannot overlap


class LevelGroups(NamedTuple):
    centers: Array  # of pieces of the groups, as the channels' means
    codes: Array  # what each piece's group adds to the features

    def codes_of(self, means: Array) -> Array:
        return self.codes[cdist(means, self.centers).argmin(axis=1)]


def find_level_groups(means: Array, n_features: int) -> LevelGroups | None:
    """Return the groups, if next to no images lie between them. Most photos have none."""
    means = means[spread_evenly(len(means), _MOST_COMPARED)]
    means = means + _BLUR * np.random.default_rng(len(means)).normal(size=means.shape)
    tree, found, most = ward(means), None, 1
    # The last features vary least, so the codes disturb them least.
    axes = np.eye(n_features, dtype=np.float32)[::-1]
    for n_pieces in range(2, min(len(means) // _LEAST_IMAGES, _MOST_PIECES) + 1):
        pieces = fcluster(tree, n_pieces, "maxclust")
        large = np.flatnonzero(np.bincount(pieces) >= _LEAST_IMAGES)
        centers = np.array([means[pieces == piece].mean(axis=0) for piece in large])
        n_groups, groups = connected_components(_joined(means, centers), directed=False)
        if most < n_groups <= 2 * n_features:
            most, found = (
                n_groups,
                LevelGroups(centers, _CODE_LENGTH * np.r_[axes, -axes][groups]),
            )
    return found


def _joined(points: Array, centers: Array) -> Array:
    """Tell which pairs of centres have no clear valley on the way between them."""
    nearest = cdist(points, centers).argmin(axis=1)
    joined = np.zeros((len(centers), len(centers)), bool)
    for a, b in combinations(range(len(centers)), 2):
        way = centers[b] - centers[a]
        along = (points[(nearest == a) | (nearest == b)] - centers[a]) @ way / (way @ way)
        # The stretch around each end is twice as long as that in the middle.
        peak = min(np.sum(abs(along - end) < 1 / 4) for end in (0, 1))
        middle = np.sum(abs(along - 1 / 2) < 1 / 8)
        chance = bdtr(middle, middle + peak, 1 / 3)
        if not np.any(abs(along - 1 / 2) < 1 / 5):  # a wide gap shows with fewer images
            chance = (5 / 9) ** peak
        joined[a, b] = 2 * middle > _VALLEY * peak or chance > _CHANCE
    return joined
