"""The compiled loops that condition units on the observed values of rows.

In units of its noise, a unit's scale matrix is I + L.T @ L, with a row of L for each
direction. A row needs one small system: in its missing values, or in the directions.
"""

import math

import numpy as np

from sksom._base.jit import kernel, read_only
from sksom._base.types import Array
from sksom._density.kernels import read_only_mixture
from sksom._density.missing import Conditioned
from sksom._density.mixture import Mixture


def conditioned(
    rows: Array, candidates: Array, mixture: Mixture, with_means: bool
) -> Conditioned:
    out = Conditioned(
        np.empty(candidates.shape),
        np.empty(candidates.shape),
        np.empty((*candidates.shape, rows.shape[1] * with_means)),
    )
    largest_ratio = float(np.finfo(mixture.directions.dtype).eps ** -0.35)
    # Directions are brought back from the leading axes once for each unit.
    order = np.arange(candidates.size)
    if len(mixture.axes):
        order = candidates.argsort(axis=None, kind="stable")
    given = read_only(rows), read_only(candidates), order, read_only_mixture(mixture)
    _condition(*given, largest_ratio, *out)
    return out


@kernel
def _solve(system: Array, values: Array, size: int) -> float:
    """Solve in place by Cholesky's method, and return the log-determinant."""
    log_determinant, product = 0.0, 1.0
    for i in range(size):
        for j in range(i + 1):
            total = system[i, j]
            for k in range(j):
                total -= system[i, k] * system[j, k]
            if j < i:
                system[i, j] = total * system[j, j]
            else:  # the diagonal holds reciprocals
                system[i, i] = 1 / math.sqrt(total)
                product *= total
        for k in range(i):
            values[i] -= system[i, k] * values[k]
        values[i] *= system[i, i]
        if i % 8 == 7 or i == size - 1:  # few logarithms, and no overflow
            log_determinant, product = log_determinant + math.log(product), 1.0
    for i in range(size - 1, -1, -1):
        values[i] *= system[i, i]
        for k in range(i):
            values[k] -= system[i, k] * values[i]
    return log_determinant


@kernel
def _by_missing_values(
    residual: Array,
    missing: Array,
    directions: Array,
    ratios: Array,
    scratch: Array,
    system: Array,
) -> tuple[float, float]:
    """Invert the missing values' block of the precision matrix."""
    (rank, n_features), size = directions.shape, len(missing)
    pulls, values, squared = scratch[0], scratch[1], 0.0
    columns = scratch[2:]
    for k in range(n_features):
        squared += residual[k] * residual[k]
    for r in range(rank):
        along, root = 0.0, math.sqrt(ratios[r] / (1 + ratios[r]))
        for k in range(n_features):
            along += residual[k] * directions[r, k]
        pulls[r] = root * along
        squared -= pulls[r] * pulls[r]
        for i in range(size):
            columns[i, r] = root * directions[r, missing[i]]
    for i in range(size):
        total = 0.0
        for r in range(rank):
            total += columns[i, r] * pulls[r]
        values[i] = residual[missing[i]] = total
        for j in range(i + 1):
            total = 0.0
            for r in range(rank):
                total += columns[i, r] * columns[j, r]
            system[i, j] = (i == j) - total
    log_determinant = _solve(system, values, size)
    for i in range(size):
        squared -= values[i] * residual[missing[i]]
        residual[missing[i]] = values[i]
    return max(squared, 0.0), log_determinant


@kernel
def _by_directions(
    residual: Array,
    missing: Array,
    directions: Array,
    ratios: Array,
    scratch: Array,
    system: Array,
) -> tuple[float, float]:
    """Use Woodbury's identity on the observed values."""
    rank, n_features = directions.shape
    factors, rest, loadings = scratch[0], scratch[1], scratch[2 : 2 + rank]
    log_determinant = squared = 0.0
    for r in range(rank):
        root, along = math.sqrt(ratios[r]), 0.0
        loadings[r, n_features:] = 0
        for k in range(n_features):
            loadings[r, k] = root * directions[r, k]
        for k in range(n_features):
            along += loadings[r, k] * residual[k]
        for k in missing:
            loadings[r, k] = 0
        factors[r] = along
        log_determinant -= math.log1p(ratios[r])
    np.dot(loadings, loadings.T, system)
    for r in range(rank):
        system[r, r] += 1
    log_determinant += _solve(system, factors, rank)
    for k in range(n_features):
        rest[k] = residual[k]
    for r in range(rank):
        squared += factors[r] * factors[r]
        for k in range(n_features):
            rest[k] -= factors[r] * loadings[r, k]
        scaled = factors[r] * math.sqrt(ratios[r])
        for k in missing:
            residual[k] += scaled * directions[r, k]
    for k in range(n_features):
        squared += rest[k] * rest[k]
    return squared, log_determinant


