"""How rows deviate from a fitted map: from its centre, and from their BMUs."""

import numpy as np
from sklearn.utils import gen_batches

from sksom._core.table import Table
from sksom._core.types import Array
from sksom._restmap.fitted_map import FittedMap

_BLOCK_VALUES = 2**20


def squared_from_center(fitted: FittedMap, table: Table) -> Array:
    """Return each row's squared distance from the median of the training data."""
    if table.squared_from_center is not None:
        return table.squared_from_center
    with fitted.open(fitted.imputed(table)) as rows:
        center = np.quantile(
            fitted.codebook(rows.dtype),
            [0.5],
            axis=0,
            weights=fitted.hits,
            method="inverted_cdf",
        )
        distances = rows.find_bmus(center, 1).distances[:, 0].astype(np.float64)
    return fitted.metric.as_squared_length(distances)


def feature_shares(fitted: FittedMap, table: Table) -> tuple[Array, Array]:
    """Return each feature's share of a row's residual from its BMU, and that unit."""
    with fitted.open(table) as rows:
        units = rows.find_bmus(fitted.codebook(rows.dtype), 1).units[:, 0]
        shares, positions = np.empty((len(units), fitted.n_features)), np.arange(len(units))
        for at in gen_batches(len(units), max(_BLOCK_VALUES // fitted.n_features, 1)):
            values = rows.take(positions[at]).to_numpy()
            shares[at] = fitted.mixture.feature_shares(values, units[at])
    return shares, units
