"""The CPU back end: dense rows in memory, compiled kernels on a pool of threads.

Work is cut by the problem's shape alone and added up in order, so results do not depend
on the number of threads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import softmax

from sksom._backends import Survey, kernels
from sksom._backends.density_kernel import fill_log_density
from sksom._backends.threads import Workers
from sksom._core.activities import Moments
from sksom._core.cells import Cells
from sksom._core.density import Mixture
from sksom._core.energy import Objective, Sums
from sksom._core.grid import Grid, Neighborhood
from sksom._core.sphere import unit_length
from sksom._core.types import Array

# The most numbers in one temporary array.
_SCRATCH_SIZE = 2**22
# Multiplications in one task: enough to repay a thread, few enough to stop on Ctrl-C.
_LEAST_WORK, _MOST_WORK = 2**24, 2**30
_ENERGY_PROBE_ROWS = 128
_OWN_ROWS_ONLY = Grid(1, 1).neighborhood(0)


@dataclass(frozen=True)
class NumbaRows:
    """The rows ``X[indices]``, converted a span at a time and never written to."""

    X: Array
    dtype: np.dtype
    metric: str
    workers: Workers
    weights: Array | None = None
    indices: Array | None = None

    @property
    def n_rows(self) -> int:
        return len(self.X if self.indices is None else self.indices)

    def take(self, indices: Array, weights: Array) -> Self:
        if self.indices is not None:
            indices = self.indices[indices]
        return replace(self, indices=indices, weights=weights)

    def to_numpy(self) -> Array:
        span = self._span(slice(0, self.n_rows))
        return span.X[span.indices]

    def bounds(self) -> Array:
        def task(rows: slice) -> Array:
            bounds = np.full((2, self.X.shape[1]), [[np.inf], [-np.inf]], self.dtype)
            kernels.widen_bounds(self._span(rows), bounds)
            return bounds

        parts = np.array([*self.workers.map(task, self.n_rows, self._slab_rows)])
        return np.stack([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)])

    def survey(self, prototypes: Array) -> Survey:
        book = self._codebook(prototypes)
        labels = np.empty((self.n_rows, 1), np.intp)
        unwanted = np.empty((0, 0), self.dtype)

        def task(rows: slice) -> Array:
            span, totals = self._span(rows), np.zeros((2, len(prototypes)))
            kernels.find_nearest(span, book, labels[rows], unwanted, totals)
            return np.vstack([totals, np.full(len(prototypes), span.weights.sum())])

        totals = sum(self.workers.map(task, self.n_rows, self._task_rows(book)))
        return Survey(labels[:, 0], _moments(totals))

    def nearest(self, prototypes: Array, count: int) -> tuple[Array, Array]:
        book = self._codebook(prototypes)
        units = np.empty((self.n_rows, count), np.intp)
        squared = np.empty((self.n_rows, count), self.dtype)

        def task(rows: slice) -> None:
            span, unwanted = self._span(rows), np.empty((0, 0))
            kernels.find_nearest(span, book, units[rows], squared[rows], unwanted)

        self.workers.run(task, self.n_rows, self._task_rows(book))
        return units, np.sqrt(squared) if book.root else book.factor * squared

    def distances(self, prototypes: Array) -> Array:
        book = self._codebook(prototypes)
        out = np.empty((self.n_rows, len(prototypes)), self.dtype)
        self.workers.run(
            lambda rows: kernels.fill_distances(self._span(rows), book, out[rows]),
            self.n_rows,
            self._task_rows(book),
        )
        return out

    def energies(self, prototypes: Array, objective: Objective) -> tuple[Array, Array]:
        return self._winners(prototypes, objective)[:2]

    def absorb_into(self, cells: Cells, labels: Array) -> None:
        order, starts = kernels.group_by_unit(labels, len(cells.weights))
        used, slab = np.flatnonzero(np.diff(starts)), self._slab_rows

        def task(part: slice) -> None:
            for unit in used[part]:
                for start in range(starts[unit], starts[unit + 1], slab):
                    members = order[start : min(start + slab, starts[unit + 1])]
                    weights = self._weights_of(members)
                    members, weights = members[weights > 0], weights[weights > 0]
                    if len(members):
                        cells.absorb(unit, self.take(members, weights).to_numpy(), weights)

        # Small matrices keep the interpreter busy, so more threads would only wait.
        large = self.n_rows * self.X.shape[1] > 10_000 * len(used)
        self.workers.run(task, len(used), -(-len(used) // 32) if large else len(used))

    def log_density(self, mixture: Mixture) -> Array:
        book, out = self._codebook(mixture.means), np.empty(self.n_rows)
        n_candidates = mixture.n_summed if mixture.n_summed < len(mixture.means) else 0
        mixture = mixture._replace(directions=_read_only(mixture.directions))
        unwanted = np.empty((0, 0), self.dtype), np.empty((0, 0))

        def task(rows: slice) -> None:
            span = self._span(rows)
            candidates = np.empty((len(span.indices), n_candidates), np.intp)
            if n_candidates:
                kernels.find_nearest(span, book, candidates, *unwanted)
            fill_log_density(span.X, span.indices, candidates, mixture, out[rows])

        self.workers.run(task, self.n_rows, self._task_rows(book))
        return out

    def ordering_sums(self, prototypes: Array, objective: Objective) -> Sums:
        labels, moments = self.survey(prototypes)
        hood = objective.neighborhood
        alone = _OWN_ROWS_ONLY._replace(rows=hood.rows, cols=hood.cols)
        pull, hits, _ = self._pulls(prototypes, labels, alone, floor=0.0)

        # Squared distances let each winner's rows be summed first and spread after.
        centered = prototypes - _center(prototypes)
        corrections = _corrections(hood)
        pull += _column(hits, self.dtype) * centered
        pull *= _column(corrections, self.dtype)
        pull = _convolve(hood, pull)
        mass = _convolve(hood, (hits * corrections)[:, None])[:, 0]
        pull -= _column(mass, self.dtype) * centered

        stride = -(-self.n_rows // _ENERGY_PROBE_ROWS)
        probed = np.arange(0, self.n_rows, stride)
        probe = self.take(probed, self._shares()[probed])
        energy = probe.energies(prototypes, objective)[1] @ probe._shares()
        return Sums(pull, mass, mass, moments, float(energy))

    def energy_sums(self, prototypes: Array, objective: Objective) -> Sums:
        if objective.beta is not None:
            return self._softmax_sums(prototypes, objective, objective.beta)
        winners, energies, moments = self._winners(prototypes, objective)
        floor = objective.floor if self.metric == "euclidean" else 0.0
        pulls = self._pulls(prototypes, winners, objective.neighborhood, floor)
        return Sums(*pulls, moments, float(energies @ self._shares()))

    def _winners(
        self, prototypes: Array, objective: Objective
    ) -> tuple[Array, Array, Moments]:
        book, hood = self._codebook(prototypes), objective.neighborhood
        # The common part of the offsets would swallow small s * d in single precision.
        common = objective.offsets.mean()
        scaling = np.array(
            [objective.selectivities, objective.offsets - common, _corrections(hood)],
            self.dtype,
        )
        winners, energies = np.empty(self.n_rows, np.intp), np.empty(self.n_rows)

        def task(rows: slice) -> Array:
            span, totals = self._span(rows), np.zeros((2, len(prototypes)))
            kernels.find_winners(
                span, book, hood, scaling, winners[rows], energies[rows], totals
            )
            return np.vstack([totals, np.full(len(prototypes), span.weights.sum())])

        totals = sum(self.workers.map(task, self.n_rows, self._task_rows(book)))
        return winners, energies + common, _moments(totals)

    def _pulls(
        self, prototypes: Array, winners: Array, hood: Neighborhood, floor: float
    ) -> tuple[Array, Array, Array]:
        n_units = len(prototypes)
        pull, totals = np.zeros(prototypes.shape, self.dtype), np.zeros((2, n_units))
        model = (_read_only(prototypes), hood, _corrections(hood), floor)
        taps = min(len(hood.row_offsets) * len(hood.col_offsets), n_units)
        shares = self._shares()
        for rows in self._slabs(self._slab_rows):
            span = self._span(rows)._replace(weights=_read_only(shares[rows]))
            inputs = (span, *kernels.group_by_unit(winners[rows], n_units), *model)
            work = 8 * taps * len(span.indices) * (prototypes.shape[1] + 16)
            n_tasks = int(np.clip(work // _LEAST_WORK, 1, 32))

            task = partial(kernels.add_pulls, *inputs, pull, totals)
            self.workers.run(task, n_units, -(-n_units // n_tasks))
        return pull, totals[0], totals[1]

    def _softmax_sums(self, prototypes: Array, objective: Objective, beta: float) -> Sums:
        hood, center = objective.neighborhood, _center(prototypes)
        corrections = _corrections(hood)[:, None]
        pull, totals = np.zeros(prototypes.shape), np.zeros((4, len(prototypes)))
        energy, shares = 0.0, self._shares()
        for rows in self._slabs(_SCRATCH_SIZE // (8 * max(prototypes.shape))):
            weights = shares[rows]
            slab = self.take(np.arange(rows.start, rows.stop), weights)
            d = slab.distances(prototypes).T.astype(np.float64, order="C")
            activities = objective.offsets[:, None] - objective.selectivities[:, None] * d
            c = corrections * _convolve(hood, activities)
            soft = softmax(beta * c, axis=0)
            energies = (soft * c).sum(axis=0)
            by_c = soft * (1 + beta * (c - energies))
            share = strength = _convolve(hood, corrections * by_c)
            if self.metric == "euclidean":
                strength = share / np.maximum(d, objective.floor)
            pull += (strength * weights) @ (slab.to_numpy() - center)
            pull -= (strength @ weights)[:, None] * (prototypes - center)
            # Some strengths are negative; a mass of their sizes keeps steps bounded.
            totals += [part @ weights for part in (abs(strength), abs(share), d, d * d)]
            energy += float(energies @ weights)
        mass, support, *moments = totals
        return Sums(pull.astype(self.dtype), mass, support, Moments(*moments), energy)

    def _span(self, rows: slice) -> kernels.Span:
        """Hand rows to a kernel, in place if their type and layout allow it."""
        size = rows.stop - rows.start
        X = self.X[rows] if self.indices is None else self.X
        indices = np.arange(size) if self.indices is None else self.indices[rows]
        lift = np.zeros(size, self.dtype)
        in_place = X.dtype == self.dtype and X.flags.c_contiguous and X.flags.aligned
        if self.metric == "cosine" or not in_place:
            X, indices = np.ascontiguousarray(X[indices], self.dtype), np.arange(size)
        if self.metric == "cosine":
            X = unit_length(X)
            lift[~X.any(axis=1)] = 1
        weights = np.ones(size) if self.weights is None else self.weights[rows]
        return kernels.Span(*map(_read_only, (X, indices, weights, lift)))

    def _codebook(self, prototypes: Array) -> kernels.Codebook:
        n_units, n_features = prototypes.shape
        prototypes, center = _read_only(prototypes), _center(prototypes)
        expanded = np.empty((n_units, n_features + 2), self.dtype)
        kernels.expand(prototypes, center, expanded)
        # Narrow data is bound by the cache, wide data by BLAS repacking the prototypes.
        block = 128 if n_features < 128 else 512
        while block > 1 and block * max(n_units, n_features) > _SCRATCH_SIZE:
            block //= 2  # a power of two fills whole vectors
        return kernels.Codebook(
            prototypes,
            center,
            expanded,
            eps=float(np.finfo(self.dtype).eps),
            root=self.metric == "euclidean",
            factor=0.5 if self.metric == "cosine" else 1.0,
            block=block,
        )

    def _task_rows(self, book: kernels.Codebook) -> int:
        n_units, n_features = book.prototypes.shape
        work_per_row = n_units * (n_features + 32)
        work = np.clip(self.n_rows * work_per_row // 32, _LEAST_WORK, _MOST_WORK)
        rows = min(int(work) // work_per_row, self._slab_rows)
        return book.block * max(rows // book.block, 1)

    @property
    def _slab_rows(self) -> int:
        return max(_SCRATCH_SIZE // (self.X.shape[1] + 8), 1)

    def _slabs(self, size: int) -> Iterator[slice]:
        size = max(size, 1)
        for start in range(0, self.n_rows, size):
            yield slice(start, min(start + size, self.n_rows))

    def _weights_of(self, positions: Array) -> Array:
        return np.ones(len(positions)) if self.weights is None else self.weights[positions]

    def _shares(self) -> Array:
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        return weights / weights.sum()


def _read_only(array: Array) -> Array:
    """Give writable and read-only arrays one type, so that kernels compile once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _center(prototypes: Array) -> Array:
    """Return a point amid the prototypes that a few far ones cannot drag away."""
    some = prototypes[:: -(-len(prototypes) // 7)]
    return np.sort(some, axis=0)[len(some) // 2]


def _convolve(hood: Neighborhood, values: Array) -> Array:
    out = np.empty_like(values, order="C")
    kernels.convolve(hood, np.ascontiguousarray(values), out)
    return out


def _corrections(hood: Neighborhood) -> Array:
    """Return the factors that make each unit's Gaussian sum to 1 (ZPC, eq. 26)."""
    return 1 / _convolve(hood, np.ones((hood.rows * hood.cols, 1)))[:, 0]


def _column(values: Array, dtype: np.dtype) -> Array:
    return values.astype(dtype)[:, None]


def _moments(totals: Array | int) -> Moments:
    first, second, weight = np.asarray(totals)
    return Moments(first / weight, second / weight)
