"""How firmly rows belong to clusters of units."""

import numpy as np

from sksom._base.sampling import spread_evenly, weighted_quantiles
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._model.blend import Blend
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.linear import BLENDED_UNITS

_QUANTILE = 0.99
_SAMPLE_ROWS = 2**13


def fit_reach(fitted: FittedMap, table: Table, weights: Array, labels: Array) -> Array:
    """Return how far each cluster's rows lie from the map, but at least as far as all."""
    some = np.flatnonzero(weights)
    some = some[spread_evenly(len(some), _SAMPLE_ROWS)]
    found = fitted.find_bmus(table.take(some), min(2, fitted.grid.n_units))
    lengths, weights = fitted.metric.as_length(found.distances), weights[some]
    # A prototype has been drawn towards its own rows, and fresh ones lie farther off.
    lengths = np.minimum(lengths[:, -1], 2 * lengths[:, 0])
    reach = np.full(labels.max() + 1, weighted_quantiles(lengths, weights, _QUANTILE))
    for label in np.setdiff1d(labels[some], -1):
        own = labels[some] == label
        far = weighted_quantiles(lengths[own], weights[own], _QUANTILE)
        reach[label] = max(reach[label], far)
    return reach.astype(np.float64).clip(1e-100)


def memberships(fitted: FittedMap, table: Table, unit_labels: Array, reach: Array) -> Array:
    used = np.flatnonzero(fitted.hits)
    near, distances = fitted.find_bmus(table, min(BLENDED_UNITS, len(used)), used)
    lengths = fitted.metric.as_length(distances)
    members = unit_labels[used, None] == np.arange(len(reach))
    shares = Blend.by_distance(near, lengths).mean(members)
    # A row without any value belongs nowhere.
    return np.nan_to_num(shares / (lengths[:, :1] / reach).clip(1) ** 2)
