"""Rows with missing values under the mixture: marginal densities and conditional means."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from sksom._base.arrays import Values
from sksom._base.types import Array
from sksom._density.mixture import Mixture
from sksom._model.metric import Metric
from sksom._model.sphere import Extent


class Conditioned(NamedTuple):
    """Each row's candidate units, given the row's observed values."""

    log_determinants: Array  # of the observed part of a scale matrix, relative to the whole
    squared: Array  # Mahalanobis distances
    means: Array  # (rows, candidates, features), or with no features if they are not needed


class Completion(NamedTuple):
    log_density: Array  # of the observed values alone
    # What the row would score if its missing values were typical. Unlike the above, it
    # does not depend on how many values are observed, or on their units.
    rescaled: Array
    expected: Array  # the conditional means of the missing values, if they were asked for


def placed_like(prototypes: Values, rows: Values, metric: Metric) -> Values:
    """Return prepared rows as they would lie with the prototypes' values for their NaN."""
    if not metric.spherical:
        return rows
    return Extent.like(prototypes, rows, centered=metric.centered).given_to(rows)


def filled_from(prototype: Array, rows: Any, metric: Metric) -> Any:
    """Return prepared CSR rows with a prototype's values where theirs are missing."""
    entries = rows.tocoo(copy=True)
    missing = np.isnan(entries.data)
    values = prototype[entries.col[missing]]
    if metric.spherical:
        lacking = np.bincount(entries.row[missing], values**2, rows.shape[0])
        entries.data *= np.sqrt((1 - lacking).clip(0))[entries.row]
    entries.data[missing] = values
    return entries.tocsr()


def complete(
    mixture: Mixture, rows: Array, candidates: Array, given: Conditioned
) -> Completion:
    """Combine what each row's candidate units make of it."""
    observed, n_features, degrees = ~np.isnan(rows), rows.shape[1], mixture.degrees
    counts, squared = observed.sum(axis=1), given.squared.T
    peaks = (
        mixture.log_peaks[candidates.T]
        + (gammaln((degrees + counts) / 2) - gammaln((degrees + n_features) / 2))
        + ~observed @ np.log(mixture.scales)
        + (n_features - counts) * np.log(degrees * np.pi * mixture.noise)[candidates.T] / 2
        - given.log_determinants.T / 2
    )
    log_density = logsumexp(peaks - mixture.log_falloff(squared, counts), axis=0)

    # A complete row sums no more units than these.
    units, near = candidates.T[: mixture.n_summed], squared[: mixture.n_summed]
    spread = (mixture.degrees + near) / (mixture.degrees + counts)
    whole = np.minimum(
        near * n_features / np.maximum(counts, 1), near + (n_features - counts) * spread
    )
    rescaled = mixture.log_peaks[units] - mixture.log_falloff(whole, n_features)

    expected = np.empty((len(rows), 0))
    if given.means.size:
        gate = mixture._replace(degrees=mixture.gate_degrees)
        votes = softmax(
            peaks - gate.log_falloff(squared / mixture.gate_width, counts), axis=0
        )
        centers = mixture.means[candidates.T]
        expected = _voted(votes, given.means.swapaxes(0, 1), centers, mixture.gate_limits)
    return Completion(
        np.where(counts > 0, log_density, 0), logsumexp(rescaled, axis=0), expected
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
