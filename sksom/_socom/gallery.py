"""The training samples in features that keep what the head throws away.

The head draws similar images together, and an unfamiliar one to the nearest group. So
novelty and neighbours are measured before it.
"""

from typing import NamedTuple, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches

from sksom._base.sampling import spread_evenly
from sksom._base.types import Array

# Sharp images lie far from the centre, and blurred ones near it: z becomes z / |z|^0.5.
_EVENING = 0.5
_LEVEL_WEIGHT = 1.5  # beside one feature's 1
_LEAST_LEVEL_DEVIATION = 0.004  # a byte's step
# The k-nearest-neighbour density, with k = min(12, n / 8). The first quarter of those is
# left out: the image itself, and others odd in the same way.
_NEIGHBORS = 12
_NEIGHBOR_SHARE = 1 / 8
# Closer images count as one, or a few blank frames would be the densest place of all.
_COPY_DISTANCE = 0.1
_MOST_SAMPLES = 30_000
_BLOCK_VALUES = 2**21
ODD_SHARE = 0.05  # of photos, which are too odd to stand for a unit


class Space(NamedTuple):
    """Turns summaries into details, in which two training images are about 1 apart."""

    center: Array
    n_levels: int
    evening: float
    scales: Array
    ranks: tuple[int, int]
    # The density goes by a stride through the training images, less these copies.
    stride: int
    copies: Array

    @classmethod
    def fit(cls, summaries: Array, weights: Array | None, n_levels: int) -> Self:
        unused = np.zeros(len(summaries), bool) if weights is None else weights == 0
        some = summaries[
            np.flatnonzero(~unused)[spread_evenly(np.sum(~unused), _MOST_SAMPLES)]
        ]
        center = some.mean(axis=0, dtype=np.float64).astype(np.float32)
        ones = np.ones_like(center)
        space = cls(center, n_levels, _EVENING, ones, (0, 1), 1, np.zeros(0, np.intp))
        features, levels = np.hsplit(space.details(some), [-n_levels])
        # Blank frames must not widen its scale.
        spreads = np.subtract(*np.quantile(levels, [0.84, 0.16], axis=0)) / 2
        usual = np.r_[
            np.full(
                features.shape[1], np.sqrt(np.mean(features**2)) + 1e-4 / len(center) ** 0.5
            ),
            spreads.clip(_LEAST_LEVEL_DEVIATION) / _LEVEL_WEIGHT,
        ]
        space = space._replace(scales=(usual * (2 * len(usual)) ** 0.5).astype(np.float32))
        stride = -(-len(summaries) // _MOST_SAMPLES)
        is_copy = unused[::stride].copy()
        is_copy[~is_copy] = _repeats_an_earlier(
            space.details(summaries[::stride][~is_copy])
        )
        n_distinct = int(np.sum(~is_copy))
        last = min(int(np.clip(_NEIGHBOR_SHARE * n_distinct, 2, _NEIGHBORS)), n_distinct)
        ranks = min(max(last // 4, 1), last - 1), last
        return space._replace(ranks=ranks, stride=stride, copies=np.flatnonzero(is_copy))

    def details(self, summaries: Array) -> Array:
        details = summaries - self.center
        features = details[:, : -self.n_levels]
        squared = np.einsum("ij,ij->i", features, features)
        features /= squared.clip(1e-8)[:, None] ** (self.evening / 2)
        details /= self.scales
        return details

    def log_density(self, gallery: Array, details: Array) -> Array:
        """Return the nearest-neighbour estimate, up to a constant."""
        gallery = gallery[:: self.stride]
        norms, (first, last) = np.einsum("ij,ij->i", gallery, gallery), self.ranks
        norms[self.copies] = np.inf
        squared = np.einsum("ij,ij->i", details, details).astype(np.float64)
        for part in gen_batches(len(details), max(_BLOCK_VALUES // len(gallery), 1)):
            found = np.partition(norms - 2 * details[part] @ gallery.T, last - 1)[:, :last]
            squared[part] += np.sort(found)[:, first:].mean(axis=1)
        # The floor is above rounding, so that many copies of an image all score alike.
        return -details.shape[1] / 2 * np.log(squared.clip(1e-4))


def _repeats_an_earlier(details: Array) -> Array:
    norms, found = np.einsum("ij,ij->i", details, details), np.empty(len(details), bool)
    for part in gen_batches(len(details), max(_BLOCK_VALUES // len(details), 1)):
        squared = norms[: part.stop] - 2 * details[part] @ details[: part.stop].T
        close = squared < _COPY_DISTANCE**2 - norms[part, None]
        found[part] = np.tril(close, part.start - 1).any(axis=1)
    return found


def nearest(gallery: Array, queries: Array | None, count: int) -> tuple[Array, Array]:
    """Return distances and positions. Without queries, of each sample's nearest others."""
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(gallery)
    indices = search.kneighbors(queries, return_distance=False)
    queries = gallery if queries is None else queries
    # The search loses the smallest distances to rounding, and those tell the duplicates.
    parts = gen_batches(len(indices), max(_BLOCK_VALUES // (count * gallery.shape[1]), 1))
    distances = np.vstack(
        [np.linalg.norm(gallery[indices[p]] - queries[p, None], axis=2) for p in parts]
    )
    order = np.lexsort((indices, distances))
    return np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)
