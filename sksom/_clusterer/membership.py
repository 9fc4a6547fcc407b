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


def fit_reach(
    fitted: FittedMap, table: Table, weights: Array, units: Array, unit_labels: Array
) -> Array:
    """Return for each unit how far its cluster's rows lie from the map; 0 without rows."""
    rows = np.flatnonzero(weights)
    some = rows[spread_evenly(len(rows), _SAMPLE_ROWS)]
    found = fitted.find_bmus(table.take(some), min(2, fitted.grid.n_units))
    first, second = fitted.metric.as_length(found.distances)[:, [0, -1]].T
    # A prototype has been drawn towards its own rows, and fresh ones lie farther off.
    usual = weighted_quantiles(second, weights := weights[some], 0.5)
    lengths, labels = np.minimum(second, (2 * first).clip(usual)), unit_labels[units[some]]
    reach = np.full(
        len(unit_labels), weighted_quantiles(lengths, weights, _QUANTILE), float
    )
    for label in np.unique(labels):
        far = weighted_quantiles(lengths[own := labels == label], weights[own], _QUANTILE)
        reach[unit_labels == label] = reach[unit_labels == label].clip(far)
    return reach.clip(1e-100) * (np.bincount(units[rows], minlength=len(reach)) > 0)


def memberships(fitted: FittedMap, table: Table, unit_labels: Array, reach: Array) -> Array:
    used = np.flatnonzero(reach)
    near, distances = fitted.find_bmus(table, min(BLENDED_UNITS, len(used)), used)
    lengths = fitted.metric.as_length(distances)
    members = unit_labels[used, None] == np.arange(unit_labels.max() + 1)
    shares = Blend.by_distance(near, lengths).mean(members)
    beyond = (lengths[:, :1] / reach[used[near[:, :1]]]).clip(1)
    return np.nan_to_num(shares / beyond**2)  # a row without any value belongs nowhere
