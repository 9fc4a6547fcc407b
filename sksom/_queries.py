"""Questions that the wrappers, metrics and plots put to a fitted map.

Distances here are lengths: Euclidean, or 1 - cosine similarity, and never squared.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from sksom._core.grouping import LINK_WEIGHTS, UnitGraph, link_nodes, numbered_by_size
from sksom._core.sphere import as_directions
from sksom._core.types import Array
from sksom._restmap import ReSTMap

# The most numbers in one block of distances.
_BLOCK_SIZE = 2**23


def nearest_units(som: ReSTMap, X: ArrayLike, count: int) -> tuple[Array, Array]:
    """Return up to ``count`` of each row's nearest units, and their distances."""
    with som._checked_rows(X) as rows:
        units, distances = rows.nearest(
            som._prototypes(rows), min(count, som._grid.n_units)
        )
    return units, np.sqrt(distances) if _metric(som) == "sqeuclidean" else distances


def prototype_gaps(som: ReSTMap, first: Array, second: Array) -> Array:
    """Return the distances between pairs of prototypes."""
    cosine = _metric(som) == "cosine"
    prototypes = as_directions(som.prototypes_) if cosine else som.prototypes_
    lengths = np.linalg.norm(prototypes[first] - prototypes[second], axis=1)
    return lengths**2 / 2 if cosine else lengths


def row_distances(som: ReSTMap, X: ArrayLike, origins: Array) -> Iterator[Array]:
    """Yield, for each of the rows ``origins``, the map's metric to all rows."""
    with som._checked_rows(X) as rows:
        size = max(_BLOCK_SIZE // rows.n_rows, 1)
        for block in np.split(origins, range(size, len(origins), size)):
            yield from rows.distances(rows.take(block, np.ones(len(block))).to_numpy()).T


def log_activities(som: ReSTMap, X: ArrayLike, unit: int) -> Array:
    """Return one unit's log-activity for each row."""
    with som._checked_rows(X) as rows:
        distances = rows.nearest(som._prototypes(rows)[[unit]], 1)[1][:, 0]
    return som.activity_offsets_[unit] - som.selectivities_[unit] * distances


def squared_from_center(som: ReSTMap, X: ArrayLike) -> Array:
    """Return each row's squared distance from the median of the training data."""
    with som._checked_rows(X) as rows:
        center = np.quantile(
            som._prototypes(rows),
            [0.5],
            axis=0,
            weights=som._cells["weights"],
            method="inverted_cdf",
        )
        distances = rows.nearest(center, 1)[1][:, 0].astype(np.float64)
    return distances**2 if _metric(som) == "euclidean" else distances


def feature_shares(som: ReSTMap, X: ArrayLike) -> tuple[Array, Array]:
    """Return each feature's share of a row's gap to its nearest unit, and that unit."""
    with som._checked_rows(X) as rows:
        units = rows.nearest(som._prototypes(rows), 1)[0][:, 0]
        return som._mixture(rows).feature_shares(rows.to_numpy(), units), units


def unit_graph(som: ReSTMap, X: ArrayLike, labels: Array) -> UnitGraph:
    """Return how the rows, which fall on the units ``labels``, connect those units."""
    units, hits = np.unique(labels, return_counts=True)
    with som._checked_rows(X) as rows:
        prototypes = som._prototypes(rows)
        ranked, gaps = rows.nearest(
            prototypes[units], min(1 + len(LINK_WEIGHTS), len(units))
        )
    with som._rows(prototypes) as rows:
        nodes = rows.nearest(prototypes[units], 1)[0][:, 0]
    nodes[units] = np.arange(len(units))
    gaps = gaps if _metric(som) == "euclidean" else np.sqrt(gaps)
    links = link_nodes(ranked, gaps, len(units))
    return UnitGraph(units, nodes, hits, links, np.array(som._grid.sides()))


def cluster_units(
    som: ReSTMap,
    X: ArrayLike,
    labels: Array,
    wanted: int | None,
    group: Callable[[UnitGraph], Array],
) -> Array:
    """Return each unit's cluster, given a rule that groups the units that have rows."""
    graph = unit_graph(som, X, labels)
    if wanted and wanted > len(graph.units):
        raise ValueError(
            f"n_clusters={wanted}, but the n_samples={len(labels)} rows fall on only "
            f"{len(graph.units)} units. Use a larger map or fewer clusters."
        )
    return numbered_by_size(group(graph), graph.hits)[graph.nodes]


def _metric(som: ReSTMap) -> str:
    return som._geometry["metric"]
