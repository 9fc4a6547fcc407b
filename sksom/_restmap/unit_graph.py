"""How the rows connect the units of a fitted map, and clusters of those units."""

from collections.abc import Callable

import numpy as np

from sksom._core.grouping import (
    LINK_WEIGHTS,
    REACH,
    UnitGraph,
    link_nodes,
    numbered_by_size,
)
from sksom._core.table import Table
from sksom._core.types import Array
from sksom._restmap.fitted_map import FittedMap


def unit_graph(
    fitted: FittedMap, table: Table, labels: Array, reach: float = REACH
) -> UnitGraph:
    """Return how the rows, whose BMUs are ``labels``, connect those units."""
    units, hits = np.unique(labels[table.has_values], return_counts=True)
    count = min(1 + len(LINK_WEIGHTS), len(units))
    # Rows that lack many values lie near units all over the map, and would link those.
    ranked, distances = fitted.find_bmus(fitted.imputed(table), count, among=units)
    lengths = fitted.metric.as_length(distances[table.has_values])
    links = link_nodes(ranked[table.has_values], lengths, len(units), reach)
    prototypes = Table(fitted.prototypes, fitted.prototypes.dtype)
    nodes = fitted.find_bmus(prototypes, among=units).units[:, 0]
    nodes[units] = np.arange(len(units))
    return UnitGraph(units, nodes, hits, links, np.array(fitted.grid.sides()))


def cluster_units(
    fitted: FittedMap,
    table: Table,
    labels: Array,
    wanted: int | None,
    group: Callable[[UnitGraph], Array],
) -> Array:
    """Return each unit's cluster, given a rule that groups the units that have rows."""
    graph = unit_graph(fitted, table, labels)
    if wanted and wanted > len(graph.units):
        raise ValueError(
            f"n_clusters={wanted}, but the n_samples={len(labels)} rows fall on only "
            f"{len(graph.units)} units. Use a larger map or fewer clusters."
        )
    return numbered_by_size(group(graph), graph.hits)[graph.nodes]
