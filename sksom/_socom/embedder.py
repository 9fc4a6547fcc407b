"""Turn samples into the rows that a deep map sees, and keep what is slow to make."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sksom._base.devices import require
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._images.samples import Samples
from sksom._socom.gallery import Space
from sksom._socom.network import Encoded, Network


@dataclass
class Cache:
    """It is never stored, and ends with the fit that it belongs to."""

    networks: dict[Hashable, Any] = field(default_factory=dict)
    # The training files, since most programs go on to score and draw those.
    positions: dict[Hashable, int] = field(default_factory=dict)
    table: Table | None = None

    def remember(self, versions: list[Hashable], table: Table) -> None:
        if versions:
            self.positions = {version: at for at, version in enumerate(versions)}
            self.table = table._replace(values=table.values.copy())

    def recall(self, samples: Samples) -> Array:
        """Return each sample's row, or -1 unless it is an unchanged training file."""
        versions = file_versions(samples) if self.positions else []
        return np.array([self.positions.get(version, -1) for version in versions], np.intp)


_CACHES: WeakKeyDictionary[Any, Cache] = WeakKeyDictionary()


def cache_of(owner: Any) -> Cache:
    """``owner`` is an object that each fit makes anew."""
    return _CACHES.setdefault(owner, Cache())


def file_versions(samples: Samples) -> list[Hashable]:
    """Return for each file what tells it from others, and from its later states."""

    def version(path: str) -> Hashable:
        found = os.stat(path)
        return os.path.abspath(path), found.st_size, found.st_mtime_ns, found.st_ctime_ns

    return [] if samples.paths is None else [*map(version, samples.paths)]


@dataclass(frozen=True)
class Embedder:
    network: Network
    space: Space | None
    module: Any  # the estimator's `encoder`
    device: str
    progress_bar: dict[str, Any]
    cache: Cache

    def table(self, samples: Samples) -> Table:
        known, rows = self.cache.table, self.cache.recall(samples)
        if known is None or known.details is None or not np.any(rows >= 0):
            return as_table(samples, self.encode(samples), self.space)
        features, details = known.values[rows], known.details[rows]
        if len(new := np.flatnonzero(rows < 0)):
            others = self.table(replace(samples, X=samples.X.take(new)))
            features[new], details[new] = others.values, others.details
        return _with_details(features, details)

    def encode(self, samples: Samples, views: str | None = None) -> Encoded:
        """Encode the samples, or one fixed augmented copy of each."""
        # Whatever `encoder` has been set to since, a fit keeps its own backbone.
        module = None if self.network.design.backbone else self.module
        if (key := (self.device, samples.dtype, id(module))) not in self.cache.networks:
            require("torch", "SOCOMClusterer")
            from sksom._socom.nn.model import load

            # The module is held too, so that its id is not given to another.
            self.cache.networks[key] = load(self.network, module, *key[:2]), module
        return self.cache.networks[key][0].encode(samples, views, self.progress_bar)


def as_table(samples: Samples, encoded: Encoded, space: Space | None) -> Table:
    if space and encoded.summaries is not None:
        return _with_details(encoded.features, space.details(encoded.summaries))
    squared = None if samples.form.is_image else samples.squared_from_center()
    return Table(encoded.features, samples.dtype, squared_from_center=squared)


def _with_details(features: Array, details: Array) -> Table:
    squared = np.einsum("ij,ij->i", details, details).astype(np.float64)
    return Table(features, features.dtype, None, squared, details)
