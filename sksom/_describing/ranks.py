"""Venna and Kaski's measures: how far the k nearest in one space rank in the other."""

from collections.abc import Iterator
from numbers import Integral
from typing import Literal

import numpy as np
from sklearn.utils import check_scalar, gen_batches

from sksom._base.indexing import members_by_unit
from sksom._base.sampling import fixed_draw, spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._model.grid import Grid
from sksom._restmap.fitted_map import FittedMap

_BLOCK_VALUES = 2**23  # distances
# A rank's share of the rows shows in a sample, if that leaves each unit its k neighbours.
_RANKED_ROWS = 2**15
_RANKED_PER_NEIGHBOR = 8
_SIDES: tuple[Literal["left"], Literal["right"]] = "left", "right"


def trustworthiness(
    fitted: FittedMap, table: Table, weights: Array, k: int, n_origins: int
) -> float:
    _check(len(weights), k, n_origins)
    most = max(_RANKED_ROWS, n_origins, _RANKED_PER_NEIGHBOR * k * fitted.grid.n_units)
    table, weights = table.thinned(most), weights[spread_evenly(len(weights), most)]
    units, excess = fitted.predict(table), []
    chosen_rows, weights = fixed_draw(weights, len(weights), n_origins)
    for origins, distances in _row_distances(fitted, table, chosen_rows):
        for origin, in_data in zip(origins, np.ascontiguousarray(distances.T), strict=True):
            on_map = _grid_distances(fitted.grid, units[origin])[units]
            on_map[origin] = in_data[origin] = np.inf
            chosen, chances = _nearest(on_map, k)
            ordered = np.sort(in_data[in_data <= in_data[chosen].max()])
            low, high = (ordered.searchsorted(in_data[chosen], side) for side in _SIDES)
            excess.append(chances @ _excess_ranks(low, high, k))
    return _agreement(excess, weights, len(units), k)


def continuity(
    fitted: FittedMap, table: Table, weights: Array, k: int, n_origins: int
) -> float:
    _check(len(weights), k, n_origins)
    units, excess = fitted.predict(table), []
    chosen_rows, weights = fixed_draw(weights, len(weights), n_origins)
    hits = np.bincount(units, minlength=fitted.grid.n_units)
    for origins, distances in _row_distances(fitted, table, chosen_rows):
        distances[origins, np.arange(len(origins))] = np.inf
        # The k-th least of some rows rules most others out.
        some = distances[:: max(len(units) // max(_RANKED_ROWS, 2 * k), 1)]
        places = np.flatnonzero(distances <= np.partition(some.T, k - 1)[:, k - 1])
        rows, columns = np.divmod(places, len(origins))
        for column, own in members_by_unit(columns, len(origins)):
            chosen, chances = _nearest(distances[rows[own], column], k)
            on_map = _grid_distances(fitted.grid, units[origins[column]])
            order, wanted = on_map.argsort(), on_map[units[rows[own[chosen]]]]
            # The origin itself lies on the nearest unit, and has no rank.
            before = np.r_[0, hits[order].cumsum() - 1]
            low, high = (
                before[on_map[order].searchsorted(wanted, side)] for side in _SIDES
            )
            excess.append(chances @ _excess_ranks(low, high, k))
    return _agreement(excess, weights, len(units), k)


def _check(n_rows: int, k: int, n_origins: int) -> None:
    check_scalar(k, "n_neighbors", Integral, min_val=1)
    check_scalar(n_origins, "max_samples", Integral, min_val=1)
    if 2 * k >= n_rows:
        raise ValueError(f"n_neighbors={k} must be less than half of the {n_rows} rows.")


def _row_distances(
    fitted: FittedMap, table: Table, origins: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield some of the origins, and a column of distances from all to each."""
    with fitted.open(fitted.imputed(table)) as rows:
        size = max(_BLOCK_VALUES // max(rows.n_rows, fitted.n_features), 1)
        for block in gen_batches(len(origins), size):
            yield origins[block], rows.distances(rows.take(origins[block]).to_numpy())


def _grid_distances(grid: Grid, unit: Array) -> Array:
    # Rounding restores the ties between a hexagonal grid's irrational distances.
    return grid.distance(unit, np.arange(grid.n_units)).round(9)


def _nearest(distances: Array, k: int) -> tuple[Array, Array]:
    """Return all that may be among the k nearest, and their chances if ties are drawn."""
    boundary = np.partition(distances, k - 1)[k - 1]
    chosen = np.flatnonzero(distances <= boundary)
    tied = distances[chosen] == boundary
    return chosen, np.where(tied, (k - np.sum(~tied)) / tied.sum(), 1)


def _excess_ranks(low: Array, high: Array, k: int) -> Array:
    """Return how far beyond k a rank from low + 1 to high lies, on average."""
    above, below = np.maximum(high - k, 0.0), np.maximum(low - k, 0.0)
    return (above * (above + 1) - below * (below + 1)) / 2 / (high - low)


def _agreement(excess: list[Array], weights: Array, n_rows: int, k: int) -> float:
    return float(
        1 - 2 * np.average(excess, weights=weights) / (k * (2 * n_rows - 3 * k - 1))
    )
