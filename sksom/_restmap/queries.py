"""Questions that the wrappers, metrics and plots put to a fitted map.

Distances here are lengths: Euclidean, or 1 - cosine similarity, and never squared.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array

from sksom._backends.devices import on_host
from sksom._core.density import paired_squared_distances
from sksom._core.grouping import LINK_WEIGHTS, UnitGraph, link_nodes, numbered_by_size
from sksom._core.table import Table
from sksom._core.types import Array
from sksom._restmap.estimator import ReSTMap
from sksom._restmap.fitted_map import Answers

# The most numbers in one block of distances.
_BLOCK_SIZE = 2**23


def nearest_units(som: ReSTMap, X: ArrayLike, count: int) -> tuple[Array, Array]:
    """Return up to ``count`` of each row's nearest units, and their distances.

    A row without any value is nowhere, and its distances are NaN.
    """
    count = min(count, som._grid.n_units)
    found = np.asarray(som._ask(partial(_nearest, count=count), X))
    units, distances = found[:, :count].astype(np.intp), found[:, count:]
    return units, np.sqrt(distances) if _metric(som) == "sqeuclidean" else distances


def prototype_distances(som: ReSTMap, first: Array, second: Array) -> Array:
    """Return the distances between pairs of prototypes."""
    prototypes = som._answers.prototypes(som.prototypes_.dtype)
    lengths = np.sqrt(paired_squared_distances(prototypes, first, second))
    return lengths**2 / 2 if _metric(som) == "cosine" else lengths


def dense_rows(som: ReSTMap, X: ArrayLike) -> Array:
    """Return the rows as the map sees them."""
    with som._answers.open(som._table(X)) as rows:
        return rows.to_numpy()


def row_distances(som: ReSTMap, X: ArrayLike, origins: Array) -> Iterator[Array]:
    """Yield, for each of the rows ``origins``, the map's metric to all rows."""
    with som._answers.open(_completed(som, X)) as rows:
        size = max(_BLOCK_SIZE // max(rows.n_rows, som.n_features_in_), 1)
        for block in np.split(origins, range(size, len(origins), size)):
            yield from rows.distances(rows.take(block, np.ones(len(block))).to_numpy()).T


def log_activities(som: ReSTMap, X: ArrayLike, unit: int) -> Array:
    """Return one unit's log-activity for each row."""
    distances = _nearest(som._answers, som._table(X), 1, among=[unit])[:, 1]
    distances = distances[~np.isnan(distances)]
    return som.activity_offsets_[unit] - som.selectivities_[unit] * distances


def comparable_density(som: ReSTMap, X: ArrayLike) -> Array:
    """Return the log-density, with rows that have gaps on the scale of complete ones."""
    return som._answers.score_samples(som._table(X), "comparable")


def comparable_energy(som: ReSTMap, X: ArrayLike) -> Array:
    """Return the energy with gaps filled, since few columns make a distance erratic."""
    return som._answers.energy(_completed(som, X))


def squared_from_center(som: ReSTMap, X: ArrayLike) -> Array:
    """Return each row's squared distance from the median of the training data."""
    answers = som._answers
    with answers.open(_completed(som, X)) as rows:
        center = np.quantile(
            answers.prototypes(rows.dtype),
            [0.5],
            axis=0,
            weights=som._cells["weights"],
            method="inverted_cdf",
        )
        distances = rows.find_bmus(center, 1)[1][:, 0].astype(np.float64)
    return distances**2 if _metric(som) == "euclidean" else distances


def feature_shares(som: ReSTMap, X: ArrayLike) -> tuple[Array, Array]:
    """Return each feature's share of a row's gap to its nearest unit, and that unit."""
    answers = som._answers
    with answers.open(som._table(X)) as rows:
        units = rows.find_bmus(answers.prototypes(rows.dtype), 1)[0][:, 0]
        mixture = answers.mixture(rows.dtype)
        shares = np.empty((len(units), som.n_features_in_))
        size = max(_BLOCK_SIZE // 8 // som.n_features_in_, 1)
        for at in np.split(np.arange(len(units)), range(size, len(units), size)):
            values = rows.take(at, np.ones(len(at))).to_numpy()
            shares[at] = mixture.feature_shares(values, units[at])
    return shares, units


def has_values(som: ReSTMap, X: ArrayLike) -> Array:
    """Tell which rows have any value. Training ignores the others."""
    table = som._table(X)
    return np.ones(table.values.shape[0], bool) if table.empty is None else ~table.empty


def unit_graph(som: ReSTMap, X: ArrayLike, labels: Array) -> UnitGraph:
    """Return how the rows, which fall on the units ``labels``, connect those units."""
    counted = has_values(som, X)
    units, hits = np.unique(labels[counted], return_counts=True)
    count = min(1 + len(LINK_WEIGHTS), len(units))
    # Rows with many gaps lie near units all over the map, and would link those.
    found = _nearest(som._answers, _completed(som, X), count, units)
    ranked, gaps = np.hsplit(found[counted], 2)
    prototypes = Table(som.prototypes_, som.prototypes_.dtype)
    nodes = _nearest(som._answers, prototypes, 1, units)[:, 0].astype(np.intp)
    nodes[units] = np.arange(len(units))
    gaps = gaps if _metric(som) == "euclidean" else np.sqrt(gaps)
    links = link_nodes(ranked.astype(np.intp), gaps, len(units))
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


def with_every_column(som: ReSTMap, X: ArrayLike, chosen: Array) -> Array:
    """Return a choice of rows, widened until each column has a value among them."""
    table = som._table(X)
    if not table.has_missing:
        return chosen
    values, widened = on_host(table.values), chosen.copy()
    gaps = csc_array(values != values)
    for column in np.flatnonzero(chosen.astype(np.intp) @ gaps == chosen.sum()):
        widened[gaps[:, [column]].toarray().argmin()] = True
    return widened


def _nearest(answers: Answers, table: Table, count: int, among: Any = slice(None)) -> Array:
    """Return positions ``among`` the units, and then distances, in one array for Dask."""
    with answers.open(table) as rows:
        found = np.hstack(rows.find_bmus(answers.prototypes(rows.dtype)[among], count))
    if (empty := table.empty) is not None:
        found[empty, count:] = np.nan
    return found


def _completed(som: ReSTMap, X: ArrayLike) -> Table:
    table = som._table(X)
    return Table(som._answers.impute(table), table.dtype) if table.has_missing else table


def _metric(som: ReSTMap) -> str:
    return som._geometry["metric"]
