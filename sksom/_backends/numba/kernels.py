"""The compiled loops that compare rows with all units.

Distances are held for one block of rows at a time, as (units, rows). With the rows
along the last axis every pass over a block vectorises, whatever the grid's shape.
"""

import math
from typing import NamedTuple

import numpy as np

from sksom._base.jit import kernel, lesser
from sksom._base.types import Array
from sksom._model.grid import Neighborhood

# Values closer than this, relatively, are tied, and the lowest unit wins. Rounding
# would otherwise choose between prototypes that have converged on the same point.
_TIE = 1e-10


class Span(NamedTuple):
    """The rows ``X[indices]``."""

    X: Array
    indices: Array
    weights: Array
    # Added to each row's squared distances. It puts a zero row at a right angle to
    # every prototype under the cosine metric.
    lift: Array


class Codebook(NamedTuple):
    """Prototypes, prepared so that one matrix product gives squared distances."""

    prototypes: Array
    center: Array
    # [-2 p, |p|^2, 1] for centred p, to meet [x, 1, |x|^2]. For missing values the middle
    # has each column's square, to meet a 1 where the row has a value.
    expanded: Array
    eps: float
    manhattan: bool  # no product gives that distance, so ``expanded`` goes unused
    root: bool  # the metric is the root of the squared distance ...
    factor: float  # ... or this multiple of it
    block: int


@kernel
def expand(prototypes: Array, center: Array, expanded: Array) -> None:
    n_features = len(center)
    for unit in range(len(prototypes)):
        norm = 0.0
        for k in range(n_features):
            value = prototypes[unit, k] - center[k]
            expanded[unit, k] = -(value + value)
            norm += value * value
        expanded[unit, n_features] = norm
        if expanded.shape[1] > n_features + 2:
            for k in range(n_features):
                expanded[unit, n_features + k] = (prototypes[unit, k] - center[k]) ** 2
        expanded[unit, -1] = 1


@kernel
def _squared_distance(
    X: Array, row: int, prototypes: Array, unit: int, manhattan: bool
) -> float:
    """Measure over the observed columns, and rescale to all."""
    n_features, total, missing = X.shape[1], X.dtype.type(0), 0
    if not manhattan:
        for k in range(n_features):
            total += (X[row, k] - prototypes[unit, k]) ** 2
        if not math.isnan(total):
            return total
    total = X.dtype.type(0)
    for k in range(n_features):
        size = abs(X[row, k] - prototypes[unit, k])
        missing += math.isnan(size)
        size = size if size > 0 else X.dtype.type(0)
        total += size * (X.dtype.type(1) if manhattan else size)
    total *= X.dtype.type(n_features / max(n_features - missing, 1))
    return total * total if manhattan else total


@kernel
def _fill_manhattan(
    X: Array, indices: Array, prototypes: Array, scratch: Array, squared: Array
) -> None:
    """Do the same for a block of rows and all units."""
    (n_units, size), n_features, zero = squared.shape, X.shape[1], X.dtype.type(0)
    columns, gains = scratch.reshape(-1, len(scratch)), np.empty(size, X.dtype)
    for lane in range(size):
        observed = 0
        for k in range(n_features):
            columns[k, lane] = X[indices[lane], k]
            observed += not math.isnan(columns[k, lane])
        gains[lane] = n_features / max(observed, 1)
    for unit in range(n_units):
        for lane in range(size):
            squared[unit, lane] = 0
        for k in range(n_features):
            value = prototypes[unit, k]
            for lane in range(size):
                step = abs(columns[k, lane] - value)
                squared[unit, lane] += step if step > zero else zero  # and not NaN
        for lane in range(size):
            squared[unit, lane] = (gains[lane] * squared[unit, lane]) ** 2


