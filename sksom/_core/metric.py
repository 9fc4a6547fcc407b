"""The distances that a map can use. All that differs between them is here."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from sksom._core.sphere import as_directions, unit_length
from sksom._core.types import Array


@dataclass(frozen=True)
class Metric:
    """A function of the squared Euclidean distance, which the kernels compute."""

    name: str
    root: bool  # the distance is the root of the squared one ...
    factor: float  # ... or else this multiple of it
    spherical: bool  # rows and prototypes are scaled to length 1 first

    @property
    def slope(self) -> float:
        """The gradient towards x is (x - p) times this, and under a root over d."""
        return 1.0 if self.root else 2 * self.factor

    @property
    def is_square(self) -> bool:
        """Whether distances are in the squared units of the data."""
        return not (self.root or self.spherical)

    def prepare_rows(self, rows: Any) -> Any:
        return unit_length(rows) if self.spherical else rows

    def prepare_prototypes(self, prototypes: Array) -> Array:
        return as_directions(prototypes) if self.spherical else prototypes

    def from_squared(self, squared: Any, module: ModuleType = np) -> Any:
        """Turn squared Euclidean distances into the metric's, in place."""
        distances = module.clip(squared, 0, None, out=squared)
        if self.root:
            distances **= 0.5
        elif self.factor != 1:
            distances *= self.factor
        return distances

    def as_length(self, distances: Any) -> Any:
        """Return distances in a form proportional to the Euclidean ones."""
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
    ]
}
