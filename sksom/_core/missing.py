"""Rows with missing values under the mixture: marginal densities and conditional means."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from scipy.special import gammaln, logsumexp, softmax

from sksom._core.density import Mixture
from sksom._core.metric import Metric
from sksom._core.types import Array


class Completion(NamedTuple):
    log_density: Array  # of the observed values alone
    # What the row would score if its missing values were typical. Unlike the above, it
    # does not depend on how many values are observed, or on their units.
    rescaled: Array
    expected: Array  # each row's conditional mean


def filled_from(prototype: Array, rows: Any, metric: Metric) -> Any:
    """Return dense or CSR rows with a prototype's values where theirs are missing."""
    if not issparse(rows):
        scale = observed_length(prototype, rows) if metric.spherical else 1
        return np.where(np.isnan(rows), prototype, scale * rows)
    entries = rows.tocoo(copy=True)
    missing = np.isnan(entries.data)
    values = prototype[entries.col[missing]]
    if metric.spherical:
        lacking = np.bincount(entries.row[missing], values**2, rows.shape[0])
        entries.data *= np.sqrt((1 - lacking).clip(0))[entries.row]
    entries.data[missing] = values
    return entries.tocsr()


def observed_length(prototypes: Array, rows: Array) -> Array:
    """Return each prototype's length over its row's observed columns, as a column."""
    return np.linalg.norm(prototypes * ~np.isnan(rows), axis=1, keepdims=True)


def complete(mixture: Mixture, rows: Array, candidates: Array) -> Completion:
    """Marginalise and condition each row's candidate units."""
    parts = [_condition(mixture, rows, units) for units in candidates.T]
    marginal, rescaled, expected = map(np.array, zip(*parts, strict=True))
    log_density = logsumexp(marginal, axis=0)
    log_density[np.isnan(rows).all(axis=1)] = 0
    posterior = softmax(marginal, axis=0)
    # A complete row sums no more units than these.
    summed = rescaled[: mixture.n_summed]
    return Completion(
        log_density, logsumexp(summed, axis=0), np.einsum("cn,cnk->nk", posterior, expected)
    )


def _condition(mixture: Mixture, rows: Array, units: Array) -> Completion:
    """Treat each row under one unit, by Woodbury's identity on its few directions."""
    observed = ~np.isnan(rows)
    counts, n_features, degrees = observed.sum(axis=1), rows.shape[1], mixture.degrees
    means, noise = mixture.means[units], mixture.noise[units]
    ratios = mixture.variances[units] / noise[:, None]
    loadings = np.sqrt(ratios)[:, :, None] * mixture.directions[units]
    deviations = np.where(observed, rows - means.astype(np.float64), 0)

    system = (loadings * observed[:, None]) @ loadings.mT + np.eye(ratios.shape[1])
    factors = np.linalg.solve(system, loadings @ deviations[:, :, None])
    explained = (factors.mT @ loadings)[:, 0]
    residual = np.where(observed, deviations - explained, 0)
    squared = ((residual**2).sum(axis=1) + (factors**2).sum(axis=(1, 2))) / noise

    missing = n_features - counts
    log_peaks = (
        mixture.log_peaks[units]
        + gammaln((degrees + counts) / 2)
        - gammaln((degrees + n_features) / 2)
        + missing * np.log(degrees * np.pi * noise) / 2
        + (np.log1p(ratios).sum(axis=1) - np.linalg.slogdet(system)[1]) / 2
    )
    whole = squared * n_features / np.maximum(counts, 1)
    whole = np.minimum(whole, squared + missing * (degrees + squared) / (degrees + counts))
    return Completion(
        log_peaks - mixture.log_falloff(squared, counts),
        mixture.log_peaks[units] - mixture.log_falloff(whole, n_features),
        means + explained,
    )