@kernel
def _expand_rows(X: Array, indices: Array, center: Array, out: Array) -> None:
    """Fill in what meets the expanded prototypes."""
    n_features, zero = len(center), X.dtype.type(0)
    masked = out.shape[1] > n_features + 2 or n_features == 1
    for lane, row in enumerate(indices):
        norm = zero
        for k in range(n_features):
            value = X[row, k] - center[k]
            out[lane, k] = zero if math.isnan(value) else value
        for k in range(n_features):
            norm += out[lane, k] * out[lane, k]
        out[lane, n_features], out[lane, -1] = 1, norm
        if masked:
            observed = 0
            for k in range(n_features):
                out[lane, n_features + k] = not math.isnan(X[row, k])
                observed += not math.isnan(X[row, k])
            gain = X.dtype.type(n_features / max(observed, 1))
            for k in range(out.shape[1]):
                out[lane, k] *= gain


@kernel
def _scratch(span: Span, codebook: Codebook) -> tuple[Array, Array]:
    """Return room for a block's rows and for its distances."""
    (n_units, width), size = codebook.expanded.shape, min(codebook.block, len(span.indices))
    return np.empty((size, width), span.X.dtype), np.empty(size * n_units, span.X.dtype)


@kernel
def _squared_block(
    span: Span, start: int, codebook: Codebook, centered: Array, buffer: Array
) -> tuple[Array, Array]:
    """Return a block's squared distances, and the norms that bound their rounding."""
    size, n_units = min(codebook.block, len(span.indices) - start), len(codebook.prototypes)
    squared = buffer[: n_units * size].reshape(n_units, size)
    norms = np.empty(size, span.X.dtype)
    if codebook.manhattan:
        _fill_manhattan(
            span.X, span.indices[start:], codebook.prototypes, centered, squared
        )
        for lane in range(size):
            norms[lane] = 0
        return squared, norms
    _expand_rows(span.X, span.indices[start : start + size], codebook.center, centered)
    for lane in range(size):
        centered[lane, -1] = norms[lane] = centered[lane, -1] + span.lift[start + lane]
    np.dot(codebook.expanded, centered[:size].T, squared)
    return squared, norms


@kernel
def _to_metric(block: Array, codebook: Codebook) -> None:
    values = block.reshape(block.size)
    zero, factor = block.dtype.type(0), block.dtype.type(codebook.factor)
    if codebook.root:
        for at in range(len(values)):
            values[at] = np.sqrt(values[at] if values[at] > zero else zero)
    else:
        for at in range(len(values)):
            values[at] = factor * (values[at] if values[at] > zero else zero)


@kernel
def _distance_block(
    span: Span, start: int, codebook: Codebook, centered: Array, buffer: Array
) -> Array:
    """Return a block's distances, with those lost to cancellation measured directly."""
    block, limits = _squared_block(span, start, codebook, centered, buffer)
    n_units, size = block.shape
    for lane in range(size):
        limits[lane] *= codebook.eps**0.4
    for unit in range(n_units):
        any_short = False
        for lane in range(size):
            any_short |= block[unit, lane] < limits[lane]
        if any_short:
            for lane in range(size):
                if block[unit, lane] < limits[lane]:
                    row = span.indices[start + lane]
                    block[unit, lane] = _squared_distance(
                        span.X, row, codebook.prototypes, unit, codebook.manhattan
                    )
    _to_metric(block, codebook)
    return block


@kernel
def _add_moments(block: Array, weights: Array, moments: Array) -> None:
    for unit in range(block.shape[0]):
        first = second = 0.0
        for lane in range(block.shape[1]):
            weighted = weights[lane] * block[unit, lane]
            first += weighted
            second += weighted * block[unit, lane]
        moments[0, unit] += first
        moments[1, unit] += second


@kernel
def _two_least(block: Array) -> tuple[Array, Array, Array]:
    """Return each column's argmin, its least value and its second least."""
    n_units, size = block.shape
    where = np.empty(size, np.int32)
    least = np.empty(size, block.dtype)
    second = np.empty(size, block.dtype)
    for lane in range(size):
        where[lane], least[lane], second[lane] = 0, np.inf, np.inf
    for unit in range(n_units):
        label = np.int32(unit)
        for lane in range(size):
            value, best = block[unit, lane], least[lane]
            second[lane] = lesser(second[lane], max(best, value))
            least[lane] = lesser(best, value)
            where[lane] = max(where[lane], np.int32(label * (value < best)))
    return where, least, second


