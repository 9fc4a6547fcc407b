"""What a table holds as evidence, and folds in which no held-out row leaves a copy."""

from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from sksom._base.copies import Distinct
from sksom._base.indexing import group_by_unit
from sksom._base.sampling import spread_evenly
from sksom._base.table import Table
from sksom._base.types import Array

N_FOLDS = 5
_AMPLE_ROWS = 2**17  # of which half train a map nearly as well, so that two folds do
MODE_ROWS = 10  # fewer that lie together are strays; ten equal ones will come again
# A table is discrete if its rows hold a quarter of all combinations of a few values.
_DISCRETE_SHARE = 0.25
_FULL_SHARE = 0.75  # with targets, where a copy that is taken for evidence does more harm
_COPIES_QUANTILE = 0.95
_MOST_DISCRETE_VALUES = 100
_FEW_POINTS = 20
_TIE_ROWS = 4096
_BLOCK_VALUES = 2**21


class Observations(NamedTuple):
    """The independent evidence in a table. Copies of a row only add to its weight.

    Rows that recur by their nature are no copies, since fresh rows will equal them too.
    So it makes no difference whether rows come repeated or weighted, or in which order.
    """

    of_rows: Array  # each row's first observation
    first_rows: Array  # of each observation
    weights: Array  # 1 for the usual one
    recurring: Array  # whether others are equal to it

    @classmethod
    def of(cls, table: Table, weights: Array | None, targets: Array | None = None) -> Self:
        """All rows must have a weight. ``targets`` has a row for each."""
        distinct = Distinct.of(table.values, table.dtype, weights)
        first, of_rows, totals = (
            distinct if targets is None else distinct.by(targets, weights)
        )
        draws = _draws(of_rows, totals, weights)
        if _is_discrete(table, targets, first, draws):
            totals = totals * (draws.sum() / totals.sum())
        else:
            # Only a row that stands out from the other heavy ones recurs, as an idle state
            # does, and none may vouch for its own target.
            heaps = draws >= MODE_ROWS * np.quantile(
                draws, _COPIES_QUANTILE, method="lower"
            )
            draws = np.where(heaps & (targets is None), draws / np.median(draws), 1)
            totals = totals / np.median(totals)
        most = max(len(of_rows), _AMPLE_ROWS) / draws.sum()
        counts = np.rint(draws * min(most, 1)).clip(1).astype(int)
        return cls(
            (counts.cumsum() - counts)[of_rows],
            *(a.repeat(counts) for a in (first, totals / counts, counts > 1)),
        )

    @property
    def n_folds(self) -> int:
        return 2 if len(self.first_rows) > _AMPLE_ROWS else N_FOLDS

    def folds(self, strata: Array) -> Array:
        """Return each observation's fold, by values within each stratum."""
        folds = np.empty(len(strata), np.intp)
        folds[group_by_unit(strata, strata.max() + 1)[0]] = np.arange(len(strata))
        return folds % self.n_folds


def observed_rows(
    table: Table, weights: Array, targets: Array | None = None
) -> tuple[Array, Observations]:
    """Return the observations among the rows that have a weight, after their positions."""
    used = np.flatnonzero(kept := weights > 0)
    seen = Observations.of(
        table.take(kept), weights[used], None if targets is None else targets[used]
    )
    return used[seen.first_rows], seen


def _draws(of_rows: Array, totals: Array, weights: Array | None) -> Array:
    """Return how often each distinct row was met, without a factor that all share.

    Weights that are no whole multiples of a light one count nothing, as a survey's do.
    """
    if weights is not None and np.any(weights % 1):
        light = np.quantile(weights, 1 - _COPIES_QUANTILE, method="lower")
        whole = np.allclose(weights / light, np.rint(weights / light), rtol=1e-9, atol=0)
        totals = totals / light if whole else np.bincount(of_rows)
    counts = np.rint(totals / max(totals.max() / 2**53, 1)).astype(np.int64).clip(1)
    return counts / np.gcd.reduce(counts) if len(counts) > _FEW_POINTS else 1.0 * counts


def _is_discrete(
    table: Table, targets: Array | None, distinct: Array, draws: Array
) -> bool:
    """Tell whether rows are equal by chance, from the chance of a tie in each column."""
    if len(distinct) <= _FEW_POINTS and np.median(draws) >= MODE_ROWS:
        return True
    most = min(_BLOCK_VALUES // table.values.shape[1] + 1, _TIE_ROWS)
    some = distinct[spread_evenly(len(distinct), most)]
    share, least = float(len(distinct)), _DISCRETE_SHARE if targets is None else _FULL_SHARE
    for column in chain(
        table.take(some).dense().T, [] if targets is None else targets[some].T
    ):
        counts = np.unique(column, return_counts=True)[1]
        share *= np.sum((counts / len(column)) ** 2)
        if share < least or len(counts) > _MOST_DISCRETE_VALUES:
            return False
    return True