@kernel
def _condition(
    rows: Array,
    candidates: Array,
    order: Array,
    mixture: Mixture,
    largest_ratio: float,
    log_determinants: Array,
    squared: Array,
    means: Array,
) -> None:
    """Fill in the last three for each row's candidates; the means only if there is room.

    The first is the logarithm of the observed values' determinant over that of all, in
    units of the noise. Beyond ``largest_ratio`` the precision matrix is lost to rounding.
    """
    centers, scales, axes = mixture.means, mixture.scales, mixture.axes
    rank, n_features = mixture.directions.shape[1], len(scales)
    scratch, system = np.empty((rank + 2, max(n_features, rank))), np.empty((rank, rank))
    residual, ratios = np.empty(n_features), np.empty(rank)
    columns, in_columns = (
        np.empty(n_features, np.intp),
        np.empty((rank, n_features), axes.dtype),
    )
    last_row = last_unit = count = -1
    for pair in order:
        row, at = divmod(pair, candidates.shape[1])
        unit = candidates[row, at]
        if row != last_row:
            count = 0
            for k in range(n_features):
                columns[count] = k
                count += math.isnan(rows[row, k])
        if len(axes) and unit != last_unit:
            np.dot(mixture.directions[unit], axes, in_columns)
        directions = in_columns if len(axes) else mixture.directions[unit]
        missing, last_row, last_unit = columns[:count], row, unit
        for k in range(n_features):
            residual[k] = (np.float64(rows[row, k]) - centers[unit, k]) / scales[k]
        for k in missing:
            residual[k] = 0
        few, noise = count <= rank <= n_features, mixture.noise[unit]
        for r in range(rank):
            ratios[r] = mixture.variances[unit, r] / noise
            few &= ratios[r] <= largest_ratio
        if few:
            found = _by_missing_values(
                residual, missing, directions, ratios, scratch, system
            )
        else:
            found = _by_directions(residual, missing, directions, ratios, scratch, system)
        squared[row, at], log_determinants[row, at] = found[0] / noise, found[1]
        for k in range(means.shape[2]):
            means[row, at, k] = centers[unit, k] + residual[k] * scales[k]


@kernel
def fill_conditional_means(
    residuals: Array, missing: Array, precision: Array, hidden: Array
) -> None:
    """Fill in residuals under one Gaussian; add up their covariance."""
    n_features = len(precision)
    system, values = np.empty((n_features, n_features)), np.empty(n_features)
    columns, inverse = np.empty(n_features, np.intp), np.empty((n_features, n_features))
    for row in range(len(residuals)):
        size = 0
        for k in range(n_features):
            if missing[row, k]:
                columns[size], pull = k, 0.0
                for j in range(n_features):
                    pull += precision[k, j] * residuals[row, j]
                values[size] = -pull
                size += 1
                for j in range(size):
                    system[size - 1, j] = precision[k, columns[j]]
        if not math.isfinite(_solve(system, values, size)):
            continue
        for i in range(size):
            residuals[row, columns[i]] = values[i]
        # The rows of `inverse` become the columns of the inverse Cholesky factor.
        for j in range(size if len(hidden) else 0):
            for i in range(size):
                total = 1.0 * (i == j)
                for k in range(j, i):
                    total -= system[i, k] * inverse[j, k]
                inverse[j, i] = total * system[i, i]
            for i in range(j + 1):
                total = 0.0
                for k in range(j, size):
                    total += inverse[j, k] * inverse[i, k]
                hidden[columns[j], columns[i]] += total
                hidden[columns[i], columns[j]] += total * (i < j)
