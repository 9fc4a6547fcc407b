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
    peaks, squared, means = map(
        np.array, zip(*(_condition(mixture, rows, u) for u in candidates.T), strict=True)
    )
    n_features, counts = rows.shape[1], np.sum(~np.isnan(rows), axis=1)
    log_density = logsumexp(peaks - mixture.log_falloff(squared, counts), axis=0)

    # A complete row sums no more units than these.
    units, near = candidates.T[: mixture.n_summed], squared[: mixture.n_summed]
    spread = (mixture.degrees + near) / (mixture.degrees + counts)
    whole = np.minimum(
        near * n_features / np.maximum(counts, 1), near + (n_features - counts) * spread
    )
    rescaled = mixture.log_peaks[units] - mixture.log_falloff(whole, n_features)

    gate = mixture._replace(degrees=mixture.gate_degrees)
    votes = softmax(peaks - gate.log_falloff(squared / mixture.gate_width, counts), axis=0)
    return Completion(
        np.where(counts > 0, log_density, 0),
        logsumexp(rescaled, axis=0),
        _voted(votes, means, mixture.means[candidates.T], mixture.gate_limits),
    )


def _voted(votes: Array, means: Array, centers: Array, limits: Array) -> Array:
    """Average the units' conditional means, but never remote values with usual ones."""
    remote = (centers < limits[0]) | (centers > limits[1])
    if not remote.any():
        return np.einsum("cn,cnk->nk", votes, means)
    most_are_remote = np.einsum("cn,cnk->nk", votes, remote) > 0.5
    return np.average(
        means, axis=0, weights=votes[:, :, None] * (remote == most_are_remote)
    )


def _condition(mixture: Mixture, rows: Array, units: Array) -> tuple[Array, ...]:
    """Return a unit's marginal peak, squared Mahalanobis distance and conditional mean.

    Each row has its own unit. Woodbury's identity keeps the work to its few directions.
    """
    observed = ~np.isnan(rows)
    counts, n_features, degrees = observed.sum(axis=1), rows.shape[1], mixture.degrees
    means, noise = mixture.means[units], mixture.noise[units]
    ratios = mixture.variances[units] / noise[:, None]
    loadings = np.sqrt(ratios)[:, :, None] * mixture.directions[units]
    deviations = np.where(observed, (rows - means.astype(np.float64)) / mixture.scales, 0)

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
        + ~observed @ np.log(mixture.scales)
        + missing * np.log(degrees * np.pi * noise) / 2
        + (np.log1p(ratios).sum(axis=1) - np.linalg.slogdet(system)[1]) / 2
    )
    return log_peaks, squared, means + explained * mixture.scales
