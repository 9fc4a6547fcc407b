"""The rows as the graph of units sees them: a complete sample without steps."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from sksom._base.indexing import group_by_unit
from sksom._base.sampling import spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._model.principal import main_inputs
from sksom._restmap.fitted_map import FittedMap

# A row is shared out among 12 units, or those that hold 36 rows; in a tiny table, fewer.
_NEAR_UNITS = 12
_NEAR_ROWS = 36
_LEAST_NEAR_UNITS = 4
_SAMPLE_ROWS = 2**15  # shared among the units
_LEAST_ROWS_PER_UNIT = 20
_AXES = 64
_SPREAD = 2 / 3  # of a step; two normal curves that far apart leave no valley
_COMMON = 4  # times the rows of its neighbour
_MOST_STEP = 10  # deviations of the other columns together
_STEP_ROWS = 2048  # that tell a column's steps


class Points(NamedTuple):
    """Some rows of each unit that has any. Those units are the nodes."""

    values: Array
    exact: Array  # the same without the noise that fills steps
    nodes: Array
    weights: Array  # how many rows each stands for
    means: Array  # of the nodes
    units: Array  # of the nodes

    @classmethod
    def of(cls, fitted: FittedMap, table: Table, rows: Array, labels: Array) -> Self:
        """``rows`` are the table's observations, and ``labels`` their BMUs."""
        chosen, weights = _stratified(labels)
        given, labels = table.take(rows[chosen]), labels[chosen]
        table = fitted.imputed(given)
        if given.missing is not None:
            # A row whose values do not settle its place has a unit by chance.
            near = fitted.find_bmus(table, min(_NEAR_UNITS, fitted.grid.n_units)).units
            placed = (near == labels[:, None]).any(axis=1) | (given.missing == 0)
            placed |= not placed.any()
            table, labels, weights = table.take(placed), labels[placed], weights[placed]
        units, nodes = np.unique(labels, return_inverse=True)
        averaging = csr_array((np.ones(len(nodes)), (nodes, np.arange(len(nodes)))))
        averaging, exact = normalize(averaging, "l1"), fitted.complete_rows(table)
        values = exact if issparse(exact) else _dequantized(exact, averaging @ exact, nodes)
        if exact.shape[1] > _AXES:
            axes, lengths = main_inputs(exact, weights, _AXES), row_norms(exact)
            exact, values = axes.apply(exact), axes.apply(values)
            if np.allclose(lengths[lengths > 0], lengths.max(), rtol=1e-3):
                # Directions stay directions, or those that the axes miss crowd the centre.
                exact, values = normalize(exact), normalize(values)
        return cls(values, exact, nodes, weights, averaging @ exact, units)

    @property
    def n_nearest(self) -> int:
        count = max(_NEAR_UNITS, _NEAR_ROWS / np.median(np.bincount(self.nodes)))
        most = max(len(self.nodes) / _NEAR_UNITS, _LEAST_NEAR_UNITS)
        return int(min(count, most, len(self.units)))


def _stratified(labels: Array) -> tuple[Array, Array]:
    """Return rows and their weights. A small unit keeps all, so no rare group is lost."""
    if len(labels) <= _SAMPLE_ROWS:
        return np.arange(len(labels)), np.ones(len(labels))
    order, starts = group_by_unit(labels, labels.max() + 1)
    units = np.flatnonzero(hits := np.diff(starts))
    most = max(_SAMPLE_ROWS // len(units), _LEAST_ROWS_PER_UNIT)
    places = starts[units, None] + (np.arange(most) + 0.5) / most * hits[units, None]
    chosen = np.unique(order[places.astype(np.intp)])
    return chosen, (hits / most).clip(1)[labels[chosen]]


def _dequantized(rows: Array, means: Array, nodes: Array) -> Array:
    """Add noise to the flags and counts whose steps the units have resolved."""
    rows, rng = rows.copy(), np.random.default_rng(0)
    some = np.sort(rows[spread_evenly(len(rows), _STEP_ROWS)], axis=0)
    counts = 1 + np.count_nonzero(np.diff(some, axis=0), axis=0)
    variances = some.var(axis=0) * (counts > 1)
    for at in np.flatnonzero((counts > 1) & (2 * counts <= len(some))):
        column, (levels, held) = rows[:, at], np.unique(some[:, at], return_counts=True)
        others = variances.sum() - variances[at]
        # One heap of equal values makes no steps, and a step that dwarfs all else is a gap.
        if np.median(held) < 2 or 0 < _MOST_STEP**2 * others < np.diff(levels).min() ** 2:
            continue
        # A gap that is wider than those beside it is no step.
        gaps = np.pad(np.diff(levels), 1, "reflect")
        gaps = np.median([gaps[:-2], gaps[1:-1], gaps[2:]], axis=0)
        steps = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
        within = np.sum((column - means[nodes, at]) ** 2) / max(len(rows) - len(means), 1)
        # A common level moves little beside a rare one, or a rare flag would blur all rows.
        beside = np.maximum(np.r_[0, held[:-1]], np.r_[held[1:], 0])
        shares = (_COMMON * beside / held).clip(max=1)
        if (lacking := (shares * (_SPREAD * steps) ** 2 - within).clip(0)).any():
            column += np.interp(column, levels, lacking**0.5) * rng.normal(size=len(rows))
    return rows
