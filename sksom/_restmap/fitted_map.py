"""What a fitted map says about checked rows."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from scipy import sparse

from sksom._backends import Rows
from sksom._backends.devices import on_host
from sksom._backends.engine import Engine, choose_device
from sksom._backends.stored_rows import SCRATCH_SIZE
from sksom._core.density import Mixture, build_mixture
from sksom._core.energy import Objective
from sksom._core.grid import Grid
from sksom._core.metric import METRICS
from sksom._core.missing import Completion, complete, n_candidates, observed_length
from sksom._core.table import Table
from sksom._core.types import Array
from sksom._core.unit_stats import UnitStats

_NEEDED = """assign output backend device n_jobs prototypes_ grid_shape_ unit_coordinates_
selectivities_ activity_offsets_ history_ _geometry _bounds _cells _prior_variance"""


class Answers:
    """Made from a fitted ReSTMap's attributes, which later fits then leave untouched."""

    def __init__(self, known: dict[str, Any]) -> None:
        self._known = {name: known[name] for name in _NEEDED.split()}
        self.metric = METRICS[known["_geometry"]["metric"]]

    def open(self, table: Table) -> AbstractContextManager[Rows]:
        known = self._known
        device = choose_device(known["backend"], known["device"], training=False)
        dtype = np.promote_types(table.dtype, known["prototypes_"].dtype)
        stand_in = (
            None if table.empty is None else self.prototypes(dtype)[self.likeliest_unit]
        )
        return Engine(self.metric, dtype, device, known["n_jobs"]).open(
            table, None, stand_in
        )

    @property
    def likeliest_unit(self) -> int:
        return int(self._known["_cells"]["weights"].argmax())

    def prototypes(self, dtype: np.dtype) -> Array:
        prototypes = self._known["prototypes_"].astype(dtype, copy=False)
        return self.metric.prepare_prototypes(prototypes)

    def mixture(self, dtype: np.dtype) -> Mixture:
        stats = UnitStats(**self._known["_cells"])
        return build_mixture(stats, self.prototypes(dtype), self._known["_prior_variance"])

    def predict(self, table: Table) -> Array:
        if (empty := table.empty) is not None:
            warnings.warn(
                f"{empty.sum()} row(s) of X have no value at all, and get the most "
                "probable unit.",
                stacklevel=4,
            )
        return self.units(table)

    def units(self, table: Table) -> Array:
        if self._known["assign"] == "energy":
            units = self._energies(table)[0]
        else:
            with self.open(table) as rows:
                units = rows.find_bmus(self.prototypes(rows.dtype), 1)[0][:, 0]
        if (empty := table.empty) is not None:
            units[empty] = self.likeliest_unit
        return units

    def transform(self, table: Table) -> Array:
        known, output = self._known, self._known["output"]
        if output == "coordinates":
            return known["unit_coordinates_"][self.predict(table)].astype(table.dtype)
        with self.open(table) as rows:
            result = rows.distances(self.prototypes(rows.dtype))
        if output != "distances":
            result *= -known["selectivities_"]
            result += known["activity_offsets_"]
        result = result.astype(table.dtype, copy=False)
        if output == "activities":
            # A far outlier with a unit of its own can exceed the type's range.
            np.minimum(result, np.log(np.finfo(result.dtype).max / 2), out=result)
            np.exp(result, out=result)
        return result

    def energy(self, table: Table) -> Array:
        return self._energies(table)[1]

    def score_samples(self, table: Table, kind: str = "log_density") -> Array:
        """``kind`` names the field of `Completion` that rows with gaps get."""
        with self.open(table) as rows:
            mixture = self.mixture(rows.dtype)
            if table.missing is None:
                return rows.log_density(mixture)
            scores, whole = np.empty(rows.n_rows), np.flatnonzero(table.missing == 0)
            if len(whole):
                scores[whole] = rows.take(whole, np.ones(len(whole))).log_density(mixture)
            for at, completion, _ in self._completions(rows, table.missing, mixture):
                scores[at] = getattr(completion, kind)
        return scores

    def impute(self, table: Table) -> Any:
        filled = on_host(table.values).astype(table.dtype)
        if table.missing is None:
            return filled
        with self.open(table) as rows:
            mixture = self.mixture(rows.dtype)
            for at, completion, scale in self._completions(rows, table.missing, mixture):
                expected = np.clip(completion.expected, *self._known["_bounds"])
                _fill(filled, at, expected, scale if self.metric.spherical else None)
        return filled

    def _energies(self, table: Table) -> tuple[Array, Array]:
        known = self._known
        grid = Grid.named(known["grid_shape_"], known["_geometry"])
        neighborhood = grid.neighborhood(known["history_"]["radius"][-1])
        objective = Objective(
            neighborhood, known["selectivities_"], known["activity_offsets_"]
        )
        with self.open(table) as rows:
            return rows.energies(self.prototypes(rows.dtype), objective)

    def _completions(
        self, rows: Rows, missing: Array, mixture: Mixture
    ) -> Iterator[tuple[Array, Completion, Array]]:
        """Yield rows with gaps in parts: their positions, completions, observed lengths."""
        incomplete, count = np.flatnonzero(missing), n_candidates(mixture)
        row_size = max(mixture.directions[0].size, count * mixture.means.shape[1])
        size = max(SCRATCH_SIZE // 4 // row_size, 1)
        for at in np.split(incomplete, range(size, len(incomplete), size)):
            part = rows.take(at, np.ones(len(at)))
            candidates, values = part.find_bmus(mixture.means, count)[0], part.to_numpy()
            # A direction's observed part is about as long as that of its nearest unit.
            lengths = observed_length(mixture.means[candidates[:, 0]], values)
            if self.metric.spherical:
                values = values * lengths
            yield at, complete(mixture, values, candidates), lengths


def _fill(target: Any, at: Array, expected: Array, lengths: Array | None) -> None:
    """Write into the gaps of some rows. With ``lengths``, ``expected`` holds directions."""
    rows = target[at].toarray() if sparse.issparse(target) else target[at]
    if lengths is not None:
        own = np.sqrt(np.nansum(rows**2, axis=1, keepdims=True))
        expected = expected * np.divide(own, lengths, np.ones_like(own), where=lengths > 0)
    row, column = np.nonzero(np.isnan(rows))
    target[at[row], column] = expected[row, column]
