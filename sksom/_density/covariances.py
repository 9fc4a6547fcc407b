"""Each unit's covariance: that of its own rows, shrunk towards the pool's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sksom._base.arrays import Arrays, Values, in_double
from sksom._base.sampling import by_weight
from sksom._base.types import Array
from sksom._density.low_rank import MOST_BATCHED, compress, is_batched, main_directions
from sksom._density.pool import Pool, scaled_axes
from sksom._density.projection import projected
from sksom._density.shrinkage import prior_rows
from sksom._density.unit_stats import UnitStats
from sksom._model.metric import Metric

_JUDGED_UNITS = 32  # in choosing the shrinkage


class Covariances(NamedTuple):
    """Scaled as the pool, u has ``noise[u] * I + sum_r variances[u, r] * v v^T``."""

    axes: Array
    directions: Array  # the v, along the axes; orthonormal or zero
    variances: Array
    noise: Array


def estimate_covariances(
    stats: UnitStats, pool: Pool, metric: Metric, place: Arrays, host: Arrays
) -> Covariances:
    """Return (scatter + m * size * pool) / (rows - 1 + m), for a pool worth m rows."""
    (_, rank, width), n_features = stats.factors.shape, len(pool.scales)
    place = place if is_batched(rank, width) else host
    axes, turn = scaled_axes(stats.leading.axes, pool.scales)
    prior = projected(pool.variances[:, None] ** 0.5 * pool.directions, axes)
    pooled, freedom = prior.T @ prior, (stats.counts - 1).clip(0)
    # Where a unit keeps few directions, the pool's must not crowd out its own.
    worth = _pool_worth(stats, pool, turn) if rank == n_features else rank**2 / width
    # Observed values alone chose the BMU of an incomplete row, and so lie too close to it.
    widening = pool.known_share**-2
    shares = np.array([stats.counts, worth * pool.sizes, freedom * pool.sizes])
    shares *= widening / (freedom + worth)

    hidden, floors = np.zeros((2, width, width))
    if rank == n_features:
        floors = np.diag(pool.floors)
        hidden += (
            pool.hidden / np.outer(pool.scales, pool.scales) if pool.hidden.size else 0
        )
    main = compress(prior, rank)
    main = np.pad(main, [(0, rank - len(main)), (0, 0)])
    turn, *shared = place.send([turn, main, pooled, hidden, floors])[0]

    def decompose(units: slice) -> tuple[Values, Values]:
        own = stats.factors[units]
        if metric.spherical and rank == n_features:
            own = np.hstack([own, _fixed_directions(stats, units, metric)])
        factors, weights = place.send([own, shares[:, units]])[0]
        return _decomposed(
            in_double(factors) @ turn, weights[..., None, None], shared, place
        )

    values, directions = _in_parts(decompose, stats, place)
    noise = values[:, 0]
    if rank < n_features:
        noise = widening * _noise(stats, pool, float(np.sum(main**2)))
    # The directions are only as orthogonal as their precision allows.
    rounding = max(100 * np.finfo(directions.dtype).eps, 1e-9) * values.max(axis=1)
    noise = np.maximum(noise, rounding).clip(1e-100)
    return Covariances(axes, directions, (values - noise[:, None]).clip(0), noise)


def _fixed_directions(stats: UnitStats, units: slice, metric: Metric) -> Array:
    """The metric fixes a row's length, and its mean. That must count as no relation."""
    means = stats.means[units]
    directions = [means, *[np.full_like(means, means.shape[1] ** -0.5)] * metric.centered]
    return (
        np.stack(directions, axis=1) * np.average(stats.traces, weights=stats.counts) ** 0.5
    )


def _decomposed(
    factors: Values, shares: Values, shared: list[Values], place: Arrays
) -> tuple[Values, Values]:
    (main, pooled, hidden, floors), (rank, width) = shared, shared[0].shape
    if width > 2 * rank:  # the Gram matrix is the smaller one
        parts = [shares[0] ** 0.5 * factors, shares[1] ** 0.5 * main]
        return main_directions(place.module.concatenate(parts, axis=1), rank)
    matrices = shares[0] * (factors.mT @ factors) + shares[1] * pooled
    values, vectors = place.module.linalg.eigh(matrices + shares[2] * hidden + floors)
    return values[:, -rank:], vectors[..., -rank:].mT


def _in_parts(
    decompose: Callable[[slice], tuple[Values, Values]], stats: UnitStats, place: Arrays
) -> tuple[Array, Array]:
    n_units, rank, width = stats.factors.shape
    values, directions = np.empty((n_units, rank)), np.empty_like(stats.factors)

    def task(units: slice) -> None:
        found, vectors = decompose(units)
        values[units], directions[units] = place.fetch(found, place.put(vectors))

    size = min(place.block_values // (2 * width * min(width, 2 * rank)), MOST_BATCHED)
    if place.module is np:  # enough parts for the threads
        size = min(size, max(n_units // 4 + 1, 2**16 // width**2))
    list(place.map(task, n_units, max(size, 1)))
    return values, directions


def _noise(stats: UnitStats, pool: Pool, main_variance: float) -> Array:
    """Return the variance of each direction that is not kept, as in probabilistic PCA.

    The kept ones use up a row each. The pool is worth as many rows again.
    """
    rank, columns = stats.factors.shape[1], pool.column_variances
    total = np.sum(columns / pool.scales**2)
    kept = np.einsum("urk,urk->u", stats.factors, stats.factors, dtype=np.float64)
    own = (stats.traces - kept).clip(0) * total / max(columns.sum(), 1e-200)
    usual = (
        max(total - pool.sample_variances.sum(), 0) + pool.variances.sum() - main_variance
    )
    scatter = stats.counts * own + rank * pool.noise_sizes * max(usual, 0)
    freedom = (stats.counts - 1 - rank).clip(0) + rank
    return scatter / freedom / (len(columns) - rank) + np.median(pool.floors)


def _pool_worth(stats: UnitStats, pool: Pool, turn: Array) -> float:
    units = np.flatnonzero(stats.counts >= 2)
    if not len(units):
        return 1.0
    units = units[by_weight(stats.counts[units], _JUDGED_UNITS)]
    whitened = stats.factors[units] @ (turn @ pool.directions.T * pool.weights[:-1] ** 0.5)
    spectra = np.linalg.eigvalsh(whitened @ whitened.mT).clip(0)
    scaling = stats.counts[units] / pool.sizes[units]
    return prior_rows(spectra * scaling[:, None], stats.counts[units] - 1)