@kernel
def _settle_tie(
    X: Array, row: int, codebook: Codebook, column: Array, limit: float, norm: float
) -> int:
    """Return the nearest of the units within ``limit``, by direct measurement."""
    bmu, to_beat = 0, np.inf
    for unit in range(len(column)):
        if column[unit] <= limit:
            squared = _squared_distance(
                X, row, codebook.prototypes, unit, codebook.manhattan
            )
            if squared < to_beat:
                bmu, to_beat = unit, squared * (1 - _TIE) - _TIE**2 * norm
    return bmu


@kernel
def _select_bmus(
    span: Span, start: int, codebook: Codebook, block: Array, norms: Array, units: Array
) -> None:
    """Fill in the nearest units of a block's rows. More than one uses up ``block``."""
    X = span.X
    rounding = max(codebook.eps * (16 + 2 * math.sqrt(X.shape[1])), _TIE)
    for rank in range(units.shape[1]):
        where, least, second = _two_least(block)
        for lane in range(len(where)):
            row, unit = span.indices[start + lane], where[lane]
            limit = least[lane] + rounding * (norms[lane] + abs(least[lane]))
            if second[lane] <= limit:
                unit = _settle_tie(X, row, codebook, block[:, lane], limit, norms[lane])
            units[start + lane, rank] = unit
            if rank + 1 < units.shape[1]:
                block[unit, lane] = np.inf


@kernel
def find_bmus(span: Span, codebook: Codebook, units: Array) -> None:
    """Fill in each row's nearest units, in order, by comparing it with all."""
    centered, buffer = _scratch(span, codebook)
    for start in range(0, len(span.indices), codebook.block):
        block, norms = _squared_block(span, start, codebook, centered, buffer)
        _select_bmus(span, start, codebook, block, norms, units)


@kernel
def sum_moments(span: Span, codebook: Codebook, moments: Array, bmus: Array) -> None:
    """Add to the sums for the moments. These take every distance, so the BMUs are free."""
    centered, buffer = _scratch(span, codebook)
    for start in range(0, len(span.indices), codebook.block):
        block, norms = _squared_block(span, start, codebook, centered, buffer)
        _select_bmus(span, start, codebook, block, norms, bmus)
        _to_metric(block, codebook)
        _add_moments(block, span.weights[start:], moments)


@kernel
def fill_squared(
    span: Span, prototypes: Array, manhattan: bool, units: Array, out: Array
) -> None:
    """Measure the squared distances from each row to some units, without cancellation."""
    X = span.X
    for at, row in enumerate(span.indices):
        for rank in range(units.shape[1]):
            # For narrow rows, a call would take longer than the plain sum.
            unit, squared = units[at, rank], X.dtype.type(0)
            for k in range(X.shape[1]):
                squared += (X[row, k] - prototypes[unit, k]) ** 2
            if manhattan or math.isnan(squared):
                squared = _squared_distance(X, row, prototypes, unit, manhattan)
            out[at, rank] = squared + span.lift[at]


@kernel
def fill_distances(span: Span, codebook: Codebook, out: Array) -> None:
    centered, buffer = _scratch(span, codebook)
    for start in range(0, len(out), codebook.block):
        block = _distance_block(span, start, codebook, centered, buffer)
        for first in range(0, block.shape[0], 8):  # tiles keep the transpose in cache
            for lane in range(block.shape[1]):
                for unit in range(first, min(first + 8, block.shape[0])):
                    out[start + lane, unit] = block[unit, lane]


@kernel
def _wrapped(position: int, length: int, periodic: bool) -> int:
    """Return the index of a position on one grid axis, or -1 beyond an edge."""
    if 0 <= position < length:
        return position
    return position % length if periodic else -1


