"""The compiled loop of the mixture's log-density."""

import math
from typing import Any, cast

import numpy as np

from sksom._base.jit import kernel, read_only
from sksom._base.types import Array
from sksom._density.mixture import Mixture


def read_only_mixture(mixture: Mixture) -> Mixture:
    """Return it as kernels take it, without the pool."""
    mixture = mixture._replace(pool=cast(Any, None))
    return Mixture._make(read_only(f) if isinstance(f, np.ndarray) else f for f in mixture)


@kernel
def fill_log_density(
    X: Array, indices: Array, candidates: Array, mixture: Mixture, out: Array
) -> None:
    """Sum the densities of each row's candidate units, or of all if there are none.

    This is `Mixture.log_terms`, for units that keep all their directions.
    """
    means, directions, scales = mixture.means, mixture.directions, mixture.scales
    variances, noise, degrees = mixture.variances, mixture.noise, mixture.degrees
    n_units, rank, n_features = directions.shape
    residual, scaling = np.empty(n_features), np.empty(n_features)
    for k in range(n_features):
        scaling[k] = 1 / scales[k]
    for at, row in enumerate(indices):
        largest, total = -np.inf, 0.0
        for position in range(candidates.shape[1] or n_units):
            unit = candidates[at, position] if candidates.shape[1] else position
            squared = 0.0
            for k in range(n_features):
                residual[k] = (np.float64(X[row, k]) - means[unit, k]) * scaling[k]
            for k in range(n_features):
                squared += residual[k] * residual[k]
            for r in range(rank):
                if variances[unit, r] > 0:
                    along = 0.0
                    for k in range(n_features):
                        along += residual[k] * directions[unit, r, k]
                    explained = variances[unit, r] / (variances[unit, r] + noise[unit])
                    squared -= explained * along * along
            spread = math.log1p(max(squared, 0.0) / (noise[unit] * degrees))
            value = mixture.log_peaks[unit] - (degrees + n_features) / 2 * spread
            if value > largest:
                largest, total = value, 1 + total * math.exp(largest - value)
            else:
                total += math.exp(value - largest)
        out[at] = largest + math.log(total)
