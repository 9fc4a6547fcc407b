"""Rows of which some lack values: the complete ones are spared the masks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sksom._backends import Assignment, BMUs, Rows
from sksom._backends.stored_rows import StoredRows
from sksom._base.types import Array
from sksom._density.mixture import Mixture
from sksom._model.activities import Moments
from sksom._model.energy import Objective, Sums


@dataclass(frozen=True)
class MixedRows(StoredRows):
    # Both hold all of X, and each is asked about its own rows alone.
    complete: Rows = field(kw_only=True)
    incomplete: Rows = field(kw_only=True)
    lacks_values: Array = field(kw_only=True)  # for each row of X

    def bounds(self) -> Array:
        found = np.array([rows.bounds() for rows, _ in self._weighted_parts()])
        return np.stack([found[:, 0].min(axis=0), found[:, 1].max(axis=0)])

    def assign(self, prototypes: Array) -> Assignment:
        labels, seen = np.empty(self.n_rows, np.intp), 0.0
        moments = Moments(*np.zeros((2, len(prototypes))))
        for rows, chosen in self._parts():
            if not (weight := self._weights_of(chosen).sum()):
                labels[chosen] = rows.find_bmus(prototypes, 1).units[:, 0]
                continue
            labels[chosen], own = rows.assign(prototypes)
            seen += weight
            moments = moments.blend(own, weight / seen)
        return Assignment(labels, moments)

    def find_bmus(self, prototypes: Array, count: int) -> BMUs:
        return BMUs(*self._by_row(lambda rows: rows.find_bmus(prototypes, count)))

    def distances(self, prototypes: Array) -> Array:
        return self.incomplete.take(self._positions, self.weights).distances(prototypes)

    def energies(self, prototypes: Array, objective: Objective) -> tuple[Array, Array]:
        bmus, energies = self._by_row(lambda rows: rows.energies(prototypes, objective))
        return bmus, energies

    def log_density(self, mixture: Mixture) -> Array:
        return self.complete.take(self._positions).log_density(mixture)

    def ordering_sums(self, prototypes: Array, objective: Objective) -> Sums:
        return self._summed(lambda rows: rows.ordering_sums(prototypes, objective))

    def energy_sums(self, prototypes: Array, objective: Objective) -> Sums:
        return self._summed(lambda rows: rows.energy_sums(prototypes, objective))

    @property
    def _positions(self) -> Array:
        return np.arange(self.n_rows) if self.indices is None else self.indices

    def _parts(self) -> list[tuple[Rows, Array]]:
        """Return the rows of each kind that there is, and where they lie among these."""
        positions = self._positions
        lacking = self.lacks_values[positions]
        kinds = [
            (self.complete, np.flatnonzero(~lacking)),
            (self.incomplete, np.flatnonzero(lacking)),
        ]
        return [
            (
                rows.take(
                    positions[at], None if self.weights is None else self.weights[at]
                ),
                at,
            )
            for rows, at in kinds
            if len(at)
        ]

    def _weighted_parts(self) -> list[tuple[Rows, float]]:
        parts = [(rows, self._weights_of(chosen).sum()) for rows, chosen in self._parts()]
        return [(rows, weight) for rows, weight in parts if weight > 0]

    def _summed(self, measure: Callable[[Rows], Sums]) -> Sums:
        (first, _), *others = self._weighted_parts()
        sums = measure(first)
        for rows, weight in others:
            sums = sums.blend(measure(rows), float(weight / self._total_weight))
        return sums

    def _by_row(self, answer: Callable[[Rows], Any]) -> list[Array]:
        results: list[Array] = []
        for rows, chosen in self._parts():
            found = answer(rows)
            results = results or [
                np.empty((self.n_rows, *a.shape[1:]), a.dtype) for a in found
            ]
            for result, part in zip(results, found, strict=True):
                result[chosen] = part
        return results
