"""Train a map of wide rows along their leading axes, and then lift it to all columns."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from sksom._backends import Rows
from sksom._backends.array.smoothing import Smoother
from sksom._base.indexing import group_by_unit
from sksom._base.sampling import Sampler
from sksom._base.types import Array
from sksom._density.projection import N_AXES
from sksom._density.unit_stats import PART_VALUES
from sksom._model.grid import Grid
from sksom._model.metric import METRICS, Metric
from sksom._restmap.row_sample import RowSample
from sksom._restmap.training_data import TrainingData

_TRAINING_AXES = 64
_TRAINING_ROWS = 2**14
_ROWS_PER_UNIT = 40
_LEAST_ROWS_PER_UNIT = 2
# A spectrum is flat if the axes hold less of the variance. A map would then fit their noise
# and lose its order, so they serve only down to a multiple of the final radius.
_FLAT_SHARE = 0.5
_FLAT_RADIUS = 2


class Subspace(NamedTuple):
    origin: Array
    axes: Array
    metric: Metric
    full: Rows  # those that training draws from
    projected: Rows  # the same along the axes
    sampler: Sampler  # of both
    is_flat: bool

    @classmethod
    def of(cls, data: TrainingData, sample: RowSample, n_units: int) -> Self | None:
        """Project rows, unless that gains nothing, or units would sit on single ones."""
        metric, wide = data.engine.metric, data.bounds.shape[1] > N_AXES
        # A device's time goes into launches, which fewer columns would not save.
        on_host = data.whole is data.rows and data.engine.device is None
        if not (wide and on_host) or data.rows.has_missing or metric.manhattan:
            return None
        if sample.matrix.shape[0] < _LEAST_ROWS_PER_UNIT * n_units:
            return None
        axes, deviations = (part[:_TRAINING_AXES] for part in sample.leading)
        if not len(axes := axes[deviations > 0]):
            return None
        origin, variance = sample.mean_and_variance()
        if metric.spherical:  # angles are measured at 0, so the way to the mean is an axis
            axes = np.linalg.qr(np.vstack([axes, origin]).T)[0].T
            origin, metric = 0 * origin, METRICS["cosine"]
        indices, weights = data.sampler.draw(max(_TRAINING_ROWS, _ROWS_PER_UNIT * n_units))
        full = data.rows.take(indices, weights)
        engine = data.engine._replace(metric=metric)
        projected = engine.host_rows(_along(full, origin, axes), full.workers, weights)
        sampler = Sampler(
            len(weights), weights if np.ptp(weights) else None, data.sampler.rng
        )
        is_flat = bool(deviations @ deviations < _FLAT_SHARE * variance)
        return cls(origin, axes, metric, full, projected, sampler, is_flat)

    def serves(self, radius: float, final_radius: float) -> bool:
        return not self.is_flat or radius > _FLAT_RADIUS * final_radius

    def lifted(self, prototypes: Array, grid: Grid, radius: float) -> Array:
        """Take the other directions from the rows' means over each unit's neighbourhood."""
        weights = self.sampler.draw(self.full.n_rows)[1]
        labels = self.projected.find_bmus(prototypes, 1).units[:, 0]
        shares = (weights / weights.sum()).astype(prototypes.dtype)
        mass = np.bincount(labels, shares, grid.n_units).astype(shares.dtype)[:, None]
        sums = _sums_by_unit(self.full, labels, shares, self.origin, grid.n_units)
        smoother = Smoother.of(grid.neighborhood(radius), self.projected.place)
        means, mass = smoother.spread(sums), smoother.spread(mass)
        means /= np.where(mass > 0, mass, 1)
        along = means @ self.axes.T
        if self.metric.spherical:
            lengths = np.linalg.norm(along, axis=1, keepdims=True)
            prototypes = prototypes * np.where(lengths > 0, lengths, 1)
        return self.origin + (means + (prototypes - along) @ self.axes)


def _along(rows: Rows, origin: Array, axes: Array) -> Array:
    out, axes = np.empty((rows.n_rows, len(axes)), rows.dtype), np.ascontiguousarray(axes.T)

    def task(part: slice) -> None:
        values, rest = _from_origin(rows, np.arange(part.start, part.stop), origin)
        out[part] = values @ axes if rest is None else values @ axes - rest @ axes

    rows.workers.run(task, rows.n_rows, _part_rows(rows))
    return out


def _sums_by_unit(
    rows: Rows, labels: Array, shares: Array, origin: Array, n_units: int
) -> Array:
    """Sum up the rows' weighted departures from the origin."""
    order = group_by_unit(labels, n_units)[0]
    sums = np.zeros((n_units, len(origin)), rows.dtype)

    def task(part: slice) -> tuple[Array, Array]:
        values, rest = _from_origin(rows, at := order[part], origin)
        units, starts = np.unique(labels[at], return_index=True)
        members = csr_array((shares[at], np.arange(len(at)), np.r_[starts, len(at)]))
        if rest is None:
            return units, members @ values
        return units, (members @ values).toarray() - np.outer(members.sum(axis=1), rest)

    for units, found in rows.workers.map(task, rows.n_rows, _part_rows(rows)):
        sums[units] += found
    return sums


def _from_origin(rows: Rows, indices: Array, origin: Array) -> tuple[Any, Array | None]:
    """Return some rows less the origin, or sparse ones and what is left to take off."""
    values = rows.take(indices).to_matrix()
    if issparse(values):
        return values, origin
    values -= origin
    return values, None


def _part_rows(rows: Rows) -> int:
    return max(PART_VALUES // rows.row_size, 1)
