"""Starting prototypes and the automatic grid shape, from a sample of rows."""

import math

import numpy as np
from sklearn.utils.extmath import randomized_svd

from sksom._core.grid import Grid
from sksom._core.types import Array

_TRIMMING_ROUNDS = 4
_WILD_RADII = 20


def principal_axes(sample: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean and the two longest axes, each one standard deviation long."""
    # Wild rows would decide the axes alone. Each round can unmask a lesser kind.
    for _ in range(_TRIMMING_ROUNDS):
        shares = weights / weights.sum()
        mean = shares @ sample
        centered = sample - mean
        squared = np.einsum("ij,ij->i", centered, centered)
        usual = np.quantile(squared, 0.9, weights=shares, method="inverted_cdf")
        wild = (squared > _WILD_RADII**2 * usual) & (weights > 0)
        if not wild.any():
            break
        weights = np.where(wild, 0, weights)
    scaled = centered * np.sqrt(shares)[:, None]
    # A fixed sketch of the columns makes the result independent of the rows' order.
    _, deviations, directions = randomized_svd(
        scaled,
        2,
        n_oversamples=6,
        n_iter=3,
        power_iteration_normalizer="QR",
        transpose=False,
        random_state=0,
    )
    # The sign of the largest entry would be a coin toss on two standardised columns.
    reference = np.sqrt(np.arange(2, 2 + sample.shape[1]))
    signs = np.where(directions @ reference < 0, -1, 1)
    axes = np.zeros((2, sample.shape[1]))
    axes[: len(deviations)] = directions * (signs * deviations)[:, None]
    return mean, axes


def automatic_shape(n_rows: int, sample: Array, weights: Array) -> tuple[int, int]:
    """Return about 5 * sqrt(n_rows) units, in the proportions of the data."""
    longer, shorter = np.linalg.norm(principal_axes(sample, weights)[1], axis=1)
    aspect = longer / shorter if longer < 4 * shorter else 4.0
    n_units = min(max(5 * math.sqrt(n_rows), 16), 10_000)
    # An even number of rows suits every topology and boundary.
    rows = 2 * round(math.sqrt(n_units / aspect) / 2)
    return rows, round(n_units / rows)


def initial_prototypes(
    method: str, grid: Grid, sample: Array, weights: Array, rng: np.random.Generator
) -> Array:
    """Return prototypes on the principal plane, on random rows, or near the mean."""
    if method == "sample":
        repeat = grid.n_units > len(sample)
        return rng.choice(sample, grid.n_units, repeat, weights / weights.sum())
    mean, axes = principal_axes(sample, weights)
    if method == "random":
        size = 0.1 * np.linalg.norm(axes) / math.sqrt(len(mean))
        return mean + rng.uniform(-size, size, (grid.n_units, len(mean)))
    position = grid.coordinates()
    position -= position.mean(axis=0)
    extent = position.std(axis=0)
    position /= np.where(extent > 0, extent, 1)
    return mean + position @ (axes if grid.cols >= grid.rows else axes[::-1])
