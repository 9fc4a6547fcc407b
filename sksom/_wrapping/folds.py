"""Cross-fitting: folds in which no held-out row leaves a copy among the training rows."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array, issparse
from sklearn.utils import gen_batches

from sksom._base.copies import row_keys
from sksom._base.devices import on_host
from sksom._base.indexing import group_by_unit
from sksom._base.sampling import spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array

N_FOLDS = 5
_AMPLE_ROWS = 2**17  # of which half train a map nearly as well, so that two folds do
_RUNS = 30  # of rows in order of time
_MODE_COPIES = 4  # times the median number of copies: such a row will come again
MODE_ROWS = 10  # fewer rows that lie together are strays
_BLOCK_VALUES = 2**21


class Observations(NamedTuple):
    """A table's rows, with copies taken as one observation that has a weight."""

    of_rows: Array  # each row's observation; they are numbered by their values
    first_rows: Array  # of each observation
    recurring: Array  # whether other observations are equal to it

    @classmethod
    def of(cls, table: Table) -> Self:
        """Rows that are equal by chance are no copies: fresh rows will equal them too."""
        (n_rows, n_features), values = table.values.shape, table.values
        size = n_rows if issparse(values) else max(_BLOCK_VALUES // n_features, 1)
        blocks = (on_host(values[part]) for part in gen_batches(n_rows, size))
        keys = np.concatenate([row_keys(b.astype(table.dtype, copy=False)) for b in blocks])
        order = keys.argsort()
        starts = np.r_[True, np.diff(keys[order]) != 0]
        counts = np.diff(np.r_[np.flatnonzero(starts), n_rows])
        usual = np.median(counts)
        recurring = counts >= max(_MODE_COPIES * usual, MODE_ROWS)
        if counts.max() > 1:
            some = on_host(
                values[order[spread_evenly(n_rows, _BLOCK_VALUES // n_features + 1)]]
            )
            if n_rows * _chance_of_a_tie(some) >= max(usual - 1, 1) / 10:
                recurring = counts > 1
        recurring = recurring.repeat(counts)
        starts |= recurring
        of_rows = np.empty(n_rows, np.intp)
        of_rows[order] = starts.cumsum() - 1
        return cls(
            of_rows, np.minimum.reduceat(order, np.flatnonzero(starts)), recurring[starts]
        )

    @property
    def n_folds(self) -> int:
        return 2 if len(self.first_rows) > _AMPLE_ROWS else N_FOLDS

    def folds(self, strata: Array) -> Array:
        """Return each observation's fold, by values within each stratum."""
        folds = np.empty(len(strata), np.intp)
        folds[group_by_unit(strata, strata.max() + 1)[0]] = np.arange(len(strata))
        return folds % self.n_folds


def runs_in_turn(n_rows: int) -> Array:
    """Return folds of whole runs, for rows that say much about the next."""
    return np.arange(n_rows) * min(_RUNS, n_rows) // n_rows % N_FOLDS


def with_every_column(table: Table, chosen: Array) -> Array:
    """Return a choice of rows, widened until each column has a value among them."""
    if not table.has_missing:
        return chosen
    values, widened = on_host(table.values), chosen.copy()
    missing = csc_array(values != values)
    for column in np.flatnonzero(chosen.astype(np.intp) @ missing == chosen.sum()):
        widened[missing[:, [column]].toarray().argmin()] = True
    return widened


def _chance_of_a_tie(sample: Any) -> float:
    """Return the chance that two rows are equal, if the columns are independent."""
    chance = 1.0
    for column in (sample.toarray() if issparse(sample) else sample).T:
        chance *= np.sum((np.unique(column, return_counts=True)[1] / len(column)) ** 2)
        if chance < 1e-12:
            break
    return chance
