"""Condition the mixture on the rows that have missing values, a part at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from sksom._backends import Rows
from sksom._backends.numba.conditioning import conditioned
from sksom._backends.stored_rows import SCRATCH_SIZE
from sksom._core.density import Mixture
from sksom._core.metric import Metric
from sksom._core.missing import Completion, complete, observed_length
from sksom._core.types import Array


def completions(
    rows: Rows, n_missing: Array, mixture: Mixture, metric: Metric, *, with_means: bool
) -> Iterator[tuple[Array, Completion, Array | None]]:
    """Yield positions and completions; on the sphere, also the observed parts' lengths."""
    incomplete, count = np.flatnonzero(n_missing), mixture.n_summed_incomplete
    n_features = mixture.means.shape[1]
    row_size = count * n_features if with_means else n_features + 8 * count
    for batch in gen_batches(len(incomplete), max(SCRATCH_SIZE // 4 // row_size, 1)):
        part, lengths = rows.take(incomplete[batch]), None
        candidates, values = part.find_bmus(mixture.means, count).units, part.to_numpy()
        if metric.spherical:
            # A direction's observed part is about as long as that of its BMU.
            lengths = observed_length(mixture.means[candidates[:, 0]], values)
            values = values * lengths
        given = conditioned(values, candidates, mixture, rows.workers, with_means)
        yield incomplete[batch], complete(mixture, values, candidates, given), lengths


def fill_missing(target: Any, at: Array, expected: Array, lengths: Array | None) -> None:
    """Fill some rows in place. With ``lengths``, ``expected`` holds directions."""
    rows = target[at].toarray() if sparse.issparse(target) else target[at]
    if lengths is not None:
        own = np.sqrt(np.nansum(rows**2, axis=1, keepdims=True))
        expected = expected * np.divide(own, lengths, np.ones_like(own), where=lengths > 0)
    row, column = np.nonzero(np.isnan(rows))
    target[at[row], column] = expected[row, column]
