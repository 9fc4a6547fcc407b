"""Linear maps of rows, and the one onto their principal axes."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from sksom._base.sampling import by_weight
from sksom._base.types import Array

_PCA_ROWS = 3000


class Linear(NamedTuple):
    matrix: Array
    offsets: Array

    def apply(self, rows: Any) -> Array:
        return rows @ self.matrix + self.offsets


def main_inputs(rows: Any, weights: Array, most: int) -> Linear:
    """Return up to ``most`` main directions, centred and with a mean variance of 1."""
    some = rows[by_weight(weights, min(len(weights), _PCA_ROWS))]
    mean = np.ravel(some.mean(axis=0))
    if rows.shape[1] <= most or some.shape[0] < 3 or not abs(some[1:] - some[:-1]).max():
        directions = np.eye(rows.shape[1], min(most, rows.shape[1]))
    else:
        pca = PCA(min(most, some.shape[0] - 1), random_state=0).fit(some)
        # Rounding alone would decide those without variance.
        directions = pca.components_[pca.explained_variance_ratio_ > 1e-12].T
    directions = directions / (np.sqrt(np.var(some @ directions, axis=0).mean()) or 1)
    return Linear(directions, -mean @ directions)
