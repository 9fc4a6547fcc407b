"""A raw column, and its one summary by unit or by cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sksom._base.indexing import members_by_unit
from sksom._base.sampling import fixed_draw, weighted_quantiles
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

    def by(self, groups: "Groups") -> "ColumnSummary":
        return ColumnSummary(self, groups)


class Groups(NamedTuple):
    """The unit or the cluster of each row."""

    codes: Array
    n_groups: int
    weights: Array | None = None

    @property
    def sizes(self) -> Array:
        """The number of each group's rows, or their weight."""
        return np.bincount(self.codes, self.weights, self.n_groups)

    def take(self, chosen: Array) -> "Groups":
        if chosen.all():
            return self
        weights = None if self.weights is None else self.weights[chosen]
        return Groups(self.codes[chosen], self.n_groups, weights)

    def sums(self, values: Array) -> Array:
        weighted = values if self.weights is None else values * self.weights
        return np.bincount(self.codes, weighted, self.n_groups)

    def crossed(self, others: Array, n_others: int) -> Array:
        """Return the sizes by group and by some other codes."""
        cells = self._replace(
            codes=self.codes * n_others + others, n_groups=self.n_groups * n_others
        )
        return cells.sizes.reshape(self.n_groups, n_others)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """Statistics of each group's known values, made when asked for. NaN if it has none."""

    column: Column
    groups: Groups

    @cached_property
    def counts(self) -> Array:
        """The rows behind each group's values, whatever they weigh."""
        return self._known[0]._replace(weights=None).sizes

    @cached_property
    def totals(self) -> Array:
        """Their weight."""
        return self._known[0].sizes

    @cached_property
    def observed(self) -> Array:
        """The share of each group that has a value."""
        return np.nan_to_num(_ratio(self.totals, self.groups.sizes))

    @cached_property
    def means(self) -> Array:
        return _ratio(Groups.sums(*self._known), self.totals)

    @cached_property
    def medians(self) -> Array:
        ((codes, count, weights), values) = self._known
        medians = np.full(count, np.nan)
        for group, members in members_by_unit(codes, count):
            medians[group] = (
                np.median(values[members], overwrite_input=True)
                if weights is None
                else weighted_quantiles(values[members], weights[members], 0.5)
            )
        return medians

    @cached_property
    def shares(self) -> Array:
        """Each level's, as (groups, levels)."""
        (groups, codes), n_levels = self._known, len(self.column.column_type.levels)
        return _ratio(groups.crossed(codes.astype(np.intp), n_levels), self.totals[:, None])

    @property
    def share_deviations(self) -> Array:
        """The standard deviation of each level's indicator over all rows."""
        usual = np.nan_to_num(self.overall.shares[0])
        return np.maximum(usual * (1 - usual), LEAST_FLAG_VARIANCE) ** 0.5

    @cached_property
    def overall(self) -> "ColumnSummary":
        """The same with all rows in one group."""
        codes = np.broadcast_to(np.intp(0), len(self.groups.codes))
        return self.column.by(self.groups._replace(codes=codes, n_groups=1))

    def standardized(self) -> "ColumnSummary":
        """Return the same in robust deviations, so that no extreme value decides a mean."""
        groups, known = self._known
        some, weights = fixed_draw(groups.weights, len(known), _SCALING_ROWS)
        scaling = Scaling.fit(known[some], weights, 0)
        column = self.column._replace(values=scaling.encode(self.column.values)[:, 0])
        return column.by(self.groups)

    @cached_property
    def _known(self) -> tuple[Groups, Array]:
        known, weights = ~np.isnan(values := self.column.values), self.groups.weights
        if weights is not None:
            known &= weights > 0
        return self.groups.take(known), values if known.all() else values[known]


def _ratio(sums: Array, counts: Array) -> Array:
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
