"""What the supervised wrappers share: rows among their nearest units, and linear inputs."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components

from sksom._base.sampling import spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._encoding.scaling import UNKNOWN_STEPS
from sksom._input.tabular import as_checked
from sksom._model.blend import Blend
from sksom._model.principal import Linear, main_inputs
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.observations import MODE_ROWS, observed_rows
from sksom._wrapping.folds import near_copies

BLENDED_UNITS = 6
_AXES = 24  # principal ones, as inputs of the local models
_CHECKED_ROWS = 3000


def read_known(fitted: FittedMap, X: Any) -> Table:
    """Read rows to predict from, in which a third level of a flag counts as missing.

    `TableEncoder` puts it beyond the other two, and a model would extrapolate. It does so
    by an irrational multiple of their distance, which no count or reading hits.
    """
    table, (low, high) = fitted.read(X), fitted.bounds
    if not isinstance(values := table.values, np.ndarray) or values.dtype.kind != "f":
        return table
    beyond = np.maximum(values - high, low - values)
    unknown = abs(beyond - UNKNOWN_STEPS * (high - low)) < 1e-9 * (high - low)
    if not unknown.any():
        return table
    return as_checked(np.where(unknown, np.nan, values), training=False)


def blend_of(fitted: FittedMap, table: Table, count: int) -> Blend:
    count = min(count, fitted.grid.n_units)
    units, distances = fitted.find_bmus(table, count)
    return Blend.by_distance(units, fitted.metric.as_length(distances))


class Examples(NamedTuple):
    """Complete rows with targets, each distinct one once."""

    positions: Array  # in the table
    rows: Any  # dense or CSR
    weights: Array  # 1 for the usual row
    blend: Blend
    main: Linear
    checked: Array  # the rows that are held out in turn
    copies: csr_array  # for each of those, the rows that are held out with it

    @classmethod
    def of(cls, fitted: FittedMap, table: Table, weights: Array, targets: Array) -> Self:
        positions, seen = observed_rows(table, weights, targets)
        table, count = fitted.imputed(table.take(positions)), len(positions)
        rows, blend = fitted.complete_rows(table), blend_of(fitted, table, BLENDED_UNITS)
        main, checked = (
            main_inputs(rows, seen.weights, _AXES),
            spread_evenly(count, _CHECKED_ROWS),
        )
        if seen.recurring.any():
            copies = csr_array(eye_array(count, format="csr")[checked])
        else:
            checked, copies = near_copies(main.apply(rows), blend.units, checked)
        return cls(positions, rows, seen.weights, blend, main, checked, copies)

    @property
    def groups(self) -> Array:
        """Number the rows, with one number for near copies."""
        links = self.copies.tocoo()
        pairs = (self.checked[links.row], links.col)
        graph = csr_array((links.data, pairs), (len(self.weights),) * 2)
        return connected_components(graph, directed=False)[1]

    @property
    def loss_weights(self) -> Array:
        """Of the checked rows. One heavy row is no evidence for a setting."""
        return self.weights[self.checked].clip(max=MODE_ROWS)
