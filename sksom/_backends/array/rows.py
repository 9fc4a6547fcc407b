"""The back end in whole-array operations, for torch devices and for NumPy.

NumPy serves what the compiled kernels do not take: wide sparse rows, the softmax, and
missing values on the sphere.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from sksom._backends import Assignment, BMUs
from sksom._backends.array.blocks import (
    BlockCodebook,
    DenseBlock,
    ManhattanBlock,
    MaskedBlock,
    MaskedCorrelationBlock,
    MaskedCosineBlock,
    SparseBlock,
    SparseCosineBlock,
)
from sksom._backends.array.energy import BlockEnergy
from sksom._backends.array.smoothing import extent_of
from sksom._backends.stored_rows import StoredRows, center_of, stays_sparse
from sksom._base.arrays import Arrays, Values, in_double, like, module_of
from sksom._base.copies import key_multipliers
from sksom._base.devices import on_host
from sksom._base.types import Array
from sksom._density.filling import Filler
from sksom._density.low_rank import compress, is_batched
from sksom._density.mixture import Mixture
from sksom._density.row_groups import Members, array_row_groups, distinct_rows
from sksom._density.scoring import dense_log_density, sparse_log_density
from sksom._density.unit_stats import RowGroup, UnitStats
from sksom._model.activities import Moments
from sksom._model.energy import Objective, Sums, variance_share

# float32 serves while its rounding is under 1% of the squared spacing of the prototypes.
_RESOLUTION = 0.01
_LEAST_BLOCK_ROWS = 32
# In a tiny table many prototypes lie on one row, so all distances are measured directly.
_DIRECT_VALUES = 2**18

Task = Callable[[DenseBlock, Values], tuple[Values, ...]]


@dataclass(frozen=True)
class ArrayRows(StoredRows):
    xp: Arrays = field(kw_only=True)
    # The same rows as X, on the device.
    resident: Values = field(default=None, kw_only=True)

    # Whether to answer in double precision, as exactly as the compiled search does.
    exact: bool = field(default=False, kw_only=True)
    # The indices and shares of these rows, if they have been sent to the device.
    sent: list[Values] | None = field(default=None, kw_only=True)
    # `fused.nearest`, where the device runs it and the rows suit it.
    fused: Callable[..., tuple[Values, Values]] | None = field(default=None, kw_only=True)

    @property
    def place(self) -> Arrays:
        """A device without float64 leaves the solver and the density to the host."""
        return self.xp if self.xp.widest().dtype == np.float64 else self._host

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
            values = self._dense(rows, xp)
            known = ~module.isnan(values)
            if self.weights is not None:
                known &= xp.put(self.weights[rows] > 0)[:, None] > 0
            low = module.amin(module.where(known, values, np.inf), axis=0)
            high = module.amax(module.where(known, values, -np.inf), axis=0)
            parts.append(module.stack([low, high]))
        (stacked,) = xp.fetch(module.stack(parts))
        return stacked[:, 0].min(axis=0), stacked[:, 1].max(axis=0)

    def assign(self, prototypes: Array) -> Assignment:
        codebook = self._codebook(prototypes)
        labels, totals = [], 0

        for bmus, moments in self._map(self._nearest, codebook, searching=True):
            labels.append(bmus)
            totals = totals + moments
        units, moments = codebook.xp.fetch(codebook.xp.module.concatenate(labels), totals)
        return Assignment(units, Moments(*moments.astype(np.float64)))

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
        for batch, (indices, shares) in zip(batches, sent, strict=True):
            at = indices.ravel() if positions is None else positions[indices.ravel()]
            rows = self.metric.prepare_rows(xp.put(self.resident[at]))
            *rest, factors = array_row_groups(
                rows.reshape(*indices.shape, -1), shares, *placed
            )
            keys, *rest = xp.fetch(*rest, xp.put(compress(factors, rank)))
            stats.add(
                batch.units, RowGroup(distinct_rows(batch, keys), batch.weights, *rest)
            )
        return assignment

    def find_bmus(self, prototypes: Array, count: int) -> BMUs:
        codebook = self._codebook(prototypes)

        def task(block: DenseBlock, shares: Values) -> tuple[Values, Values]:
            if count == 1:
                units = self._nearest(block, None)[0][:, None]
            else:
                units = codebook.xp.smallest(block.squared(tilted=True), count)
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
        for (part,) in self._map(
            lambda block, _: (self._exact_distances(block),), codebook
        ):
            out[done : done + len(part)] = codebook.xp.fetch(part)[0]
            done += len(part)
        return out

    def energies(self, prototypes: Array, objective: Objective) -> tuple[Array, Array]:
        codebook = self._codebook(prototypes)
        energy, rows = _sent(objective, codebook.xp, self)
        bmus, energies = rows.by_row(
            lambda block, _: energy.best(self._exact_distances(block)), codebook
        )
        return bmus, energies.astype(np.float64) + energy.common

    def log_density(self, mixture: Mixture) -> Array:
        if stays_sparse(self.X):
            candidates = self.find_bmus(mixture.means, mixture.n_summed).units
            return sparse_log_density(self.to_matrix(), candidates, mixture)
        codebook = self._codebook(mixture.means)
        density, count = (
            dense_log_density(mixture, codebook.points, codebook.xp),
            mixture.n_summed,
        )

        def task(block: DenseBlock, shares: Values) -> tuple[Values]:
            nearest = codebook.xp.smallest(block.squared(tilted=True), count)
            return (density(block.values, nearest),)

        row_size = count * (mixture.directions[0].size + self.X.shape[1])
        (scores,) = self.by_row(task, codebook, row_size=row_size)
        return scores.astype(np.float64)

    def ordering_sums(self, prototypes: Values, objective: Objective) -> Sums:
        codebook = self._codebook(prototypes, widest=False)
        xp = codebook.xp
        energy, rows, probed = _sent(objective, xp, self, self._probe())

        def task(block: DenseBlock, shares: Values) -> tuple[Values, ...]:
            bmus, *moments = self._nearest(block, None if objective.approximate else shares)
            column = shares[:, None]
            parts = [block.pulling(bmus) * column, column]
            parts += [block.observed * column] if self.has_missing else []
            return *(xp.sum_by(bmus, part, len(prototypes)) for part in parts), *moments

        by_bmu = list(rows.total(task, codebook, searching=True))
        value, *sampled = probed.estimates(energy, codebook, objective.approximate)
        moments, smoother = sampled[0] if sampled else by_bmu.pop(), energy.smoother
        # Squared distances let each BMU's rows be summed first and spread after.
        toward, mass, *observed = (
            smoother.convolve(smoother.corrections * sums) for sums in by_bmu
        )
        masses = xp.module.stack([mass[:, 0]] * 3)
        return self._sums(
            prototypes, codebook, moments, value, energy.common, masses, toward, *observed
        )

    def energy_sums(self, prototypes: Values, objective: Objective) -> Sums:
        if objective.approximate and self._pulls_on_few(objective):
            return self._estimated_sums(prototypes, objective)
        codebook = self._codebook(prototypes, widest=objective.beta is not None)
        xp, (energy, rows) = codebook.xp, _sent(objective, codebook.xp, self)

        def task(block: DenseBlock, shares: Values) -> tuple[Values, ...]:
            distances = self._exact_distances(block)
            moments = self._moments(distances, shares, xp)
            bmus, values, share = energy.slopes(distances)
            strength = share
            if self.metric.root:
                xp.module.clip(distances, objective.floor, None, out=distances)
                strength = xp.module.divide(share, distances, out=distances)
            mass = shares @ strength
            if energy.hard:
                sizes = mass, shares @ share
            else:  # some are negative, and a mass of their sizes bounds the steps
                sizes = shares @ abs(strength), shares @ abs(share)
            if isinstance(block, ManhattanBlock):
                pulled = block.pulls_by_column(
                    share * shares[:, None], objective.floor, energy.reach
                )
            else:
                parts = [block.pulling(bmus)] + [block.observed] * self.has_missing
                pulled = tuple(((part * shares[:, None]).T @ strength).T for part in parts)
            return moments, shares @ values, xp.module.stack([mass, *sizes]), *pulled

        moments, value, *sums = rows.total(task, codebook)
        return self._sums(prototypes, codebook, moments, value, energy.common, *sums)

    def _pulls_on_few(self, objective: Objective) -> bool:
        """Tell whether listing each row's neighbourhood beats products with all units."""
        plain = self._kind is DenseBlock and not stays_sparse(self.X)
        n_listed = math.prod(extent_of(objective.neighborhood))
        return plain and objective.beta is None and 4 * n_listed < len(objective.offsets)

    def _estimated_sums(self, prototypes: Values, objective: Objective) -> Sums:
        """Take for the energy's BMU the unit whose neighbourhood is nearest on average."""
        codebook, extent = self._codebook(prototypes), extent_of(objective.neighborhood)
        xp, n_units = codebook.xp, len(prototypes)
        energy, rows, probed = _sent(objective, xp, self, self._probe())
        smoothed = codebook.smoothed(energy.smoother, variance_share(self.metric))

        def task(block: DenseBlock, shares: Values) -> tuple[Values]:
            bmus = self._nearest(block, None)[0]
            units, support = energy.smoother.listed_around(bmus, extent, xp)
            values, mass = block.values[:, None], support * shares[:, None]
            support = mass[..., None]
            if self.metric.root:
                squared = ((values - codebook.points[units]) ** 2).sum(axis=2)
                mass = mass / (squared**0.5).clip(objective.floor)
            parts = [mass[..., None] * values, mass[..., None], support]
            pulls = xp.module.concatenate(parts, axis=2).reshape(-1, values.shape[2] + 2)
            return (xp.sum_by(units.ravel(), pulls, n_units),)

        row_size = math.prod(extent) * (prototypes.shape[1] + 2)
        (sums,) = rows.total(task, smoothed, row_size=row_size, searching=True)
        value, moments = probed.estimates(energy, codebook, with_moments=True)
        masses = xp.module.stack([sums[:, -2], sums[:, -2], sums[:, -1]])
        return self._sums(
            prototypes, codebook, moments, value, energy.common, masses, sums[:, :-2]
        )

    def estimates(
        self, energy: BlockEnergy, codebook: BlockCodebook, with_moments: bool
    ) -> Iterable[Values]:
        """Return the mean energy of rows that stand for a batch, and their moments."""

        def task(block: DenseBlock, shares: Values) -> tuple[Values, ...]:
            distances = self.metric.from_squared(block.squared(), codebook.xp.module)
            moments = (
                [self._moments(distances, shares, codebook.xp)] if with_moments else []
            )
            least = codebook.xp.module.amin(energy.minus_c(distances), axis=1)
            return -(shares @ least), *moments

        return self.total(task, codebook)

    def _nearest(self, block: DenseBlock, shares: Values) -> tuple[Values, ...]:
        """Return the BMUs, and with ``shares`` the moments of all distances."""
        xp, count = block.codebook.xp, 1 + (shares is not None)
        if self.fused and xp.dtype == np.float32:
            return self.fused(block, self.metric, shares)[:count]
        squared = block.squared(tilted=True)
        bmus = xp.smallest(squared, 1)[:, 0]
        if shares is None:
            return (bmus,)
        return bmus, self._moments(self.metric.from_squared(squared, xp.module), shares, xp)

    def _sums(
        self,
        prototypes: Values,
        codebook: BlockCodebook,
        moments: Values,
        energy: Values,
        offset: float,
        masses: Values,
        toward: Values,
        *observed: Values,
    ) -> Sums:
        """Return a step's sums where the prototypes are, and its moments on the host."""
        if observed and stays_sparse(self.X):
            observed = (observed[0] + masses[0][:, None],)
        toward -= (observed[0] if observed else masses[0][:, None]) * codebook.points
        sums = [toward, masses, *observed]
        if module_of(prototypes) is np:
            moments, energy, *sums = codebook.xp.fetch(moments, energy, *sums)
            sums[0] = np.ascontiguousarray(sums[0])
        else:
            moments, energy = codebook.xp.fetch(moments, energy)
        pull, (_, mass, support), *by_column = sums
        return Sums(
            like(pull, prototypes),
            in_double(mass),
            in_double(support),
            Moments(*moments.astype(np.float64)),
            float(energy) + offset,
            like(by_column[0], prototypes) if by_column else None,
        )

    def _codebook(self, prototypes: Values, *, widest: bool | None = None) -> BlockCodebook:
        center = center_of(prototypes)
        if stays_sparse(self.X) or (self.has_missing and self.metric.spherical):
            center = 0 * center
        xp = self.xp.widest() if (self.exact if widest is None else widest) else self.xp
        if xp.dtype == np.float32 and _too_far_apart(prototypes, center, xp):
            xp = self.place.widest()
        return BlockCodebook(prototypes, center, xp)

    def inputs(self, dtype: np.dtype) -> list[Array | None]:
        """Return what a device needs to know of these rows."""
        shares = None if self.weights is None else self.weights / self._total_weight
        return [
            None if self.resident is None else self.indices,
            None if shares is None else shares.astype(dtype),
        ]

    def _map(
        self,
        task: Task,
        codebook: BlockCodebook,
        row_size: int = 0,
        searching: bool = False,
    ) -> Iterable[tuple[Values, ...]]:
        """Run a task on each block, with its rows' shares of the whole weight.

        A task that is only ``searching`` needs no room for distances if that is fused.
        """
        xp, total = codebook.xp, self._total_weight
        stored = self.row_size if stays_sparse(self.X) else self.X.shape[1]
        fused = searching and self.fused and xp.dtype == np.float32
        size = xp.block_values // max(
            0 if fused else len(codebook.points), stored, row_size
        )
        indices, shares = self.sent or xp.send(self.inputs(xp.dtype))[0]
        rows = self if indices is None else replace(self, indices=indices)

        def run(part: slice) -> tuple[Values, ...]:
            block = rows.block(part, codebook)
            if shares is None:
                return task(block, xp.module.full_like(block.lift, 1 / total))
            return task(block, shares[part])

        return xp.map(run, self.n_rows, max(size, _LEAST_BLOCK_ROWS))

    def total(self, task: Task, codebook: BlockCodebook, **room: Any) -> Iterable[Values]:
        def add(totals: Iterable[Values], parts: Iterable[Values]) -> Any:
            return [total + part for total, part in zip(totals, parts, strict=True)]

        return reduce(add, self._map(task, codebook, **room))

    def by_row(self, task: Task, codebook: BlockCodebook, **room: Any) -> list[Array]:
        answers = zip(*self._map(task, codebook, **room), strict=True)
        return codebook.xp.fetch(*map(codebook.xp.module.concatenate, answers))

    def block(self, rows: slice, codebook: BlockCodebook) -> DenseBlock:
        xp, cosine = codebook.xp, self.metric.spherical
        if stays_sparse(self.X):
            values = self._prepared(self._given(rows)).astype(xp.dtype, copy=False)
            if cosine and self.has_missing:
                return SparseCosineBlock(
                    values, codebook, xp.put(np.zeros(values.shape[0]))
                )
            return SparseBlock(
                values, codebook, xp.put(cosine & (abs(values).sum(axis=1) == 0))
            )
        # Where a device lacks the rows' precision, the host takes their offset off first.
        place = xp if xp.dtype.itemsize >= self.dtype.itemsize else self._host
        values = self._dense(rows, place)
        if self.stand_in is not None:
            empty = place.module.isnan(values).all(axis=1)[:, None]
            values = place.module.where(empty, place.put(self.stand_in), values)
        # This puts a zero row at a right angle to every prototype.
        lift = xp.put(~(values != 0).any(axis=1)) if cosine else None
        values = xp.put(
            values - (codebook.placed_center if place is xp else codebook.center)
        )
        if lift is None:
            lift = xp.module.zeros_like(values[:, 0])
        return self._kind(values, codebook, lift)

    @property
    def _kind(self) -> type[DenseBlock]:
        if self.metric.manhattan:
            return ManhattanBlock
        if not self.has_missing:
            return DenseBlock
        if self.metric.centered:
            return MaskedCorrelationBlock
        return MaskedCosineBlock if self.metric.spherical else MaskedBlock

    def _dense(self, rows: slice, xp: Arrays) -> Values:
        """Return some rows on the device, and on the sphere as directions."""
        stored = self.X if self.resident is None else self.resident
        values = stored[rows if self.indices is None else self.indices[rows]]
        if sparse.issparse(values):
            values = values.toarray()
        values = xp.put(on_host(values) if xp.module is np else values)
        return self.metric.prepare_rows(values)

    def _moments(self, distances: Values, shares: Values, xp: Arrays) -> Values:
        wide, scale = xp.widest(), 1
        if self.metric.is_square:  # fourth powers would leave the type's range
            largest = distances.max().clip(np.finfo(xp.dtype).tiny)
            distances, scale = distances / largest, wide.put(largest)
        first, second = wide.put(shares @ distances), wide.put(shares @ distances**2)
        return xp.module.stack([first * scale, second * scale**2])

    def _exact_distances(self, block: DenseBlock) -> Values:
        """Return all distances. Cancellation spoils the shortest, so that is redone."""
        xp, points = block.codebook.xp, block.codebook.points
        tiny = self.n_rows * len(points) * points.shape[1] <= _DIRECT_VALUES
        if tiny and type(block) is DenseBlock:
            residuals = block.values[:, None] - points
            return self.metric.from_squared(
                (residuals**2).sum(axis=2) + block.lift[:, None], xp.module
            )
        squared = block.squared()
        units = xp.smallest(squared, 1)[:, 0]
        distances = self.metric.from_squared(squared, xp.module)
        lanes = xp.arange(len(units))
        distances[lanes, units] = self.metric.from_squared(
            block.squared_to(units), xp.module
        )
        return distances


def _sent(objective: Objective, xp: Arrays, *batches: ArrayRows) -> list[Any]:
    """Return the energy and the batches, from one upload: each makes the host wait."""
    inputs = BlockEnergy.inputs(objective, xp.dtype)
    placed, *others = xp.send(inputs, *(rows.inputs(xp.dtype) for rows in batches))
    sent = (replace(rows, sent=own) for rows, own in zip(batches, others, strict=True))
    return [BlockEnergy(objective, xp, placed), *sent]


def _too_far_apart(prototypes: Values, center: Values, xp: Arrays) -> bool:
    """Tell whether a product in single precision would confuse many prototypes."""
    step = -(-len(prototypes) // 64)
    some, eps = prototypes[:-1:step], float(np.finfo(np.float32).eps)
    spacing = ((prototypes[1::step] - some) ** 2).sum(axis=1)
    confused = 16 * eps * ((some - center) ** 2).sum(axis=1) > _RESOLUTION * spacing
    if module_of(confused) is not np:
        (confused,) = xp.fetch(confused)
    return bool(confused.sum() > len(some) / 10)
