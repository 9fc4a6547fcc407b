"""Each unit's covariance, from its own rows, its grid neighbours' and the whole map's."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import gen_batches

from sksom._base.arrays import Arrays
from sksom._base.types import Array
from sksom._density.columns import column_scales
from sksom._density.low_rank import EXACT_SIZE, MAX_RANK
from sksom._density.unit_factors import UnitFactors
from sksom._density.unit_stats import UnitStats
from sksom._model.grid import Grid

# A neighbour's row counts this much, as under a Gaussian of 0.6 grid steps.
_NEIGHBOR_WEIGHT = 0.25
# Neighbours lend little once their squared distance is this many times the usual one,
# or this many times their variance where they have the rows to tell that.
_FAR_SPACINGS, _FAR_VARIANCES, _TELLING_ROWS = 2.0, 32.0, 5
# Distances count in ranges, but those are at most so many usual deviations.
_WIDEST_RANGE, _SPACING_PAIRS = 50, 128
# The map's pooled covariance is worth this many rows.
_POOLED_ROWS = 10
# It is rescaled for units whose variance differs from the usual by more than this factor.
_SAME_SIZE = 4.0
_MOST_DIRECTIONS = 32
_BLOCK_VALUES = 2**19
# In wide data the floors of many rare columns would outweigh all that the rows show.
_WIDE_FLOOR_SHARE = 0.01


class Covariances(NamedTuple):
    """In units of ``scales``, u has ``noise[u] * I + sum_r variances[u, r] * v v^T``."""

    scales: Array
    directions: Array  # the v, orthonormal or zero
    variances: Array
    noise: Array


def estimate_covariances(
    stats: UnitStats, means: Array, grid: Grid, bounds: Array, place: Arrays
) -> Covariances:
    (n_units, n_features), counts = means.shape, stats.counts
    neighbors = grid.neighbor_table()
    differences = means[neighbors]
    differences -= means[:, None]
    real = neighbors != np.arange(n_units)[:, None]
    paired = real * np.minimum(np.minimum(counts[neighbors], counts[:, None]), 1)
    lent = real * _NEIGHBOR_WEIGHT * _closeness(stats, differences, neighbors, paired > 0)

    # Two neighbouring means are one more observation of the spread. Where units have a
    # row or two, it is the only one.
    pairs = lent * paired / 2
    evidence = np.maximum(counts - 1, 0) + 2 * pairs.sum(axis=1)
    total = max(evidence.sum(), 1e-9)
    scatter = counts[:, None] * stats.variances
    scatter += np.einsum("us,usk,usk->uk", pairs, differences, differences)
    scales, floors = column_scales(stats, scatter.sum(axis=0) / total, bounds)
    scatter /= scales**2

    # A unit that has the rows for its directions would only blur them by borrowing.
    need = 1 / (1 + (counts / (min(n_features, MAX_RANK) + 5)) ** 2)
    sources = np.column_stack([np.arange(n_units), neighbors])
    shares = np.column_stack([np.ones(n_units), need[:, None] * lent])
    local_evidence = np.sum(shares * evidence[sources], axis=1)
    traces = np.sum(shares * scatter.sum(axis=1)[sources], axis=1)
    sizes = _sizes(traces, local_evidence, counts, floors.sum())

    # The pool is one more source, after the units.
    factors = UnitFactors(stats, differences, pairs, scales, 1 / (sizes * total))
    scatter = np.vstack([scatter, (1 / (sizes * total)) @ scatter])
    sources = np.column_stack([sources, np.full(n_units, n_units)])
    shares = np.column_stack([shares, _POOLED_ROWS * need * sizes])
    shares /= (local_evidence + _POOLED_ROWS * need)[:, None]

    ridge = _ridge(factors.pooled, scatter[-1], counts.sum())
    starts = np.arange(0, shares.size + 1, shares.shape[1])
    diagonals = csr_array((shares.ravel(), sources.ravel(), starts)) @ scatter
    diagonals += (ridge * sizes)[:, None]
    found = _decompose(factors, sources, shares, diagonals, floors, place)
    return Covariances(scales, *found)


def _closeness(
    stats: UnitStats, differences: Array, neighbors: Array, paired: Array
) -> Array:
    """Return nearly 1 for neighbours in one cluster, and nearly 0 across empty space."""
    # In a column with a remote mode, the range would make any distance look short.
    pairs = np.argwhere(paired)[:: max(paired.sum() // _SPACING_PAIRS, 1)]
    some = differences[pairs[:, 0], pairs[:, 1]].astype(np.float64)
    spacings = np.median(some**2, axis=0) if len(some) else 0
    usual = np.sqrt(spacings + np.average(stats.variances, 0, stats.weights))
    units = np.where(
        usual > 0, np.minimum(stats.ranges, _WIDEST_RANGE * usual), stats.ranges
    )
    lengths = units.clip(1e-12 * stats.ranges).astype(differences.dtype)
    squared = np.empty(neighbors.shape)
    for part in gen_batches(len(squared), max(_BLOCK_VALUES // differences[0].size, 1)):
        relative = differences[part] / lengths
        squared[part] = np.einsum("usk,usk->us", relative, relative)
    apart = paired & (squared > 0)
    if not apart.any():
        return np.ones(squared.shape)
    # Sparse regions have a wider spacing, if both units have it.
    nearest = np.where(apart, squared, np.inf).min(axis=1)
    spacing = np.minimum(nearest[:, None], nearest[neighbors])
    spacing = np.where(np.isinf(spacing), 0, spacing).clip(np.median(squared[apart]))
    scatter = stats.counts * (stats.variances @ units.astype(np.float64) ** -2)
    freedom = stats.counts[:, None] + stats.counts[neighbors] - 2
    variance = (scatter[:, None] + scatter[neighbors]) / freedom.clip(1)
    by_variance = np.where(freedom >= _TELLING_ROWS, _FAR_VARIANCES * variance, np.inf)
    far = np.minimum(_FAR_SPACINGS * spacing, by_variance)
    return 1 / (1 + (squared / far.clip(1e-100)).clip(0, 1e100) ** 2)


def _sizes(traces: Array, evidence: Array, counts: Array, floor: float) -> Array:
    """Return how much wider than usual each unit is, as far as that is beyond doubt."""
    logs, trust = np.log(traces / evidence.clip(1e-9) + floor), evidence / (evidence + 1)
    logs -= np.quantile(logs, 0.5, weights=counts * trust + 1e-12, method="inverted_cdf")
    return np.exp(trust * (logs - logs.clip(-np.log(_SAME_SIZE), np.log(_SAME_SIZE))))


def _ridge(pooled: Array, variances: Array, n_rows: float) -> float:
    """Return the variance that directions may have which the rows were too few to show."""
    n_features, values = len(variances), np.linalg.eigvalsh(pooled @ pooled.T)[::-1]
    n_main = int(min(len(values), n_rows / 3, n_features / 2))
    minor = max(variances.sum() - values[:n_main].sum(), 0) / (n_features - n_main)
    return minor * n_features / (n_features + n_rows)


def _decompose(
    factors: UnitFactors,
    sources: Array,
    shares: Array,
    diagonals: Array,
    floors: Array,
    place: Arrays,
) -> tuple[Array, Array, Array]:
    """Return directions, variances and noise of the sums ``shares * F.T @ F``."""
    n_features, rank = diagonals.shape[1], min(factors.rank, _MOST_DIRECTIONS)
    if narrow := n_features <= EXACT_SIZE:
        values, directions = factors.by_matrices(
            sources, shares, diagonals + floors, rank, place
        )
    else:
        values, directions = factors.by_strongest(sources, shares, rank, place)
    traces = diagonals.sum(axis=1) + floors.sum()
    rest = traces - values.sum(axis=1)
    if narrow:  # the values include the noise
        noise = rest / (n_features - rank) if n_features > rank else values[:, 0]
        variances = np.maximum(values - noise[:, None], 0)
    else:
        noise, variances = (
            (rest - (1 - _WIDE_FLOOR_SHARE) * floors.sum()) / n_features,
            values,
        )
    # The directions are only as orthogonal as their precision allows.
    rounding = 100 * np.finfo(factors.dtype).eps * values.max(axis=1)
    return directions, variances, np.maximum(noise, 1e-12 * traces) + rounding
