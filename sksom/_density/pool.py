"""The covariance of all rows around their units' means.

Each unit's own covariance is shrunk towards it. It also watches the directions that the
units of wide rows do not keep.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from sksom._base.arrays import Arrays, Values
from sksom._base.types import Array
from sksom._density.columns import column_scales, moving_shares
from sksom._density.low_rank import sketched
from sksom._density.projection import projected
from sksom._density.shrinkage import shrunk_eigenvalues
from sksom._density.unit_stats import PART_VALUES, UnitStats

# Wider rows, for which the cube of the width is too much work, pool their leading axes.
MOST_FULL_FEATURES = 1024
# Residuals are winsorised at 3 times the 90% quantile of their lengths.
_LONGEST_RESIDUAL = 3
_USUAL_QUANTILE = 0.9
# The limit is mean + 3 deviations of the log-distances of every 8th row, held out.
_LIMIT_DEVIATIONS = 3
_HELD_OUT_STRIDE = 8
_LEAST_HELD_OUT = 5


class Sample(NamedTuple):
    """Some distinct rows, completed, with their BMUs."""

    rows: Array
    units: Array
    hidden: Array  # the mean conditional covariance of filled values, or of size 0
    known_share: float  # of the values that were not filled in


class Pool(NamedTuple):
    """In units of ``scales``, it has ``variances`` along ``directions``, and else noise."""

    n_rows: float  # that it is worth
    column_variances: Array
    moving: Array  # from `moving_shares`
    scales: Array
    floors: Array  # the least variance of each column
    directions: Array
    sample_variances: Array  # before shrinkage
    variances: Array
    noise: float
    hidden: Array
    known_share: float
    sizes: Array  # each unit's variance, where the pool's is 1
    noise_sizes: Array  # the same in the directions that it does not keep
    log_sums: Array  # of the powers 0, 1 and 2 of held-out rows' log-distances
    judges: bool = True  # whether its distances stand for those of the next pool

    @property
    def limit(self) -> float:
        """The distance that normal rows keep to; infinite if units keep all directions."""
        count, first, second = self.log_sums.tolist()
        if count < _LEAST_HELD_OUT:
            return np.inf
        # No spread is less than that of a chi-square.
        variance = max(second / count - (first / count) ** 2, 2 / len(self.scales))
        return float(np.exp(first / count + _LIMIT_DEVIATIONS * variance**0.5))

    @property
    def weights(self) -> Array:
        """One over the variance along each direction, and then over that in the others."""
        variances = self.variances + self.directions**2 @ self.floors
        rounding = 100 * np.finfo(self.directions.dtype).eps ** 2 * variances.max()
        complete = len(variances) == len(self.scales)
        return 1 / np.r_[variances + rounding, np.inf if complete else self.noise]

    @property
    def precision(self) -> Array:
        """The inverse covariance in the data's units, or of size 0 for the widest rows."""
        if len(self.directions) < len(self.scales):
            return np.zeros((0, 0))
        variances = 1 / self.weights[:-1]
        roots = (
            self.directions
            / self.scales
            / variances.clip(1e-10 * variances.max())[:, None] ** 0.5
        )
        return roots.T @ roots

    def distances(self, residuals: Array) -> Array:
        """Return squared Mahalanobis distances of complete residuals."""
        scaled = (residuals / self.scales).astype(self.directions.dtype)
        along, squared = scaled @ self.directions.T, np.sum(scaled**2, axis=1)
        return pooled_distances(along, squared, self.weights)

    def leave_one_out(self, residuals: Array) -> tuple[Array, Array]:
        """Return each value's error, and its precision, given its row's other values."""
        scaled, directions = residuals / self.scales, self.directions.astype(np.float64)
        weights, (outside,) = np.split(self.weights, [-1])
        weights = weights - outside
        pulls = outside * scaled + (scaled @ directions.T * weights) @ directions
        diagonal = (outside + weights @ directions**2).clip(1e-12 * outside)
        return self.scales * pulls / diagonal, diagonal / self.scales**2


def pooled_distances(along: Values, squared: Values, weights: Values) -> Values:
    """Return them from coordinates along the pool's directions, and squared lengths."""
    along = along**2
    return along @ weights[:-1] + weights[-1] * (squared - along.sum(axis=1)).clip(0)


