"""The back end in whole-array operations, for torch devices and for NumPy.

NumPy serves small tables, and what the compiled kernels do not take: wide sparse rows, the
softmax, and missing values on the sphere.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from sksom._backends import Assignment, BMUs
from sksom._backends.array.blocks import (
    BlockCodebook,
    DenseBlock,
)
from sksom._backends.array.energy import BlockEnergy
from sksom._backends.array.smoothing import Smoother
from sksom._backends.array.steps import StepRows
from sksom._backends.stored_rows import MOMENT_ROWS, stays_sparse
from sksom._base.arrays import Values
from sksom._base.copies import key_multipliers
from sksom._base.types import Array
from sksom._density.filling import Filler
from sksom._density.low_rank import compress, is_batched
from sksom._density.mixture import Mixture
from sksom._density.row_groups import Members, array_row_groups, distinct_rows
from sksom._density.scoring import dense_log_density, sparse_log_density
from sksom._density.unit_stats import RowGroup, UnitStats
from sksom._model.activities import Moments
from sksom._model.energy import Objective


@dataclass(frozen=True)
class ArrayRows(StepRows):
    def bounds(self) -> Array:
        low, high = self._sparse_bounds() if stays_sparse(self.X) else self._dense_bounds()
        if (
            self.has_missing and self.metric.spherical
        ):  # a row is shorter once it is complete
            return np.where(low <= high, [low.clip(None, 0), high.clip(0)], [low, high])
        return np.stack([low, high])

    def _sparse_bounds(self) -> tuple[Array, Array]:
        rows = self.to_matrix()[self._weights_of(slice(0, self.n_rows)) > 0]
        has_zero = np.bincount(rows.indices, minlength=rows.shape[1]) < rows.shape[0]
        low, high = np.where(has_zero, 0, [[np.inf], [-np.inf]]).astype(self.dtype)
        known = ~np.isnan(rows.data)
        np.minimum.at(low, rows.indices[known], rows.data[known])
        np.maximum.at(high, rows.indices[known], rows.data[known])
        return low, high

    def _dense_bounds(self) -> tuple[Array, Array]:
        xp = self.xp if self.xp.dtype == self.dtype else self._host
        module, parts = xp.module, []
        for rows in self._slabs(xp.block_values // self.row_size):
            low = high = values = self._dense(rows, xp)
            if self.has_missing or self.weights is not None:
                known = ~module.isnan(values)
                if self.weights is not None:
                    known &= xp.put(self.weights[rows] > 0)[:, None] > 0
                low, high = (module.where(known, values, end) for end in (np.inf, -np.inf))
            parts.append(
                module.stack([module.amin(low, axis=0), module.amax(high, axis=0)])
            )
        (stacked,) = xp.fetch(module.stack(parts))
        return stacked[:, 0].min(axis=0), stacked[:, 1].max(axis=0)

    def assign(self, prototypes: Array) -> Assignment:
        if self.fused or self.n_rows <= 2 * MOMENT_ROWS:
            return self._assign_by_all(prototypes)
        units, distances = self.find_bmus(prototypes, 1)
        indices, weights = self._moment_candidates()
        squared = self.metric.as_squared_length(distances[indices, 0])
        sample = self._moment_sample(
            prototypes, indices, weights, units[indices, 0], squared
        )
        return Assignment(units[:, 0], sample._assign_by_all(prototypes).moments)  # noqa: SLF001

    def _assign_by_all(self, prototypes: Array) -> Assignment:
        codebook, labels, totals = self._codebook(prototypes), [], 0
        for bmus, *moments in self.map(self.nearest, codebook, searching=True):
            labels.append(bmus)
            totals = totals + codebook.xp.widest().put(codebook.xp.module.stack(moments))
        units, sums = codebook.xp.fetch(codebook.xp.module.concatenate(labels), totals)
        return Assignment(units, Moments(*sums.astype(np.float64)))

    def summarize(self, prototypes: Array, stats: UnitStats, filler: Filler) -> Assignment:
        _, rank, width = stats.factors.shape
        suits = not self.has_missing and (rank == width or is_batched(rank, width))
        if self.resident is None or self.place is not self.xp or not suits:
            return super().summarize(prototypes, stats, filler)
        assignment, xp = self.assign(prototypes), self.xp
        members = Members(assignment.labels, self.weights, len(prototypes))
        size = max(xp.block_values // self.row_size, 1)
        batches = [
            b for part in members.parts(stats, size) for b in members.padded(part, size)
        ]
        (positions,), placed, *sent = xp.send(
            [self.indices],
            (stats.leading.axes, key_multipliers(prototypes.shape[1])),
            *((b.rows, b.shares.astype(xp.dtype)) for b in batches),
        )
        found = []
        for indices, shares in sent:
            at = indices.ravel() if positions is None else positions[indices.ravel()]
            rows = self.metric.prepare_rows(xp.put(self.resident[at]))
            *rest, factors = array_row_groups(
                rows.reshape(*indices.shape, -1), shares, *placed
            )
            found += [*rest, xp.put(compress(factors, rank))]
        fetched = iter(xp.fetch(*found))
        for batch in batches:
            keys, *rest = islice(fetched, 4)
            stats.add(
                batch.units, RowGroup(distinct_rows(batch, keys), batch.weights, *rest)
            )
        return assignment

    def find_bmus(self, prototypes: Array, count: int) -> BMUs:
        codebook = self._codebook(prototypes)

        def task(block: DenseBlock, shares: Values) -> tuple[Values, Values]:
            if count == 1:
                units = self.nearest(block)[0][:, None]
            else:
                units = codebook.xp.smallest(block.ranking(), count)
            squared = [block.squared_to(units[:, rank]) for rank in range(count)]
            return units, self.metric.from_squared(
                codebook.xp.module.column_stack(squared), codebook.xp.module
            )

        units, distances = self.by_row(task, codebook, searching=count == 1)
        return BMUs(units, distances.astype(self.dtype, copy=False))

    def distances(self, prototypes: Array) -> Array:
        codebook = self._codebook(prototypes)
        out, done = np.empty((self.n_rows, len(prototypes)), self.dtype), 0
        # The answer is rows x units, so it leaves the device a block at a time.
        for (part,) in self.map(lambda block, _: (self.exact_distances(block),), codebook):
            out[done : done + len(part)] = codebook.xp.fetch(part)[0]
            done += len(part)
        return out

    def energies(self, prototypes: Array, objective: Objective) -> tuple[Array, Array]:
        codebook = self._codebook(prototypes)
        energy = BlockEnergy(
            objective, codebook.xp, Smoother.of(objective.neighborhood, codebook.xp)
        )
        bmus, losses = self.by_row(
            lambda block, _: energy.best(self.exact_distances(block)), codebook
        )
        return bmus, energy.common - losses.astype(np.float64)

    def log_density(self, mixture: Mixture) -> Array:
        if stays_sparse(self.X):
            candidates = self.find_bmus(mixture.means, mixture.n_summed).units
            return sparse_log_density(self.to_matrix(), candidates, mixture)
        if self.xp.module is np:
            return self._log_density_by_products(mixture)
        codebook = self._codebook(mixture.means)
        density, count = (
            dense_log_density(mixture, codebook.points, codebook.xp),
            mixture.n_summed,
        )

        def task(block: DenseBlock, shares: Values) -> tuple[Values]:
            nearest = codebook.xp.smallest(block.ranking(), count)
            return (density(block.values, nearest),)

        row_size = count * (mixture.directions[0].size + self.X.shape[1])
        (scores,) = self.by_row(task, codebook, row_size=row_size)
        return scores.astype(np.float64)

    def _codebook(self, prototypes: Values) -> BlockCodebook:
        frame = self.stage[:2] if self.stage else self.frame(prototypes, widest=self.exact)
        return self.codebook(prototypes, *frame)