@kernel
def _add_shifted(target: Array, source: Array, shift: int, weight: float) -> None:
    """Add ``weight * source[at + shift]`` to ``target[at]``, wherever both exist."""
    factor = target.dtype.type(weight)
    # Unsigned indices spare the test for negative ones, which would stop vectorisation.
    to, start = np.uintp(max(-shift, 0)), np.uintp(max(shift, 0))
    for at in range(np.uintp(max(len(target) - abs(shift), 0))):
        target[to + at] += factor * source[start + at]


@kernel
def convolve(neighborhood: Neighborhood, values: Array, out: Array) -> None:
    """Apply the unnormalised Gaussian to ``values``, which has a row for each unit."""
    width = values.shape[1]
    length = neighborhood.cols * width
    lines, out_lines = values.reshape(-1, length), out.reshape(-1, length)
    gathered = np.empty(length, values.dtype)
    for row in range(neighborhood.rows):
        target = out_lines[row]
        for at in range(length):
            target[at] = 0
        # Hexagonal rows an odd number of steps away are staggered against this one.
        for parity in range(1 + neighborhood.hexagonal):
            for at in range(length):
                gathered[at] = 0
            for tap, offset in enumerate(neighborhood.row_offsets):
                source = _wrapped(row + offset, neighborhood.rows, neighborhood.periodic)
                if source >= 0 and (offset & 1 == parity or not neighborhood.hexagonal):
                    _add_shifted(gathered, lines[source], 0, neighborhood.row_weights[tap])
            stagger = 1 + parity * (1 - 2 * (row & 1))
            for tap, offset in enumerate(neighborhood.col_offsets):
                shift, weight = offset * width, neighborhood.col_weights[stagger, tap]
                _add_shifted(target, gathered, shift, weight)
                if neighborhood.periodic:
                    around = shift - length if shift > 0 else shift + length
                    _add_shifted(target, gathered, around, weight)


@kernel
def find_energy_bmus(
    span: Span,
    codebook: Codebook,
    neighborhood: Neighborhood,
    scaling: Array,
    bmus: Array,
    energies: Array,
    moments: Array,
) -> None:
    """Fill in each row's argmax c and max c, and add to the sums for the moments.

    ``scaling`` holds s, o and the factor that makes a unit's Gaussian sum to 1.
    """
    n_units, dtype = len(codebook.prototypes), span.X.dtype
    centered, buffer = _scratch(span, codebook)
    smoothed = np.empty(len(buffer), dtype)
    for start in range(0, len(bmus), codebook.block):
        block = _distance_block(span, start, codebook, centered, buffer)
        size = block.shape[1]
        _add_moments(block, span.weights[start:], moments)
        for unit in range(n_units):
            selectivity, offset = scaling[0, unit], scaling[1, unit]
            for lane in range(size):
                block[unit, lane] = selectivity * block[unit, lane] - offset
        minus_c = smoothed[: n_units * size].reshape(n_units, size)
        convolve(neighborhood, block, minus_c)
        for unit in range(n_units):
            correction = scaling[2, unit]
            for lane in range(size):
                minus_c[unit, lane] *= correction
        where, least, second = _two_least(minus_c)
        for lane in range(size):
            unit, limit = where[lane], least[lane] + _TIE * abs(least[lane])
            if second[lane] <= limit:
                unit = 0
                while minus_c[unit, lane] > limit:
                    unit += 1
            bmus[start + lane] = unit
            energies[start + lane] = -least[lane]


@kernel
def widen_bounds(span: Span, bounds: Array) -> None:
    for at, row in enumerate(span.indices):
        if span.weights[at] > 0:
            for k in range(span.X.shape[1]):
                bounds[0, k] = lesser(bounds[0, k], span.X[row, k])
                bounds[1, k] = -lesser(-bounds[1, k], -span.X[row, k])
