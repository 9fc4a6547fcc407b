"""The CPU back end: compiled kernels on a pool of threads.

Work is cut by the problem's shape alone and added up in order, so results do not depend
on the number of threads.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from sksom._backends import Assignment, BMUs
from sksom._backends.array.rows import ArrayRows
from sksom._backends.numba import kernels
from sksom._backends.numba.pulls import Pulls, add_pulls, choose_bmus
from sksom._backends.numba.search import Pruner, Search
from sksom._backends.stored_rows import MOMENT_ROWS, SCRATCH_SIZE, StoredRows, center_of
from sksom._base.indexing import group_by_unit
from sksom._base.jit import read_only
from sksom._base.sampling import fixed_draw
from sksom._base.types import Array
from sksom._density.kernels import fill_log_density, read_only_mixture
from sksom._density.mixture import Mixture
from sksom._model.activities import Moments
from sksom._model.energy import Objective, Sums, variance_share
from sksom._model.grid import Grid, Neighborhood
from sksom._model.metric import METRICS

# Multiplications in one task: enough to repay a thread, few enough to stop on Ctrl-C.
_LEAST_WORK = 2**24
_MOST_WORK = 2**30
# A pruned search sorts its rows by group, and each group needs enough for a product.
_MOST_SEARCH_ROWS = 4096
_STEP_MOMENT_ROWS = 128
_CANDIDATES = 3  # for the energy's BMU
_OWN_ROWS_ONLY = Grid(1, 1).neighborhood(0)


@dataclass(frozen=True)
class NumbaRows(StoredRows):
    """Sparse rows are made dense a span at a time. On the sphere, none may lack values."""

    pruner: Pruner = field(default_factory=Pruner, kw_only=True)

    def bounds(self) -> Array:
        def task(rows: slice) -> Array:
            bounds = np.full((2, self.X.shape[1]), [[np.inf], [-np.inf]], self.dtype)
            kernels.widen_bounds(self._span(rows), bounds)
            return bounds

        parts = np.array([*self.workers.map(task, self.n_rows, self._slab_rows)])
        return np.stack([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)])

    def assign(self, prototypes: Array) -> Assignment:
        search = self.n_rows > 2 * MOMENT_ROWS and self._pruned_search(prototypes, 1)
        if not search:
            return self._assign_by_all(prototypes)
        labels = np.empty((self.n_rows, 1), np.intp)
        indices, weights = self._moment_candidates()
        remoteness = np.empty(len(indices))

        def task(rows: slice) -> None:
            span, squared = self._span(rows), np.empty(labels[rows].shape, self.dtype)
            search(span.X, span.indices, labels[rows], squared)
            drawn = slice(*indices.searchsorted([rows.start, rows.stop]))
            remoteness[drawn] = squared[indices[drawn] - rows.start, 0]

        self.workers.run(task, self.n_rows, self._search_rows)
        sample = self._moment_sample(
            prototypes, indices, weights, labels[indices, 0], remoteness
        )
        return Assignment(labels[:, 0], sample._assign_by_all(prototypes).moments)

    def _assign_by_all(self, prototypes: Array) -> Assignment:
        codebook = self._codebook(prototypes)
        labels = np.empty((self.n_rows, 1), np.intp)

        def task(rows: slice) -> Array:
            span, totals = self._span(rows), np.zeros((2, len(prototypes)))
            kernels.sum_moments(span, codebook, totals, labels[rows])
            return np.vstack([totals, np.full(len(prototypes), span.weights.sum())])

        totals = sum(self.workers.map(task, self.n_rows, self._task_rows(codebook)))
        return Assignment(labels[:, 0], _moments(totals))

    def find_bmus(self, prototypes: Array, count: int) -> BMUs:
        units, squared = self._nearest_by_index(prototypes, count) or self._nearest_by_all(
            prototypes, count
        )
        return BMUs(units, self.metric.from_squared(squared))

    def _nearest_by_all(self, prototypes: Array, count: int) -> tuple[Array, Array]:
        """Return the nearest units and their squared distances."""
        codebook = self._codebook(prototypes)
        units = np.empty((self.n_rows, count), np.intp)
        squared = np.empty((self.n_rows, count), self.dtype)

        def task(rows: slice) -> None:
            span = self._span(rows)
            kernels.find_bmus(span, codebook, units[rows])
            kernels.fill_squared(
                span, codebook.prototypes, codebook.manhattan, units[rows], squared[rows]
            )

        self.workers.run(task, self.n_rows, self._task_rows(codebook))
        return units, squared

    def _nearest_by_index(
        self, prototypes: Array, count: int
    ) -> tuple[Array, Array] | None:
        """Return the same by a search that skips units, unless it would skip too few."""
        if not (search := self._pruned_search(prototypes, count)):
            return None
        units = np.empty((self.n_rows, count), np.intp)
        squared = np.empty((self.n_rows, count), self.dtype)

        def task(rows: slice) -> None:
            span = self._span(rows)
            search(span.X, span.indices, units[rows], squared[rows])
            squared[rows] += span.lift[:, None]
            if self.has_missing:
                kernels.fill_squared(
                    span, read_only(prototypes), False, units[rows], squared[rows]
                )

        self.workers.run(task, self.n_rows, self._search_rows)
        return units, squared

    def _pruned_search(self, prototypes: Array, count: int) -> Search | None:
        if self.metric.manhattan:  # the bounds are Euclidean
            return None

        def nearest(points: Array, centers: Array) -> Array:
            rows = NumbaRows(points, self.dtype, METRICS["sqeuclidean"], self.workers)
            return rows._nearest_by_all(centers, 1)[0][:, 0]

        def probe() -> kernels.Span:
            rows = self._probe()
            return rows._span(slice(0, rows.n_rows))

        return self.pruner.search(prototypes, self.n_rows, count, probe, nearest)

    @property
    def _search_rows(self) -> int:
        return min(
            int(np.clip(self.n_rows // 4 + 1, 512, _MOST_SEARCH_ROWS)), self._slab_rows
        )

    def _sample(self, size: int) -> Self:
        return self.take(*fixed_draw(self.weights, self.n_rows, size))

    def distances(self, prototypes: Array) -> Array:
        codebook = self._codebook(prototypes)
        out = np.empty((self.n_rows, len(prototypes)), self.dtype)
        self.workers.run(
            lambda rows: kernels.fill_distances(self._span(rows), codebook, out[rows]),
            self.n_rows,
            self._task_rows(codebook),
        )
        return out

    def energies(self, prototypes: Array, objective: Objective) -> tuple[Array, Array]:
        return self._energy_bmus(prototypes, objective)[:2]

    def log_density(self, mixture: Mixture) -> Array:
        if len(mixture.axes) or mixture.pool.limit < np.inf:
            return self._log_density_by_products(mixture)
        codebook, out = self._codebook(mixture.means), np.empty(self.n_rows)
        n_candidates = mixture.n_summed if mixture.n_summed < len(mixture.means) else 0
        mixture = read_only_mixture(mixture)
        search = self._pruned_search(mixture.means, n_candidates) if n_candidates else None

        def task(rows: slice) -> None:
            span = self._span(rows)
            candidates = np.empty((len(span.indices), n_candidates), np.intp)
            if search:
                search(span.X, span.indices, candidates)
            elif n_candidates:
                kernels.find_bmus(span, codebook, candidates)
            fill_log_density(span.X, span.indices, candidates, mixture, out[rows])

        size = self._search_rows if search else self._task_rows(codebook)
        self.workers.run(task, self.n_rows, size)
        return out

    def ordering_sums(self, prototypes: Array, objective: Objective) -> Sums:
        probe = self._probe()
        _, energies, moments = probe._energy_bmus(prototypes, objective)
        if objective.approximate:
            labels = self.find_bmus(prototypes, 1).units[:, 0]
        else:
            labels, moments = self._assign_by_all(prototypes)
        neighborhood = objective.neighborhood
        alone = _OWN_ROWS_ONLY._replace(rows=neighborhood.rows, cols=neighborhood.cols)
        pull, hits, _, by_column = self._pulls(prototypes, labels, alone, floor=0.0)

        # Squared distances let each BMU's rows be summed first and spread after.
        centered = prototypes - center_of(prototypes)
        corrections = _corrections(neighborhood)

        def spread(sums: Array) -> Array:
            return _convolve(neighborhood, sums * _column(corrections, sums.dtype))

        mass = spread(hits[:, None])[:, 0]
        column_mass = spread(by_column) if self.has_missing else None
        pull += (by_column if self.has_missing else _column(hits, self.dtype)) * centered
        pull = spread(pull)
        pull -= (
            _column(mass, self.dtype) if column_mass is None else column_mass
        ) * centered
        energy = float(energies @ probe._shares())
        return Sums(pull, mass, mass, moments, energy, column_mass)

    def energy_sums(self, prototypes: Array, objective: Objective) -> Sums:
        if objective.beta is not None or self._pulls_densely(objective.neighborhood):
            rows = ArrayRows(
                self.X,
                self.dtype,
                self.metric,
                self.workers,
                self.weights,
                self.indices,
                self.has_missing,
                xp=self._host,
                stand_in=self.stand_in,
            )
            return rows.energy_sums(prototypes, objective)
        # Over few columns, a row lies near too many units for a few candidates.
        estimated = objective.approximate and not self.has_missing
        measured = self._sample(_STEP_MOMENT_ROWS) if estimated else self
        bmus, energies, moments = measured._energy_bmus(prototypes, objective)
        if measured is not self:
            bmus = self._estimated_bmus(prototypes, objective)
        floor = objective.floor if self.metric.root else 0.0
        pull, mass, support, by_column = self._pulls(
            prototypes, bmus, objective.neighborhood, floor
        )
        energy = float(energies @ measured._shares())
        return Sums(
            pull, mass, support, moments, energy, by_column if by_column.size else None
        )

    def _estimated_bmus(self, prototypes: Array, objective: Objective) -> Array:
        """Return for each row the best of a few candidates for the energy's BMU."""
        neighborhood, offsets = objective.neighborhood, objective.offsets
        candidates, bmus = (
            self._candidates(prototypes, neighborhood),
            np.empty(self.n_rows, np.intp),
        )
        scaling = np.array([self.metric.factor * objective.selectivities, offsets])
        model = read_only(prototypes), neighborhood, scaling, self.metric.root
        self.workers.run(
            lambda rows: choose_bmus(
                self._span(rows), *model, candidates[rows], bmus[rows]
            ),
            self.n_rows,
            self._search_rows,
        )
        return bmus

    def _candidates(self, prototypes: Array, neighborhood: Neighborhood) -> Array:
        """Return the units whose neighbourhoods have about the least mean distance.

        The mean squared distance is that to their mean prototype, plus their variance. So
        with the deviation as one more feature, a search for the nearest units finds them.
        """
        center, corrections = center_of(prototypes), _corrections(neighborhood)
        points = (prototypes - center).astype(np.float64)
        points = np.column_stack([points, np.einsum("ij,ij->i", points, points)])
        points = _convolve(neighborhood, points) * corrections[:, None]
        means, share = points[:, :-1], variance_share(self.metric)
        variances = (points[:, -1] - np.einsum("ij,ij->i", means, means)).clip(0)
        points[:, -1] = np.sqrt(share * variances)
        smoothed, found = points.astype(self.dtype), []
        for slab in self._slabs(4 * self._slab_rows):
            padded = np.zeros((slab.stop - slab.start, points.shape[1]), self.dtype)
            np.subtract(self._prepared(self._given(slab)), center, out=padded[:, :-1])
            rows = replace(self, X=padded, indices=None, metric=METRICS["sqeuclidean"])
            found.append(rows.find_bmus(smoothed, _CANDIDATES).units)
        return np.concatenate(found)

    def _pulls_densely(self, neighborhood: Neighborhood) -> bool:
        """Tell whether wide rows pull on enough units for a matrix product to be faster."""
        taps = len(neighborhood.row_offsets) * len(neighborhood.col_offsets)
        # The product's matrices are a side's length squared.
        if max(neighborhood.rows, neighborhood.cols) > 256 or self.metric.manhattan:
            return False
        return self.X.shape[1] >= 128 and taps >= max(
            neighborhood.rows * neighborhood.cols / 4, 150
        )

    def _energy_bmus(
        self, prototypes: Array, objective: Objective
    ) -> tuple[Array, Array, Moments]:
        codebook, neighborhood = self._codebook(prototypes), objective.neighborhood
        # The common part of the offsets would swallow small s * d in single precision.
        common = objective.offsets.mean()
        scaling = np.array(
            [
                objective.selectivities,
                objective.offsets - common,
                _corrections(neighborhood),
            ],
            self.dtype,
        )
        bmus, energies = np.empty(self.n_rows, np.intp), np.empty(self.n_rows)

        def task(rows: slice) -> Array:
            span, totals = self._span(rows), np.zeros((2, len(prototypes)))
            kernels.find_energy_bmus(
                span, codebook, neighborhood, scaling, bmus[rows], energies[rows], totals
            )
            return np.vstack([totals, np.full(len(prototypes), span.weights.sum())])

        totals = sum(self.workers.map(task, self.n_rows, self._task_rows(codebook)))
        return bmus, energies + common, _moments(totals)

    def _pulls(
        self, prototypes: Array, bmus: Array, neighborhood: Neighborhood, floor: float
    ) -> Pulls:
        n_units, n_features = prototypes.shape
        signs = self.metric.manhattan and floor > 0
        sums = Pulls(
            np.zeros(prototypes.shape, self.dtype),
            np.zeros(n_units),
            np.zeros(n_units),
            np.zeros((n_units, n_features * (self.has_missing or signs)), self.dtype),
        )
        model = (
            read_only(prototypes),
            neighborhood,
            _corrections(neighborhood),
            floor,
            signs,
        )
        taps = min(len(neighborhood.row_offsets) * len(neighborhood.col_offsets), n_units)
        shares = self._shares()
        for rows in self._slabs(self._slab_rows):
            span = self._span(rows)._replace(weights=read_only(shares[rows]))
            inputs = (span, *group_by_unit(bmus[rows], n_units), *model)
            work = 8 * taps * len(span.indices) * (prototypes.shape[1] + 16)
            n_tasks = min(max(work // _LEAST_WORK, 1), 32)

            task = partial(add_pulls, *inputs, sums)
            self.workers.run(task, n_units, -(-n_units // n_tasks))
        return sums

    def _span(self, rows: slice) -> kernels.Span:
        """Hand rows to a kernel, in place if their type and layout allow it."""
        X, size = self.X, rows.stop - rows.start
        in_place = isinstance(X, np.ndarray) and X.flags.c_contiguous and X.flags.aligned
        in_place = in_place and X.dtype == self.dtype and self.stand_in is None
        if not in_place or self.metric.spherical:
            X, indices = self._prepared(self._given(rows)), np.arange(size)
            if self.stand_in is not None:
                X = np.where(np.isnan(X).all(axis=1, keepdims=True), self.stand_in, X)
        elif self.indices is None:
            X, indices = X[rows], np.arange(size)
        else:
            indices = self.indices[rows]
        lift = np.zeros(size, self.dtype)
        if self.metric.spherical:
            lift[~X.any(axis=1)] = 1
        weights = self._weights_of(rows)
        return kernels.Span(*map(read_only, (X, indices, weights, lift)))

    def _codebook(self, prototypes: Array) -> kernels.Codebook:
        n_units, n_features = prototypes.shape
        prototypes, center = read_only(prototypes), center_of(prototypes)
        width = 2 * n_features + 1 if self.has_missing else n_features + 2
        expanded = np.empty((n_units, width), self.dtype)
        kernels.expand(prototypes, center, expanded)
        # Narrow data is bound by the cache, wide data by BLAS repacking the prototypes.
        block = 128 if n_features < 128 or self.metric.manhattan else 512
        while block > 1 and block * max(n_units, width) > SCRATCH_SIZE:
            block //= 2  # a power of two fills whole vectors
        return kernels.Codebook(
            prototypes,
            center,
            expanded,
            eps=float(np.finfo(self.dtype).eps),
            manhattan=self.metric.manhattan,
            root=self.metric.root,
            factor=self.metric.factor,
            block=block,
        )

    def _task_rows(self, codebook: kernels.Codebook) -> int:
        n_units, n_features = codebook.prototypes.shape
        work_per_row = n_units * (n_features + 32)
        work = min(max(self.n_rows * work_per_row // 32, _LEAST_WORK), _MOST_WORK)
        rows = min(work // work_per_row, self._slab_rows)
        return codebook.block * max(rows // codebook.block, 1)

    def _shares(self) -> Array:
        return self._weights_of(slice(0, self.n_rows)) / self._total_weight


def _convolve(neighborhood: Neighborhood, values: Array) -> Array:
    out = np.empty_like(values, order="C")
    kernels.convolve(neighborhood, np.ascontiguousarray(values), out)
    return out


def _corrections(neighborhood: Neighborhood) -> Array:
    """Return the factors that make each unit's Gaussian sum to 1 (ZPC, eq. 26)."""
    return (
        1
        / _convolve(neighborhood, np.ones((neighborhood.rows * neighborhood.cols, 1)))[:, 0]
    )


def _column(values: Array, dtype: np.dtype) -> Array:
    return values.astype(dtype)[:, None]


def _moments(totals: Array | int) -> Moments:
    first, second, weight = np.asarray(totals)
    return Moments(first / weight, second / weight)
