"""The distances that a map can use. All that differs between them is here."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from sksom._base.types import Array
from sksom._model.sphere import as_directions, less_own_means, unit_length


@dataclass(frozen=True)
class Metric:
    """A function of what back ends compute: the squared Euclidean or Manhattan distance."""

    name: str
    root: bool  # the distance is the root of the squared one ...
    factor: float  # ... or else this multiple of it
    spherical: bool  # rows and prototypes are scaled to length 1 first
    centered: bool = False  # and before that, each has its own mean taken off
    manhattan: bool = False

    @property
    def slope(self) -> float:
        """The gradient towards x is (x - p) times this, and under a root over d."""
        return 1.0 if self.root else 2 * self.factor

    @property
    def is_square(self) -> bool:
        """Whether distances are in the squared units of the data."""
        return not (self.root or self.spherical)

    @property
    def keeps_sparse(self) -> bool:
        """Whether a distance takes work only for a row's stored values."""
        return not (self.centered or self.manhattan)

    def prepare_rows(self, rows: Any) -> Any:
        rows = less_own_means(rows) if self.centered else rows
        return unit_length(rows) if self.spherical else rows

    def prepare_prototypes(self, prototypes: Any) -> Any:
        if not self.spherical:
            return prototypes
        return as_directions(prototypes, centered=self.centered)

    def paired_distances(self, points: Array, first: Array, second: Array) -> Array:
        """Return the distances between pairs of prepared points."""
        return self.from_squared(
            paired_squared_distances(points, first, second, self.manhattan)
        )

    def from_squared(self, squared: Any, module: ModuleType = np) -> Any:
        """Turn squared distances into the metric's, in place."""
        distances = module.clip(squared, 0, None, out=squared)
        if self.root:
            distances **= 0.5
        elif self.factor != 1:
            distances *= self.factor
        return distances

    def as_length(self, distances: Any) -> Any:
        """Return distances in a form that grows as lengths do."""
        return distances if self.root else np.sqrt(distances)

    def as_squared_length(self, distances: Array) -> Array:
        return distances**2 if self.root else distances

    def as_reported(self, distances: Array) -> Array:
        """Return distances as `sksom.metrics` gives them, which is never squared."""
        return np.sqrt(distances) if self.is_square else distances


METRICS = {
    metric.name: metric
    for metric in [
        Metric("euclidean", root=True, factor=1.0, spherical=False),
        Metric("sqeuclidean", root=False, factor=1.0, spherical=False),
        # Between unit vectors, 1 - cosine is half the squared distance.
        Metric("cosine", root=False, factor=0.5, spherical=True),
        Metric("correlation", root=False, factor=0.5, spherical=True, centered=True),
        Metric("manhattan", root=True, factor=1.0, spherical=False, manhattan=True),
    ]
}


def paired_squared_distances(
    points: Array, first: Array, second: Array, manhattan: bool = False
) -> Array:
    """Return the squared distances between pairs, without a copy of the points for each."""
    squared, size = np.empty(len(first)), max(2**20 // points.shape[1], 1)
    for start in range(0, len(first), size):
        part = slice(start, start + size)
        residuals = points[first[part]] - points[second[part]]
        if manhattan:
            squared[part] = np.abs(residuals).sum(axis=1, dtype=np.float64) ** 2
        else:
            squared[part] = np.einsum("ij,ij->i", residuals, residuals)
    return squared
