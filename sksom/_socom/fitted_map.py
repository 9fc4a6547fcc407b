"""A fitted deep map: where its answers differ from those of the map on its features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._restmap.fitted_map import FittedMap


@dataclass(frozen=True, kw_only=True)
class FittedDeepMap(FittedMap):
    keeps_columns: ClassVar[bool] = False
    density_of_details: Callable[[Array], Array] | None
    misfit_share: float

    def log_density(self, X: Any, /, *args: Any, **kwargs: Any) -> Array:
        table = self.read(X)
        if self.density_of_details and table.details is not None:
            return self.density_of_details(table.details)
        return super().log_density(table, *args, **kwargs)

    def familiarity(self, table: Table) -> Array:
        return self.log_density(table)

    def misfits(self, table: Table) -> Array:
        """A head puts even a blank frame close to some prototype."""
        count = int(self.misfit_share * len(table.values))
        return (
            self.log_density(table).argsort()[:count] if count else super().misfits(table)
        )
