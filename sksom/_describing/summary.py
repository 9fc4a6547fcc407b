"""A raw column, and its one summary by unit or by cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sksom._base.indexing import members_by_unit
from sksom._base.sampling import spread_evenly
from sksom._base.types import Array
from sksom._encoding.column_types import ColumnType
from sksom._encoding.scaling import LEAST_FLAG_VARIANCE, Scaling

_SCALING_ROWS = 20_000


class Column(NamedTuple):
    name: str
    column_type: ColumnType
    values: Array  # numbers, seconds or the levels' positions, with NaN if missing

    @property
    def is_flag(self) -> bool:
        """Whether it has the numbers 0 and 1 alone, whose median would say little."""
        known = self.values[~np.isnan(self.values)]
        return self.column_type.kind == "number" and bool(
            np.all((known == 0) | (known == 1))
        )

    def by(self, groups: Array, n_groups: int) -> "ColumnSummary":
        return ColumnSummary(self, groups, n_groups)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """Statistics of each group's known values, made when asked for. NaN if it has none."""

    column: Column
    groups: Array
    n_groups: int

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self._known[0], minlength=self.n_groups)

    @cached_property
    def observed(self) -> Array:
        """The share of each group's rows that have a value."""
        return self.counts / np.bincount(self.groups, minlength=self.n_groups).clip(1)

    @cached_property
    def means(self) -> Array:
        return _ratio(np.bincount(*self._known, self.n_groups), self.counts)

    @cached_property
    def medians(self) -> Array:
        (groups, values), medians = self._known, np.full(self.n_groups, np.nan)
        for group, members in members_by_unit(groups, self.n_groups):
            own, middle = values[members], len(members) // 2
            own.partition(middle)
            medians[group] = (
                own[middle] if len(own) % 2 else own[middle] / 2 + own[:middle].max() / 2
            )
        return medians

    @cached_property
    def shares(self) -> Array:
        """Each level's, as (groups, levels)."""
        (groups, codes), n_levels = self._known, len(self.column.column_type.levels)
        cells = groups * n_levels + codes.astype(np.intp)
        counts = np.bincount(cells, minlength=self.n_groups * n_levels)
        return _ratio(counts.reshape(self.n_groups, -1), self.counts[:, None])

    @property
    def share_deviations(self) -> Array:
        """The standard deviation of each level's indicator over all rows."""
        usual = np.nan_to_num(self.overall.shares[0])
        return np.maximum(usual * (1 - usual), LEAST_FLAG_VARIANCE) ** 0.5

    @cached_property
    def overall(self) -> "ColumnSummary":
        """The same with all rows in one group."""
        return self.column.by(np.broadcast_to(np.intp(0), len(self.groups)), 1)

    def standardized(self) -> "ColumnSummary":
        """Return the same in robust deviations, so that no extreme value decides a mean."""
        known = self._known[1]
        scaling = Scaling.fit(known[spread_evenly(len(known), _SCALING_ROWS)], 0)
        column = self.column._replace(values=scaling.encode(self.column.values)[:, 0])
        return column.by(self.groups, self.n_groups)

    @property
    def _known(self) -> tuple[Array, Array]:
        if (known := ~np.isnan(self.column.values)).all():
            return self.groups, self.column.values
        return self.groups[known], self.column.values[known]


def _ratio(sums: Array, counts: Array) -> Array:
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
