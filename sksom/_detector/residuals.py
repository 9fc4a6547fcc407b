"""How rows deviate from a fitted map: from its centre, and from their BMUs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import gen_batches

from sksom._backends import Rows
from sksom._base.indexing import group_by_unit
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._density.scoring import likeliest_units
from sksom._restmap.fitted_map import FittedMap

_BLOCK_VALUES = 2**20
_MOST_CANDIDATES = 8


def column_medians(fitted: FittedMap, table: Table) -> Array:
    """Return the medians of some rows from all over the table."""
    some = table.thinned(max(4 * _BLOCK_VALUES // fitted.n_features, 32))
    with fitted.open(fitted.imputed(some)) as rows:
        return np.median(rows.to_numpy(), axis=0)


def squared_from_center(fitted: FittedMap, table: Table, center: Array | None) -> Array:
    """Return squared Manhattan distances from ``center``, or the map's from its median."""
    if table.squared_from_center is not None:
        return table.squared_from_center
    with fitted.open(fitted.imputed(table)) as rows:
        if center is not None:
            parts = [_manhattan(part.to_matrix(), center) for part in _blocks(rows, fitted)]
            return np.concatenate(parts) ** 2
        median = np.quantile(
            fitted.codebook(rows.dtype),
            [0.5],
            axis=0,
            weights=fitted.hits,
            method="inverted_cdf",
        )
        distances = rows.find_bmus(median, 1).distances[:, 0].astype(np.float64)
    return fitted.metric.as_squared_length(distances)


def leave_one_out(fitted: FittedMap, table: Table) -> tuple[Array, Array]:
    """Return what each value of complete rows should be, and its squared, standard error.

    Both go by the row's other values, under the unit that its score rests on.
    """
    # An empty unit lies between clusters, and would fit a far row best.
    filled, (expected, squared) = (
        np.flatnonzero(fitted.hits),
        np.empty((2, *table.values.shape)),
    )
    count = min(fitted.mixture.n_summed, len(filled), _MOST_CANDIDATES)
    with fitted.open(table) as rows:
        mixture = fitted.mixture.astype(rows.dtype)
        near = filled[rows.find_bmus(mixture.means[filled], count).units]
        # In the order of their BMUs, the rows of a block share few units.
        order = group_by_unit(near[:, 0], len(mixture.means))[0]

        def task(block: slice) -> None:
            values = rows.take(at := order[block]).to_numpy()
            errors, precisions = mixture.leave_one_out(
                values, likeliest_units(values, near[at], mixture)
            )
            expected[at], squared[at] = values - errors, errors**2 * precisions

        rows.workers.run(task, rows.n_rows, _block_rows(fitted))
    return expected, squared


def feature_shares(fitted: FittedMap, table: Table) -> Array:
    """Return each feature's share of what a row's distance would lose without it.

    In process monitoring these are called reconstruction-based contributions.
    """
    squared = leave_one_out(fitted, fitted.imputed(table))[1]
    if table.has_missing:
        squared[np.isnan(table.dense())] = 0
    squared[~squared.any(axis=1)] = 1  # no deviation, so no feature stands out
    return squared / squared.sum(axis=1, keepdims=True)


def _block_rows(fitted: FittedMap) -> int:
    return max(_BLOCK_VALUES // fitted.n_features, 1)


def _blocks(rows: Rows, fitted: FittedMap) -> Iterator[Rows]:
    for block in gen_batches(rows.n_rows, _block_rows(fitted)):
        yield rows.take(np.arange(block.start, block.stop))


def _manhattan(rows: Any, center: Array) -> Array:
    if not issparse(rows):
        return np.abs(rows - center).sum(axis=1, dtype=np.float64)
    changes, at = rows.astype(np.float64), center[rows.indices]
    changes.data = np.abs(changes.data - at) - np.abs(at)
    return np.abs(center).sum(dtype=np.float64) + changes.sum(axis=1)
