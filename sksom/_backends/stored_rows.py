"""What the back ends for rows in one process share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from sksom._backends import Assignment, BMUs
from sksom._backends.array.host import NumpyArrays
from sksom._base.arrays import Arrays, Values
from sksom._base.centering import squared_from
from sksom._base.devices import on_host
from sksom._base.indexing import group_by_unit
from sksom._base.sampling import fixed_draw
from sksom._base.threads import Workers
from sksom._base.types import Array
from sksom._density.filling import Filler
from sksom._density.missing import filled_from, placed_like
from sksom._density.mixture import Mixture
from sksom._density.row_groups import Members, Padded, dense_row_groups, sparse_row_group
from sksom._density.scoring import dense_log_density
from sksom._density.unit_stats import PART_VALUES, RowGroup, UnitStats
from sksom._model.extremes import FarCells
from sksom._model.grid import Neighborhood
from sksom._model.metric import Metric

# The most numbers in one temporary array.
SCRATCH_SIZE = 2**22
# Narrower sparse rows are fastest as dense blocks.
_WIDEST_DENSIFIED = 1024
# Rows are gathered by unit within one stretch of numbers at a time, so that a file on disk
# is read once and not once for each unit.
_STRETCH_SIZE = 2**26
_ENERGY_PROBE_ROWS = 128
# The moments take every unit, so for many rows they come from a sample of candidates.
MOMENT_ROWS = 8192
_SORTED_ROWS = 2**19


def stays_sparse(X: Any) -> bool:
    return sparse.issparse(X) and X.shape[1] > _WIDEST_DENSIFIED


@dataclass(frozen=True)
class StoredRows:
    """The rows ``X[indices]``, converted a part at a time and never written to.

    X is an array, a CSR matrix or a tensor.
    """

    X: Any
    dtype: np.dtype
    metric: Metric
    workers: Workers
    weights: Array | None = None
    indices: Array | None = None
    has_missing: bool = False
    # Takes the place of a row without any value.
    stand_in: Array | None = field(default=None, kw_only=True)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0] if self.indices is None else len(self.indices)

    @property
    def place(self) -> Arrays:
        return self._host

    @property
    def _host(self) -> Arrays:
        return NumpyArrays(self.dtype, self.workers)

    def take(self, indices: Array, weights: Array | None = None) -> Self:
        if self.indices is not None:
            indices = self.indices[indices]
        return replace(self, indices=indices, weights=weights)

    def staged(
        self,
        prototypes: Values,
        batches: Sequence[Self],
        neighborhoods: Sequence[Neighborhood],
    ) -> list[Self]:
        return list(batches)

    def reweighted(self, weights: Array) -> Self:
        return replace(self, weights=weights)

    def to_matrix(self) -> Any:
        return self._prepared(self._given(np.arange(self.n_rows)))

    def to_numpy(self) -> Array:
        rows = self.to_matrix()
        return rows.toarray() if sparse.issparse(rows) else rows

    def assign(self, prototypes: Array) -> Assignment:
        raise NotImplementedError

    def find_bmus(self, prototypes: Array, count: int) -> BMUs:
        raise NotImplementedError

    def summarize(self, prototypes: Array, stats: UnitStats, filler: Filler) -> Assignment:
        assignment = self.assign(prototypes)
        self.absorb(assignment.labels, stats, filler)
        return assignment

    def absorb(self, labels: Array, stats: UnitStats, filler: Filler) -> None:
        """Add each row to the statistics of its unit."""
        for stretch in self._slabs(_STRETCH_SIZE // self.row_size):
            self._absorb(stretch, labels[stretch], stats, filler)

    def _absorb(
        self, stretch: slice, labels: Array, stats: UnitStats, filler: Filler
    ) -> None:
        given, weights = self._given(stretch), self.weights
        members = Members(
            labels, weights if weights is None else weights[stretch], len(stats.means)
        )
        parts = members.parts(
            stats, 1 if stays_sparse(given) else PART_VALUES // self.row_size
        )
        # SciPy would copy the axes' transpose for each product.
        axes = (
            np.asfortranarray(stats.leading.axes)
            if stays_sparse(given)
            else stats.leading.axes
        )

        def task(some: slice) -> None:
            for part in parts[some]:
                for batch in members.padded(part, self._slab_rows):
                    rows = self._prepared(_picked(given, batch.rows.ravel()))
                    stats.add(batch.units, self._row_groups(batch, rows, axes, filler))

        self.workers.run(task, len(parts), 1)

    def _row_groups(
        self, batch: Padded, rows: Any, axes: Array, filler: Filler
    ) -> RowGroup:
        if sparse.issparse(rows):
            if self.has_missing:
                rows = filled_from(filler.centers[batch.units[0]], rows, self.metric)
            return sparse_row_group(batch, rows, axes)
        if self.has_missing:
            units = batch.units.repeat(batch.rows.shape[1])
            rows = placed_like(filler.centers[units], rows, self.metric)
            rows = filler.filled(rows.astype(self.dtype, copy=False), units)[0]
        return dense_row_groups(batch, rows.reshape(*batch.rows.shape, -1), axes)

    def _given(self, rows: slice | Array) -> Any:
        """Return some rows on the host, as they are stored."""
        return on_host(self.X[rows if self.indices is None else self.indices[rows]])

    def _prepared(self, given: Any) -> Any:
        """Return rows in the working precision, and on the sphere as directions."""
        if stays_sparse(given):
            rows = given.astype(self.dtype, copy=False)
        else:
            rows = given.toarray() if sparse.issparse(given) else given
            rows = np.ascontiguousarray(rows, self.dtype)
        return self.metric.prepare_rows(rows)

    def _log_density_by_products(self, mixture: Mixture) -> Array:
        """Score on the host. Wide rows spend their time in projections, which suit BLAS."""
        units = self.find_bmus(mixture.means, mixture.n_summed).units
        density = dense_log_density(mixture, mixture.means, self._host)
        row_size = mixture.n_summed * (mixture.directions[0].size + self.X.shape[1])

        def task(rows: slice) -> Array:
            return density(self._prepared(self._given(rows)), units[rows])

        size = max(SCRATCH_SIZE // row_size, 16)
        return np.concatenate([*self.workers.map(task, self.n_rows, size)])

    def _moment_candidates(self) -> tuple[Array, Array]:
        return fixed_draw(self.weights, self.n_rows, _SORTED_ROWS)

    def _moment_sample(
        self,
        prototypes: Array,
        indices: Array,
        weights: Array,
        units: Array,
        squared: Array,
    ) -> Self:
        """Choose among those candidates, given their BMUs and squared distances to them.

        In the order of their BMUs, a sample gives every cluster its true share. Remote
        rows decide the second moments, so they are drawn more often and weigh less.
        """
        remoteness = squared_from(center_of(prototypes), prototypes)[
            units
        ] + squared.astype(float)
        remoteness = (remoteness / (remoteness.max() or 1)) ** (
            1 if self.metric.root else 2
        )
        order = group_by_unit(units, len(prototypes))[0]
        odds = 1 + remoteness / (remoteness.mean() or 1)
        drawn, shares = fixed_draw((weights * odds)[order], len(order), MOMENT_ROWS)
        return self.take(indices[order[drawn]], shares / odds[order[drawn]])

    def _probe(self) -> Self:
        """Return a few of the rows, to estimate the energy from."""
        probed = np.arange(0, self.n_rows, -(-self.n_rows // _ENERGY_PROBE_ROWS))
        if self.weights is not None and not self.weights[probed].any():
            probed = np.array([self.weights.argmax()])
        return self.take(probed, self._weights_of(probed))

    @property
    def row_size(self) -> int:
        if stays_sparse(self.X):
            return 2 * self.X.nnz // self.X.shape[0] + 8
        return self.X.shape[1] + 8

    @property
    def _slab_rows(self) -> int:
        return max(SCRATCH_SIZE // self.row_size, 1)

    def _slabs(self, size: int) -> Iterator[slice]:
        size = max(size, 1)
        for start in range(0, self.n_rows, size):
            yield slice(start, min(start + size, self.n_rows))

    def _weights_of(self, rows: slice | Array) -> Array:
        if self.weights is not None:
            return self.weights[rows]
        return np.ones(rows.stop - rows.start if isinstance(rows, slice) else len(rows))

    @property
    def _total_weight(self) -> float:
        return float(self.n_rows if self.weights is None else self.weights.sum())


def _picked(rows: Any, indices: Array) -> Any:
    # For short rows `take` is twice as fast as indexing, but it would copy all of a view.
    plain = isinstance(rows, np.ndarray) and rows.flags.c_contiguous and rows.flags.aligned
    return rows.take(indices, axis=0) if plain else rows[indices]


def cells_beyond(X: Any, limits: Array, weights: Array) -> FarCells:
    """Return the values beyond their columns' limits, in the rows that have a weight."""
    found = []
    size = X.shape[0] if stays_sparse(X) else max(SCRATCH_SIZE // X.shape[1], 1)
    for start in range(0, X.shape[0], size):
        part = on_host(X[start : start + size])
        if stays_sparse(part):
            entries = part.tocoo()
            low, high = limits[:, entries.col]
            beyond = (entries.data < low) | (entries.data > high)
            rows, columns, values = (
                entries.row[beyond],
                entries.col[beyond],
                entries.data[beyond],
            )
        else:
            part = part.toarray() if sparse.issparse(part) else part
            rows, columns = np.nonzero((part < limits[0]) | (part > limits[1]))
            values = part[rows, columns]
        used = weights[start + rows] > 0
        found.append((start + rows[used], columns[used], values[used].astype(np.float64)))
    return FarCells._make(map(np.concatenate, zip(*found, strict=True)))


def center_of(prototypes: Values) -> Values:
    """Return a point amid the prototypes that a few far ones cannot drag away."""
    some = prototypes[:: -(-len(prototypes) // 7)]
    ordered = np.sort(some, axis=0) if isinstance(some, np.ndarray) else some.sort(0).values
    return ordered[len(some) // 2]
