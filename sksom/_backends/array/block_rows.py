"""Rows that are measured a block at a time, in whole-array operations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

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
from sksom._backends.stored_rows import StoredRows, center_of, stays_sparse
from sksom._base.arrays import Arrays, Values, module_of
from sksom._base.devices import on_host
from sksom._base.types import Array

# float32 serves while its rounding is under 1% of the squared spacing of the prototypes.
_RESOLUTION = 0.01
_FARTHEST_BY_PRODUCTS = 1000  # spacings from the centre, for exact answers in float64
_LEAST_BLOCK_ROWS = 32
# In a tiny table many prototypes lie on one row, so all distances are measured directly.
_DIRECT_VALUES = 2**18

Task = Callable[[DenseBlock, Values], tuple[Values, ...]]


@dataclass(frozen=True)
class BlockRows(StoredRows):
    xp: Arrays = field(kw_only=True)
    # The same rows as X, on the device.
    resident: Values = field(default=None, kw_only=True)

    # For small tables on the host: answer in double precision, and where even that would
    # confuse prototypes, measure every distance directly.
    exact: bool = field(default=False, kw_only=True)
    # The indices and shares of these rows, if they have been sent to the device.
    sent: list[Values] | None = field(default=None, kw_only=True)
    # `fused.nearest`, where the device runs it and the rows suit it.
    fused: Callable[..., tuple[Values, Values]] | None = field(default=None, kw_only=True)

    @property
    def place(self) -> Arrays:
        """A device without float64 leaves the solver and the density to the host."""
        return self.xp if self.xp.widest().dtype == np.float64 else self._host

    def frame(self, prototypes: Values, *, widest: bool) -> tuple[Values, Arrays]:
        """Return the point to measure from, and the precision that it takes."""
        center = center_of(prototypes)
        if stays_sparse(self.X) or (self.has_missing and self.metric.spherical):
            center = 0 * center
        xp = self.xp.widest() if widest else self.xp
        if xp.dtype == np.float32 and _too_far_apart(prototypes, center, xp):
            xp = self.place.widest()
        return center, xp

    def codebook(self, prototypes: Values, center: Values, xp: Arrays) -> BlockCodebook:
        codebook = BlockCodebook(prototypes, center, xp)
        if self.exact and xp.dtype == np.float64 and len(prototypes) > 1:
            spacing = np.median(np.sum(np.diff(codebook.points, axis=0) ** 2, axis=1))
            codebook.is_direct = codebook.norms.max() > _FARTHEST_BY_PRODUCTS**2 * spacing
        return codebook

    def nearest(self, block: DenseBlock, shares: Values = None) -> tuple[Values, ...]:
        """Return the BMUs, and with ``shares`` the moments of all distances."""
        xp = block.codebook.xp
        if self.fused and xp.dtype == np.float32:
            bmus, moments = self.fused(block, self.metric, shares)
            return (bmus,) if shares is None else (bmus, *moments)
        squared = block.ranking() if shares is None else block.squared(tilted=True)
        bmus = xp.smallest(squared, 1)[:, 0]
        if shares is None:
            return (bmus,)
        return bmus, *self.moments(self.metric.from_squared(squared, xp.module), shares, xp)

    def inputs(self, dtype: np.dtype) -> list[Array | None]:
        """Return what a device needs to know of these rows."""
        shares = None if self.weights is None else self.weights / self._total_weight
        return [
            None if self.resident is None else self.indices,
            None if shares is None else shares.astype(dtype),
        ]

    def map(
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
                return task(block, xp.full(part.stop - part.start, 1 / total))
            return task(block, shares[part])

        return xp.map(run, self.n_rows, max(size, _LEAST_BLOCK_ROWS))

    def total(self, task: Task, codebook: BlockCodebook, **room: Any) -> Iterable[Values]:
        def add(totals: Iterable[Values], parts: Iterable[Values]) -> Any:
            return [total + part for total, part in zip(totals, parts, strict=True)]

        return reduce(add, self.map(task, codebook, **room))

    def by_row(self, task: Task, codebook: BlockCodebook, **room: Any) -> list[Array]:
        answers = zip(*self.map(task, codebook, **room), strict=True)
        return codebook.xp.fetch(*map(codebook.xp.module.concatenate, answers))

    def block(self, rows: slice, codebook: BlockCodebook) -> DenseBlock:
        xp, cosine = codebook.xp, self.metric.spherical
        if stays_sparse(self.X):
            values = self._prepared(self._given(rows)).astype(xp.dtype, copy=False)
            if cosine and self.has_missing:
                return SparseCosineBlock(values, codebook, None)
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
        return self.kind(values, codebook, lift)

    @property
    def kind(self) -> type[DenseBlock]:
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

    def moments(
        self, distances: Values, shares: Values, xp: Arrays
    ) -> tuple[Values, Values]:
        if not self.metric.is_square:
            return distances.T @ shares, (distances**2).T @ shares
        # Fourth powers would leave the type's range.
        largest, wide = distances.max().clip(np.finfo(xp.dtype).tiny), xp.widest()
        distances, scale = distances / largest, wide.put(largest)
        first, second = wide.put(distances.T @ shares), wide.put((distances**2).T @ shares)
        return first * scale, second * scale**2

    def all_distances(self, block: DenseBlock) -> Values:
        module, points = block.codebook.xp.module, block.codebook.points
        tiny = self.n_rows * len(points) * points.shape[1] <= _DIRECT_VALUES
        if not (tiny and type(block) is DenseBlock):
            return self.metric.from_squared(block.squared(), module)
        residuals = block.values[:, None] - points
        squared = module.einsum("nuk,nuk->nu", residuals, residuals)
        return self.metric.from_squared(block.lifted(squared.T).T, module)

    def exact_distances(self, block: DenseBlock) -> Values:
        """Return the same. Cancellation spoils the shortest, so that is redone."""
        xp, distances = block.codebook.xp, self.all_distances(block)
        units = xp.smallest(distances, 1)[:, 0]
        distances[xp.arange(len(units)), units] = self.metric.from_squared(
            block.squared_to(units), xp.module
        )
        return distances


def _too_far_apart(prototypes: Values, center: Values, xp: Arrays) -> bool:
    """Tell whether a product in single precision would confuse many prototypes."""
    step = -(-len(prototypes) // 64)
    some, eps = prototypes[:-1:step], float(np.finfo(np.float32).eps)
    spacing = ((prototypes[1::step] - some) ** 2).sum(axis=1)
    confused = 16 * eps * ((some - center) ** 2).sum(axis=1) > _RESOLUTION * spacing
    if module_of(confused) is not np:
        (confused,) = xp.fetch(confused)
    return bool(confused.sum() > len(some) / 10)
