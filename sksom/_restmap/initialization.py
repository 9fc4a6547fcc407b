"""Starting prototypes and the automatic grid shape, from a sample of rows."""

import math
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sksom._base.centering import centered, squared_from
from sksom._base.types import Array
from sksom._input.checks import exceeded_limit
from sksom._model.grid import Grid

_TRIMMING_ROUNDS = 4
_EXTREME_RADII = 20


def principal_axes(sample: Any, weights: Array) -> tuple[Array, Array]:
    """Return the mean and the two longest axes, each one standard deviation long."""
    # Extreme rows would decide the axes alone. Each round can unmask a lesser kind.
    for _ in range(_TRIMMING_ROUNDS):
        shares = weights / weights.sum()
        mean = shares @ sample
        squared = squared_from(mean, sample)
        usual = np.quantile(squared, 0.9, weights=shares, method="inverted_cdf")
        extreme = (squared > _EXTREME_RADII**2 * usual) & (weights > 0)
        if not extreme.any():
            break
        weights = np.where(extreme, 0, weights)
    roots = np.sqrt(shares)
    scaled = (
        centered(sample, mean, roots)
        if issparse(sample)
        else (sample - mean) * roots[:, None]
    )
    deviations, directions = _two_main_directions(scaled)
    # The sign of the largest entry would be a coin toss on two standardised columns.
    reference = np.sqrt(np.arange(2, 2 + sample.shape[1]))
    signs = np.where(directions @ reference < 0, -1, 1)
    axes = np.zeros((2, sample.shape[1]))
    axes[: len(deviations)] = directions * (signs * deviations)[:, None]
    return mean, axes


def _two_main_directions(rows: Any) -> tuple[Array, Array]:
    """A randomised SVD. scikit-learn's takes no operator, and sparse rows need one."""
    # A fixed sketch of the columns makes the result independent of the rows' order.
    sketch = np.random.RandomState(0).normal(size=(rows.shape[1], 8))
    for _ in range(3):
        sketch = np.linalg.qr(rows.T @ np.linalg.qr(rows @ sketch)[0])[0]
    projected = (rows.T @ np.linalg.qr(rows @ sketch)[0]).T
    _, deviations, directions = np.linalg.svd(projected, full_matrices=False)
    return deviations[:2], directions[:2]


def mean_imputed(sample: Any, weights: Array, bounds: Array) -> Any:
    """Fill missing values with the column's mean, or else the middle of its range."""
    if not (missing := np.isnan(sample.data if issparse(sample) else sample)).any():
        return sample
    filled = sample.copy()
    values = filled.data if issparse(sample) else filled
    places = filled.tocoo().coords if issparse(sample) else np.indices(sample.shape)
    rows, columns = places[0][missing], places[1][missing]
    values[missing] = 0
    observed = weights.sum() - np.bincount(columns, weights[rows], sample.shape[1])
    means = bounds.mean(axis=0, dtype=np.float64)
    np.divide(weights @ filled, observed, out=means, where=observed > 1e-9 * weights.sum())
    values[missing] = means[columns]
    return filled


def automatic_size(n_rows: int) -> float:
    return min(max(5 * math.sqrt(n_rows), 16), 10_000)


def automatic_shape(n_rows: int, sample: Any, weights: Array) -> tuple[int, int]:
    """Return about 5 * sqrt(n_rows) units, in the proportions of the data."""
    longer, shorter = np.linalg.norm(principal_axes(sample, weights)[1], axis=1)
    aspect = longer / shorter if longer < 4 * shorter else 4.0
    n_units = automatic_size(n_rows)
    # An even number of rows suits every topology and boundary.
    rows = 2 * round(math.sqrt(n_units / aspect) / 2)
    while rows > 2 and exceeded_limit(rows, round(n_units / rows), sample.shape[1]):
        rows, n_units = rows - 2, n_units * (1 - 2 / rows) ** 2
    return rows, round(n_units / rows)


def initial_prototypes(
    method: str, grid: Grid, sample: Any, weights: Array, rng: np.random.Generator
) -> Array:
    """Return prototypes on the principal plane, on random rows, or near the mean."""
    if method == "sample":
        repeat = grid.n_units > len(weights)
        rows = sample[
            rng.choice(len(weights), grid.n_units, repeat, weights / weights.sum())
        ]
        return rows.toarray() if issparse(rows) else rows
    mean, axes = principal_axes(sample, weights)
    if method == "random":
        size = 0.1 * np.linalg.norm(axes) / math.sqrt(len(mean))
        return mean + rng.uniform(-size, size, (grid.n_units, len(mean)))
    position = grid.coordinates()
    position -= position.mean(axis=0)
    extent = position.std(axis=0)
    position /= np.where(extent > 0, extent, 1)
    return mean + position @ (axes if grid.cols >= grid.rows else axes[::-1])
