"""The mixture's log-density in whole-array operations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import diags_array
from scipy.special import logsumexp

from sksom._backends.array.blocks import BlockCodebook, DenseBlock
from sksom._base.arrays import Values
from sksom._base.indexing import group_by_unit
from sksom._base.types import Array
from sksom._density.mixture import Mixture


def dense_log_density(
    mixture: Mixture, codebook: BlockCodebook
) -> Callable[[DenseBlock], Values]:
    """Return a function that scores a block. ``codebook`` holds the mixture's means."""
    xp = codebook.xp.widest()
    n_features = mixture.means.shape[1]
    means, directions, explained, noise, log_peaks, scales = map(
        xp.put,
        (
            codebook.points,
            mixture.directions,
            mixture.explained,
            mixture.noise,
            mixture.log_peaks,
            mixture.scales,
        ),
    )

    def log_terms(units: Values, residuals: Values, along: Values) -> Values:
        squared = (residuals**2).sum(axis=-1) - (explained[units] * along**2).sum(axis=-1)
        mahalanobis = squared.clip(0) / noise[units]
        return log_peaks[units] - mixture.log_falloff(mahalanobis, n_features, xp.module)

    def density(block: DenseBlock) -> Values:
        rows = xp.put(block.values)
        if n_features <= 3:  # every unit counts
            residuals = (rows[:, None] - means) / scales
            along = xp.module.einsum("nuk,urk->nur", residuals, directions)
            terms = log_terms(slice(None), residuals, along)
        else:
            columns = []
            for units in codebook.xp.smallest(
                block.squared(tilted=True), mixture.n_summed
            ).T:
                residuals = (rows - means[units]) / scales
                along = (directions[units] @ residuals[:, :, None])[:, :, 0]
                columns.append(log_terms(units, residuals, along))
            terms = xp.module.column_stack(columns)
        largest = xp.module.amax(terms, axis=1)
        return largest + xp.module.log(xp.module.exp(terms - largest[:, None]).sum(axis=1))

    return density


def sparse_log_density(X: Any, candidates: Array, mixture: Mixture) -> Array:
    """Sum each CSR row's candidate units, with all rows of a unit in one product."""
    n_units, n_features = mixture.means.shape
    X = X @ diags_array(1 / mixture.scales)
    norms, explained = X.multiply(X).sum(axis=1), mixture.explained
    order, starts = group_by_unit(candidates.ravel(), n_units)
    terms = np.empty(candidates.size)
    for unit in np.flatnonzero(np.diff(starts)):
        places = order[starts[unit] : starts[unit + 1]]
        members, mean = places // candidates.shape[1], mixture.means[unit] / mixture.scales
        rows, directions = X[members], mixture.directions[unit]
        along = rows @ directions.T - directions @ mean
        squared = (
            norms[members] - 2 * (rows @ mean) + mean @ mean - along**2 @ explained[unit]
        )
        falloff = mixture.log_falloff(squared.clip(0) / mixture.noise[unit], n_features)
        terms[places] = mixture.log_peaks[unit] - falloff
    return logsumexp(terms.reshape(candidates.shape), axis=1)
