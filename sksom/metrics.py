"""Measures of a fitted map."""

import numpy as np
from numpy.typing import ArrayLike

from sksom._restmap import ReSTMap

__all__ = ["quantization_error", "topographic_error"]


def quantization_error(estimator: ReSTMap, X: ArrayLike) -> float:
    """Return the mean distance from a row to its nearest prototype."""
    return float(estimator._nearest(X, 1)[1].mean(dtype=np.float64))


def topographic_error(estimator: ReSTMap, X: ArrayLike) -> float:
    """Return the share of rows whose two nearest units do not touch on the grid."""
    units, _ = estimator._nearest(X, 2)
    return float(np.mean(~estimator._grid.touching(units[:, 0], units[:, -1])))
