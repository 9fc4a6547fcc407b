"""Linear models at the units, fitted to what a global model leaves unexplained."""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils import gen_batches

from sksom._backends.array.host import NumpyArrays
from sksom._backends.array.smoothing import Smoother
from sksom._base.threads import Workers
from sksom._base.types import Array
from sksom._model.blend import Blend
from sksom._model.grid import Grid
from sksom._model.principal import Linear
from sksom._wrapping.linear import Examples

# The neighbourhoods, in grid steps, and the penalties, in rows, that are tried.
_RADII = (0.3, 0.5, 1.0, 2.0, 4.0)
_PENALTIES = 10.0 ** np.arange(-2.5, 3.1, 0.5)
# A unit's constant term has the penalty of its slopes, over 3².
_INTERCEPT_SCALE = 3.0
_MOST_TRENDS = 24
_BLOCK_VALUES = 2**21


class LocalModels(NamedTuple):
    slopes: Array  # (units, features, targets)
    intercepts: Array  # (units, targets)

    def predict(self, rows: Array, blend: Blend) -> Array:
        result = np.zeros((len(rows), self.intercepts.shape[1]))
        for part in gen_batches(len(rows), max(_BLOCK_VALUES // self.slopes[0].size, 1)):
            for units, weights in zip(
                blend.units[part].T, blend.weights[part].T, strict=True
            ):
                own = np.einsum("nk,nkt->nt", rows[part], self.slopes[units])
                result[part] += weights[:, None] * (own + self.intercepts[units])
        return result


def local_inputs(examples: Examples, trend: Linear) -> Linear:
    """Return the main directions, and those of the global model, which they may miss."""
    main, trend = examples.main, Linear(*(a[..., :_MOST_TRENDS] for a in trend))
    scaler = StandardScaler().fit(trend.apply(examples.rows), None, examples.weights)
    scales = scaler.scale_ * len(trend.offsets) ** 0.5
    return Linear(
        np.c_[main.matrix, trend.matrix / scales],
        np.r_[main.offsets, (trend.offsets - scaler.mean_) / scales],
    )


def fit_local_models(
    inputs: Array, residuals: Array, examples: Examples, grid: Grid
) -> tuple[LocalModels, Array]:
    """Fit each unit to its neighbourhood's rows, with settings that suit each target.

    Return also what the checked rows would get, had each been left out.
    """
    design, units = np.c_[inputs, np.ones(len(inputs))], examples.blend.units[:, 0]
    weighted = design * examples.weights[:, None]
    sums = _sums_by_unit(weighted, np.c_[design, residuals], units, grid.n_units)
    # A row and its near copies are left out as one: their mean, with all their weight.
    copies = (examples.copies * examples.weights).tocoo()
    means, near = (
        normalize(copies, "l1"),
        Blend(*(a[examples.checked] for a in examples.blend)),
    )
    steps = grid.distance(units[copies.col, None], near.units[copies.row])
    design, residuals, shares = means @ design, means @ residuals, examples.loss_weights
    least, left_out = shares @ residuals**2, np.zeros_like(residuals)  # without any model
    best = np.zeros((grid.n_units, design.shape[1], residuals.shape[1]))
    for radius in _RADII:
        smoother = Smoother.of(
            grid.neighborhood(radius), NumpyArrays(sums.dtype, Workers())
        )
        around = smoother.convolve(sums.reshape(grid.n_units, -1)).reshape(sums.shape)
        problem, own = _diagonalized(around), np.zeros(near.units.shape)
        np.add.at(
            own, copies.row, copies.data[:, None] * np.exp(-((steps / radius) ** 2) / 2)
        )
        errors = _left_out_errors(problem, design, residuals, near, own)
        losses = shares @ errors**2
        for target in np.flatnonzero(losses.min(axis=0) < least):
            at = losses[:, target].argmin()
            along = problem.pulls[..., target] / (problem.values + _PENALTIES[at])
            best[..., target] = np.einsum("ukj,uj->uk", problem.bases, along)
            least[target] = losses[at, target]
            left_out[:, target] = residuals[:, target] - errors[at, :, target]
    return LocalModels(best[:, :-1], best[:, -1]), left_out


class _Problem(NamedTuple):
    """Each unit's ridge problem, in a basis in which it is diagonal."""

    bases: Array
    values: Array
    pulls: Array


def _left_out_errors(
    problem: _Problem, design: Array, targets: Array, blend: Blend, own_weights: Array
) -> Array:
    """Return for each penalty the rows' errors, had each been left out.

    ``own_weights`` tells how much a row counted in the models that it blends.
    """
    errors = np.zeros((len(_PENALTIES), *targets.shape))
    for part in gen_batches(len(design), max(_BLOCK_VALUES // problem.bases[0].size, 1)):
        for rank, units in enumerate(blend.units[part].T):
            along = np.einsum("nk,nkj->nj", design[part], problem.bases[units])
            scaled = along / (problem.values[units] + _PENALTIES[:, None, None])
            fitted = np.einsum("pnj,njt->pnt", scaled, problem.pulls[units])
            leverage = own_weights[part, rank] * np.einsum("pnj,nj->pn", scaled, along)
            left_out = (targets[part] - fitted) / (1 - leverage).clip(1e-6)[..., None]
            errors[:, part] += blend.weights[part, rank, None] * left_out
    return errors


def _sums_by_unit(left: Array, right: Array, units: Array, n_units: int) -> Array:
    ends = np.bincount(units, minlength=n_units).cumsum()
    groups = np.split(units.argsort(kind="stable"), ends[:-1])
    return np.array([left[own].T @ right[own] for own in groups])


def _diagonalized(sums: Array) -> _Problem:
    size = sums.shape[1]
    grams, pulls = sums[..., :size], sums[..., size:]
    # Slopes act around the neighbourhood's own mean.
    centering = np.tile(np.eye(size), (len(sums), 1, 1))
    centering[:, -1] = -grams[:, -1] / grams[:, -1, -1:].clip(1e-12)
    centering[:, -1, -1] = _INTERCEPT_SCALE
    values, vectors = np.linalg.eigh(centering.mT @ grams @ centering)
    bases = centering @ vectors
    return _Problem(bases, values.clip(0), bases.mT @ pulls)