def build_pool(
    stats: UnitStats,
    sample: Sample,
    bounds: Array,
    past: Pool | None,
    share: float,
    place: Arrays,
) -> Pool:
    """Pool a sample that ``stats`` includes, and that has a ``share`` of the weight."""
    residuals, units = _residuals(stats, sample), sample.units
    watches = stats.factors.shape[1] < residuals.shape[1]
    held_out = np.zeros(len(units), bool)
    if watches and not past:
        # Not from small units, whose means would suffer.
        ample = stats.counts[units] >= min(_HELD_OUT_STRIDE, np.median(stats.counts[units]))
        held_out[np.flatnonzero(ample)[_HELD_OUT_STRIDE - 1 :: _HELD_OUT_STRIDE]] = True
        # Through the means, the other rows would give the held-out ones away.
        sums = np.zeros(stats.means.shape, residuals.dtype)
        np.add.at(sums, units[held_out], residuals[held_out])
        left = stats.counts - np.bincount(units[held_out], minlength=len(sums))
        sums /= np.where(left < 1, np.inf, left)[:, None]
        residuals += sums[units]
        residuals[held_out] *= (1 - 1 / stats.counts[units[held_out], None].clip(2)) ** 0.5
    moving = moving_shares(sample.rows, bounds)
    moving = share * moving + (1 - share) * past.moving if past else moving
    used = sample._replace(rows=residuals[~held_out], units=units[~held_out])
    pool = _pooled(stats, used, moving, bounds, past, share, place)
    if not watches:
        return pool
    # In a stream, the new rows are held out of the past pool.
    judge, fresh = (past, np.full(len(units), past.judges)) if past else (pool, held_out)
    distances = judge.distances(residuals[fresh]) / sample.known_share
    logs = np.log(distances.clip(1e-10))
    sums = np.array([len(logs), logs.sum(), logs @ logs])
    return pool._replace(log_sums=sums + (1 - share) * past.log_sums if past else sums)


def scaled_axes(axes: Array, scales: Array) -> tuple[Array, Array]:
    """Return orthonormal axes in units of ``scales``, and the matrix that leads to them."""
    if not len(axes):
        return axes, np.diag(1 / scales)
    orthonormal, turn = np.linalg.qr((axes / scales).T)
    return np.ascontiguousarray(orthonormal.T, axes.dtype), turn.T


