"""Condition the mixture on the rows that have missing values, a part at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from sksom._backends import Rows
from sksom._backends.stored_rows import SCRATCH_SIZE
from sksom._base.types import Array
from sksom._density.conditioning import conditioned
from sksom._density.filling import MOST_MISSING, fill_residuals
from sksom._density.missing import Completion, complete
from sksom._density.mixture import Mixture
from sksom._model.metric import Metric
from sksom._model.sphere import Extent

_USUAL_UNITS = 7
_LEAST_TASK_ROWS = 128
_LEAST_EXTENT = 0.5  # of a row's observed part on the sphere, over its usual length


def completions(
    rows: Rows, n_missing: Array, mixture: Mixture, metric: Metric, *, with_means: bool
) -> Iterator[tuple[Array, Completion, Extent | None]]:
    """Yield positions and completions; on the sphere, also where the observed parts lay."""
    incomplete, count = np.flatnonzero(n_missing), mixture.n_summed_incomplete
    n_features = mixture.means.shape[1]
    row_size = count * n_features if with_means else n_features + 8 * count
    # Without the pool's precision, a filled value would look like a fault.
    watches = mixture.pool.limit < np.inf and not with_means
    precision = mixture.pool.precision if watches else np.zeros((0, 0))

    def completed(
        values: Array, candidates: Array, part: slice
    ) -> tuple[slice, Completion, Extent | None]:
        values, candidates, placed = values[part], candidates[part], None
        if metric.spherical:
            placed = _extent(values, candidates[:, 0], mixture, metric.centered)
            values = placed.given_to(values)
        found = complete(
            mixture,
            values,
            candidates,
            conditioned(values, candidates, mixture, with_means),
        )
        if precision.size:
            excess = _pooled_excess(values, candidates[:, 0], mixture, precision)
            found = Completion(
                found.log_density - excess, found.rescaled - excess, found.expected
            )
        return part, found, placed

    size = max(SCRATCH_SIZE // 4 // row_size, 1)
    for batch in gen_batches(len(incomplete), max(SCRATCH_SIZE // (n_features + count), 1)):
        some = rows.take(at := incomplete[batch])
        task = partial(
            completed, some.to_numpy(), some.find_bmus(mixture.means, count).units
        )
        for part, found, placed in rows.workers.map(
            task, len(at), min(size, max(len(at) // 2 + 1, _LEAST_TASK_ROWS))
        ):
            yield at[part], found, placed


def _pooled_excess(rows: Array, units: Array, mixture: Mixture, precision: Array) -> Array:
    """Return `Mixture.log_excess` for the observed values, where that is affordable."""
    excess, few = np.zeros(len(rows)), np.isnan(rows).sum(axis=1) <= MOST_MISSING
    if few.any():
        residuals = rows[few] - mixture.means[units[few]].astype(np.float64)
        fill_residuals(residuals, precision, with_covariance=False)
        excess[few] = mixture.log_excess(mixture.pool.distances(residuals))
    return excess


def _extent(rows: Array, bmus: Array, mixture: Mixture, centered: bool) -> Extent:
    """A BMU that is flat where a row has values would blow its other values up."""
    own, *others = (
        Extent.like(means, rows, centered=centered)
        for means in [mixture.means[bmus], *mixture.usual_means(_USUAL_UNITS)]
    )
    least = _LEAST_EXTENT * np.median([other.length for other in others], axis=0)
    return own._replace(length=np.maximum(own.length, least))


def fill_missing(
    target: Any, at: Array, expected: Array, placed: Extent | None, metric: Metric
) -> None:
    """Fill some rows in place. With ``placed``, ``expected`` holds directions."""
    rows = target[at].toarray() if sparse.issparse(target) else target[at]
    if placed is not None:
        own = Extent.of(rows, centered=metric.centered)
        directions = (expected - placed.level) / np.where(
            placed.length > 0, placed.length, np.inf
        )
        # A row without any value has no extent of its own.
        empty = np.isnan(rows).all(axis=1, keepdims=True)
        expected = np.where(empty, expected, own.given_to(directions))
    row, column = np.nonzero(np.isnan(rows))
    target[at[row], column] = expected[row, column]
