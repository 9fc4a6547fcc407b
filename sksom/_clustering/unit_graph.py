"""How the rows connect the units of a fitted map."""

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._clustering.grouping import (
    LINK_WEIGHTS,
    UnitGraph,
    link_nodes,
)
from sksom._restmap.fitted_map import FittedMap


def unit_graph(fitted: FittedMap, table: Table, labels: Array) -> UnitGraph:
    """Return how the rows, whose BMUs are ``labels``, connect those units."""
    units, hits = np.unique(labels[table.has_values], return_counts=True)
    count = min(1 + len(LINK_WEIGHTS), len(units))
    # Rows that lack many values lie near units all over the map, and would link those.
    ranked, distances = fitted.find_bmus(fitted.imputed(table), count, among=units)
    lengths = fitted.metric.as_length(distances[table.has_values])
    links = link_nodes(ranked[table.has_values], lengths, len(units))
    nodes = nearest_nodes(fitted, units)
    return UnitGraph(units, nodes, hits, links, np.array(fitted.grid.sides()))


def nearest_nodes(fitted: FittedMap, units: Array) -> Array:
    """Return for every unit its own position among ``units``, or that of the nearest."""
    prototypes = Table(fitted.prototypes, fitted.prototypes.dtype)
    nodes = fitted.find_bmus(prototypes, among=units).units[:, 0]
    nodes[units] = np.arange(len(units))
    return nodes