def _residuals(stats: UnitStats, sample: Sample) -> Array:
    """Return how the rows would lie around the means, had they been left out of those."""
    counts, units = stats.counts[sample.units], sample.units.copy()
    alone, filled = counts < 1.5, np.flatnonzero(stats.counts)
    if alone.any() and len(filled) > 1:
        means = stats.means[filled] - stats.means[filled[0]].astype(np.float64)
        norms, lonely = np.sum(means**2, axis=1), np.flatnonzero(alone)
        for part in gen_batches(len(lonely), max(PART_VALUES // len(filled), 64)):
            own = filled.searchsorted(units[lonely[part]]).clip(max=len(filled) - 1)
            squared = norms - 2 * means[own] @ means.T
            squared[np.arange(len(own)), own] = np.inf
            units[lonely[part]] = filled[squared.argmin(axis=1)]
    residuals = sample.rows - stats.means[units]
    lengths = np.einsum("ij,ij->i", residuals, residuals, dtype=np.float64) ** 0.5
    longest = _LONGEST_RESIDUAL * np.quantile(lengths, _USUAL_QUANTILE, method="lower")
    factors = np.where(alone, 1, counts / (counts - 1).clip(0.5)) ** 0.5
    if longest:
        factors *= longest / lengths.clip(longest)
    residuals *= factors[:, None]
    return residuals


def _pooled(
    stats: UnitStats,
    sample: Sample,
    moving: Array,
    bounds: Array,
    past: Pool | None,
    share: float,
    place: Arrays,
) -> Pool:
    """The sample's rows are residuals."""
    n_rows, n_features = sample.rows.shape
    factors = sample.rows * np.sqrt(share / n_rows)
    hidden, known_share = share * sample.hidden, share * sample.known_share
    # A unit's mean uses up one of its rows, and two lone rows may share one residual.
    count = np.sum(1 - 1 / stats.counts[sample.units].clip(2)) * sample.known_share
    columns = np.einsum("ij,ij->j", factors, factors)
    columns += np.diag(hidden) if hidden.size else 0
    added = hidden
    if past:
        roots = np.sqrt((1 - share) * past.sample_variances)[:, None]
        factors = np.vstack([factors, roots * past.directions * past.scales])
        columns += (1 - share) * past.column_variances
        count = 1 / (share**2 / count + (1 - share) ** 2 / past.n_rows)
        known_share += (1 - share) * past.known_share
        if past.hidden.size:
            hidden = (1 - share) * past.hidden + (hidden if hidden.size else 0)
    scales, floors = column_scales(stats, columns, moving, bounds)
    factors /= scales

    frame = np.zeros((0, n_features))
    if n_features > MOST_FULL_FEATURES:
        # With more axes than half of the rows, the last would be left to rounding.
        size = max(n_rows // 2, len(past.directions) if past else 1)
        frame = np.linalg.qr(sketched(factors, min(size, len(stats.leading.axes))).T)[0].T
    # Constant columns are no dimensions of the sample, and would only cost time.
    varying = np.ones(len(frame), bool) if len(frame) else columns > 0
    varying[-1] |= not varying.any()
    covariance = _gram(projected(factors, frame), varying, place)
    if not len(frame):
        if added.size:
            covariance += (added / np.outer(scales, scales))[np.ix_(varying, varying)]
        least = (columns / scales**2)[varying]
        np.fill_diagonal(covariance, np.maximum(least, np.diag(covariance)))
    found, vectors = place.fetch(*place.module.linalg.eigh(place.widest().put(covariance)))
    nulls, directions = np.zeros(np.sum(~varying)), np.zeros((len(varying), len(varying)))
    directions[np.arange(len(nulls)), ~varying] = 1
    directions[len(nulls) :, varying] = vectors.T
    directions = directions @ frame if len(frame) else directions
    values = np.r_[nulls, found.clip(0)]
    variances = np.r_[nulls, shrunk_eigenvalues(found.clip(0), count)]
    rest = max(np.sum(columns / scales**2) - values.sum(), 0) + floors.sum()
    return Pool(
        count,
        columns,
        moving,
        scales,
        floors,
        np.ascontiguousarray(directions, stats.means.dtype),
        values,
        variances,
        float(rest / max(n_features - len(values), 1)),
        hidden,
        known_share,
        _relative_sizes(
            stats.traces * stats.counts,
            (stats.counts - 1).clip(0),
            columns.sum() - np.trace(hidden),
        ),
        _noise_sizes(stats, place),
        np.zeros(3),
    )


def _gram(factors: Array, columns: Array, place: Arrays) -> Array:
    def task(rows: slice) -> Values:
        placed = place.widest().put(factors[rows].compress(columns, axis=1))
        return placed.T @ placed

    size = max(place.block_values // factors.shape[1] // 2, factors.shape[1])
    return place.fetch(reduce(add, place.map(task, len(factors), size)))[0]


def _noise_sizes(stats: UnitStats, place: Arrays) -> Array:
    """Compare the units by what is left once half of their rows have given directions."""
    if stats.factors.shape[1] == stats.means.shape[1]:
        return np.ones(len(stats.counts))

    def spectra(units: slice) -> Array:
        factors = stats.factors[units].astype(np.float64)
        return np.linalg.eigvalsh(factors @ factors.mT)[:, ::-1]

    freedom, size = (stats.counts - 1).clip(0), max(PART_VALUES // stats.factors[0].size, 1)
    main = np.concatenate([*place.map(spectra, len(freedom), size)])
    used = np.arange(main.shape[1]) < freedom[:, None] // 2
    rest = np.maximum(stats.traces - np.sum(main * used, axis=1), 1e-6 * stats.traces)
    scatters, freedom = rest * stats.counts, freedom - used.sum(axis=1)
    return _relative_sizes(scatters, freedom, scatters.sum() / max(freedom.sum(), 1e-9))


def _relative_sizes(scatters: Array, freedom: Array, usual: float) -> Array:
    """Return units' variances over the usual one, shrunk towards 1 on a log scale."""
    ratios = scatters / freedom.clip(1e-9) / max(usual, 1e-200)
    return ratios.clip(1e-12, 1e12) ** (freedom / (freedom + 1))
