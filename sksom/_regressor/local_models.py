"""Linear models at the units, fitted to what a global model leaves unexplained."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from sksom._base.sampling import spread_evenly
from sksom._base.types import Array
from sksom._model.grid import Grid
from sksom._wrapping.linear import Blend

# The neighbourhoods, in grid steps, and the penalties, in rows, that are tried.
_RADII = (0.3, 0.5, 1.0, 2.0, 4.0)
_PENALTIES = 10.0 ** np.arange(-2.5, 3.1, 0.5)
# A unit's constant term has the penalty of its slopes, over 3².
_INTERCEPT_SCALE = 3.0
_CHECKED_ROWS = 3000
_BLOCK_VALUES = 2**21

# Sums values, which have a row for each unit, over each unit's neighbourhood of a radius.
Spread = Callable[[Array, float], Array]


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


def fit_local_models(
    rows: Array, residuals: Array, blend: Blend, grid: Grid, spread: Spread
) -> LocalModels:
    """Fit each unit to its neighbourhood's rows, with settings that suit each target."""
    design, checked = (
        np.c_[rows, np.ones(len(rows))],
        spread_evenly(len(rows), _CHECKED_ROWS),
    )
    sums = _sums_by_unit(design, np.c_[design, residuals], blend.units[:, 0], grid.n_units)
    near = Blend(blend.units[checked], blend.weights[checked])
    steps = grid.distance(near.units[:, :1], near.units)
    least = np.mean(residuals[checked] ** 2, axis=0)  # without any local model
    best = np.zeros((grid.n_units, design.shape[1], residuals.shape[1]))
    for radius in _RADII:
        around = spread(sums.reshape(grid.n_units, -1), radius).reshape(sums.shape)
        problem, own_weights = _diagonalized(around), np.exp(-0.5 * (steps / radius) ** 2)
        losses = _left_out_losses(
            problem, design[checked], residuals[checked], near, own_weights
        )
        for target in np.flatnonzero(losses.min(axis=0) < least):
            at = losses[:, target].argmin()
            along = problem.pulls[..., target] / (problem.values + _PENALTIES[at])
            best[..., target] = np.einsum("ukj,uj->uk", problem.bases, along)
            least[target] = losses[at, target]
    return LocalModels(best[:, :-1], best[:, -1])


class _Problem(NamedTuple):
    """Each unit's ridge problem, in a basis in which it is diagonal."""

    bases: Array
    values: Array
    pulls: Array


def _left_out_losses(
    problem: _Problem, design: Array, targets: Array, blend: Blend, own_weights: Array
) -> Array:
    """Return each penalty's mean squared error for each target, had each row been left out.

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
    return np.mean(errors**2, axis=1)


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
