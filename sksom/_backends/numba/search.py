"""Arrange prototypes so that a search can rule most of them out, if that pays."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from sksom._backends.numba import pruning
from sksom._backends.numba.kernels import Span
from sksom._backends.stored_rows import center_of
from sksom._base.indexing import group_by_unit
from sksom._base.jit import read_only
from sksom._base.types import Array
from sksom._density.low_rank import main_directions

_WIDE = 128  # features, from which a few axes rule out more units than groups do
_AXES = 64
_LEAST_UNITS = 200
_ROWS_PER_PART = 24  # building costs a full search of these, for each group or axis
_LEAST_WORK = 2**26
_MOST_WORK = 0.5  # of a full search; an index that leaves more is dropped
_RESTING_TURNS = 3  # before the next is tried
_LLOYD_STEPS = 2
_LEAST_ROUNDING = 1e-5

# Fills in units, and any squared distances, for X[indices], and returns the work.
Search = Callable[..., float]
# Returns for each of some points the position of the nearest of others.
Nearest = Callable[[Array, Array], Array]


class Pruner:
    """Serves all batches of some rows. Whatever it decides, the BMUs are the same."""

    def __init__(self, masked: bool = False) -> None:
        """``masked`` tells that the rows lack values."""
        self._masked, self._resting = masked, 0

    def search(
        self,
        prototypes: Array,
        n_rows: int,
        count: int,
        probe: Callable[[], Span],
        nearest: Nearest,
    ) -> Search | None:
        """Build an index, and return its search if that skips enough on a few rows."""
        if not may_pay(n_rows, *prototypes.shape):
            return None
        if self._masked and prototypes.shape[1] >= _WIDE:  # such rows cannot be projected
            return None
        if self._resting:
            self._resting -= 1
            return None
        search, span = _build(read_only(prototypes), nearest, self._masked), probe()
        units = np.empty((len(span.indices), count), np.intp)
        work = search(span.X, span.indices, units)
        if work <= _MOST_WORK * len(units) * len(prototypes):
            return search
        self._resting = _RESTING_TURNS
        return None


def may_pay(n_rows: int, n_units: int, n_features: int) -> bool:
    """Tell whether there is enough to search to repay an index."""
    n_parts = _AXES if n_features >= _WIDE else n_units**0.5
    return (
        n_units >= _LEAST_UNITS
        and n_rows >= _ROWS_PER_PART * n_parts
        and n_rows * n_units * (n_features + 32) >= _LEAST_WORK
    )


def _build(prototypes: Array, nearest: Nearest, masked: bool) -> Search:
    n_features = prototypes.shape[1]
    rounding = np.finfo(prototypes.dtype).eps * (64 + 8 * math.sqrt(n_features))
    rounding = max(float(rounding), _LEAST_ROUNDING)
    if n_features >= _WIDE:
        return partial(
            _searched, pruning.search_projection, _projection(prototypes, rounding)
        )
    return partial(
        _searched, pruning.search_groups, _groups(prototypes, rounding, nearest, masked)
    )


def _searched(
    kernel: Search,
    index: tuple,
    X: Array,
    indices: Array,
    units: Array,
    squared: Array | None = None,
) -> float:
    squared = np.empty(units.shape, X.dtype) if squared is None else squared
    units[...], squared[...] = np.iinfo(units.dtype).max, np.inf
    return kernel(X, indices, index, units, squared)


def _groups(
    prototypes: Array, rounding: float, nearest: Nearest, masked: bool
) -> pruning.Balls:
    n_units, origin = len(prototypes), center_of(prototypes)
    # Steps of the golden ratio cover a grid of any shape evenly.
    picks = np.arange(round(n_units**0.5)) * (5**0.5 - 1) / 2 % 1 * n_units
    centers = prototypes[picks.astype(np.intp)]
    for step in range(_LLOYD_STEPS + 1):
        used, labels = np.unique(nearest(prototypes, centers), return_inverse=True)
        centers, (members, starts) = centers[used], group_by_unit(labels, len(used))
        offsets = prototypes - centers[labels]
        if step < _LLOYD_STEPS:
            shares = (1 / np.diff(starts))[labels[members]].astype(prototypes.dtype)
            centers = centers + csr_array((shares, members, starts)) @ offsets
    offsets, gaps = offsets[members], cdist(centers, centers).astype(prototypes.dtype)
    return pruning.Balls(
        prototypes,
        rounding,
        origin,
        _expanded(centers - origin, masked),
        centers,
        np.sqrt(np.maximum.reduceat(_squared_lengths(offsets), starts[:-1])),
        np.full_like(gaps, np.inf) if masked else gaps,
        members,
        starts,
        int(np.diff(starts).max()),
        _expanded(offsets, masked),
    )


def _projection(prototypes: Array, rounding: float) -> pruning.Projection:
    (n_units, n_features), origin = prototypes.shape, center_of(prototypes)
    centered = prototypes - origin
    n_axes = min(_AXES, n_features // 4, n_units // 6)
    # One step of the power method from prototypes all over the map finds axes enough.
    weights = centered[np.linspace(0, n_units - 1, n_axes, dtype=np.intp)] @ centered.T
    weights /= np.abs(weights).max(axis=1, keepdims=True).clip(np.finfo(weights.dtype).tiny)
    axes = main_directions((weights @ centered).astype(np.float64), n_axes)[1].T
    axes = axes.astype(prototypes.dtype)
    along = centered @ axes
    rest = _squared_lengths(centered) - _squared_lengths(along)
    return pruning.Projection(
        prototypes,
        # A root makes much of a small error, in the rows' rest and in the prototypes'.
        9 * rounding,
        origin,
        np.ascontiguousarray(np.pad(axes, [(0, 2), (0, 0)])),
        _expanded(np.column_stack([along, np.sqrt(rest.clip(0))])),
        np.arange(n_units),
    )


def _expanded(points: Array, masked: bool = False) -> Array:
    """Return [-2 p, |p|^2, 1], which one product with [x, 1, |x|^2] makes |x - p|^2."""
    squares = points**2 if masked else _squared_lengths(points)
    return np.column_stack([-2 * points, squares, np.ones(len(points), points.dtype)])


def _squared_lengths(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)
