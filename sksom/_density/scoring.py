"""The mixture's log-density in whole-array operations, for NumPy, torch and CSR rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import diags_array
from scipy.special import logsumexp

from sksom._base.arrays import Arrays, Values
from sksom._base.indexing import members_by_unit
from sksom._base.types import Array
from sksom._density.mixture import Mixture
from sksom._density.pool import pooled_distances
from sksom._density.projection import projected


def dense_log_density(
    mixture: Mixture, means: Values, xp: Arrays
) -> Callable[[Values, Values], Values]:
    """Return a function of rows and their candidate units, the nearest first.

    ``means`` are the mixture's, measured from the same point as those rows.
    """
    wide, module, pool = xp.widest(), xp.module, mixture.pool
    placed = mixture._replace(
        **{
            name: wide.put(getattr(mixture, name))
            for name in ("variances", "noise", "log_peaks")
        }
    )
    # Projections lose little to rounding: the units of wide rows have much noise.
    fine = xp if len(mixture.axes) else wide
    means, scaling, directions, axes = map(
        fine.put, (means, 1 / mixture.scales, mixture.directions, mixture.axes)
    )
    if watches := pool.limit < np.inf:
        pooled, weights = fine.put(pool.directions), wide.put(pool.weights)

    def density(rows: Values, units: Values) -> Values:
        residuals = means[units]
        residuals -= fine.put(rows)[:, None]  # the sign plays no part
        residuals *= scaling
        along = (directions[units] @ projected(residuals, axes)[..., None])[..., 0]
        squared = wide.put(module.einsum("nck,nck->nc", residuals, residuals))
        terms = placed.log_terms(units, squared, wide.put(along))
        largest = module.amax(terms, axis=1)
        scores = largest + module.log(module.exp(terms - largest[:, None]).sum(axis=1))
        if watches:
            found = pooled_distances(
                wide.put(residuals[:, 0] @ pooled.T), squared[:, 0], weights
            )
            scores -= mixture.log_excess(found)
        return scores

    return density


def likeliest_units(rows: Array, candidates: Array, mixture: Mixture) -> Array:
    """Return the candidate that adds most to each row's density."""
    terms, scaling = np.empty(candidates.size), 1 / mixture.scales
    for unit, places in members_by_unit(candidates.ravel(), len(mixture.means)):
        residuals = rows.take(places // candidates.shape[1], axis=0) - mixture.means[unit]
        residuals = residuals * scaling
        along = projected(residuals, mixture.axes) @ mixture.directions[unit].T
        terms[places] = mixture.log_terms(
            unit, np.einsum("ij,ij->i", residuals, residuals), along
        )
    return candidates[np.arange(len(rows)), terms.reshape(candidates.shape).argmax(axis=1)]


def sparse_log_density(X: Any, candidates: Array, mixture: Mixture) -> Array:
    """Sum each CSR row's candidate units, with all rows of a unit in one product."""
    X, pool = X @ diags_array(1 / mixture.scales), mixture.pool
    means, (n_rows, count) = mixture.means / mixture.scales, candidates.shape
    rows, centers = projected(X, mixture.axes), projected(means, mixture.axes)
    norms, (terms, squared) = X.multiply(X).sum(axis=1), np.empty((2, candidates.size))
    for unit, places in members_by_unit(candidates.ravel(), len(means)):
        members, mean, directions = places // count, means[unit], mixture.directions[unit]
        squared[places] = norms[members] - 2 * (X[members] @ mean) + mean @ mean
        along = rows[members] @ directions.T - directions @ centers[unit]
        terms[places] = mixture.log_terms(unit, squared[places], along)
    scores, nearest = logsumexp(terms.reshape(n_rows, count), axis=1), candidates[:, 0]
    if pool.limit < np.inf:
        along = X @ pool.directions.T - (means @ pool.directions.T)[nearest]
        found = pooled_distances(along, squared[::count], pool.weights)
        scores -= mixture.log_excess(found)
    return scores
