"""Rows in a Dask array. Workers open their chunks with any other back end.

Each answer is one pass over the chunks. Parts are joined on the workers, in a fixed
tree, so the result does not depend on which worker did what, or did it again.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from sksom._backends import Assignment
from sksom._backends.engine import Engine
from sksom._backends.stored_rows import cells_beyond
from sksom._base.sampling import chances, stratified_shares
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._density.filling import Filler
from sksom._density.projection import LeadingAxes
from sksom._density.unit_stats import UnitStats
from sksom._model.activities import Moments
from sksom._model.energy import Objective, Sums

_FAN_IN = 8

Check = Callable[[Any], Table]
Read = Callable[[Any, Array | None], tuple[Table, Array]]


class _Census(NamedTuple):
    n_rows: int
    weight: float
    bounds: Array | None


class DaskRows:
    """Counts the rows when it is made. Empty chunks play no part after that."""

    def __init__(
        self,
        X: da.Array,
        weights: Any,
        engine: Callable[[], Engine],
        check: Check,
        limits: Array | None = None,
    ) -> None:
        """Each worker calls ``engine``, and so chooses among its own devices.

        Rows with a value beyond ``limits`` get the weight 0.
        """
        if weights is not None:
            X, weights = _aligned(X, weights)
        self._engine, self._read = engine, partial(_weighted, check, limits)
        blocks = X.to_delayed().ravel()
        weights = [None] * len(blocks) if weights is None else weights.to_delayed()
        self._chunks = list(zip(blocks, weights, strict=True))
        found: Sequence[_Census] = dask.compute(*self._on_chunks(_census))
        self._chunks = [
            c for c, census in zip(self._chunks, found, strict=True) if census.weight
        ]
        self._census = [census for census in found if census.weight]
        self.n_rows = sum(census.n_rows for census in found)
        self.total_weight = sum(census.weight for census in found)

    def bounds(self) -> Array:
        parts = np.array([census.bounds for census in self._census])
        return np.stack([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)])

    def sample(self, size: int, rng: np.random.Generator) -> tuple[Any, Array]:
        """Bring rows that stand for all to this process, with their weights."""
        places: list[Any] = [None] * len(self._chunks)
        totals = self.n_rows, self.total_weight
        if size < self.n_rows:
            counted = np.array([census[:2] for census in self._census])
            ends = np.cumsum(np.mean(counted / totals, axis=1))  # as in chances()
            drawn = stratified_shares(size, rng) * ends[-1]
            parts = np.split(drawn, drawn.searchsorted(ends[:-1]))
            places = [
                part - start for part, start in zip(parts, np.r_[0, ends], strict=False)
            ]
        tasks = [
            dask.delayed(_draw)(self._read, *chunk, at, *totals)
            for chunk, at in zip(self._chunks, places, strict=True)
            if at is None or len(at)
        ]
        rows, weights = zip(*dask.compute(*tasks), strict=True)
        stacked = sparse.vstack(rows) if sparse.issparse(rows[0]) else np.vstack(rows)
        shares = np.concatenate(weights)
        return stacked, shares * (self.total_weight / shares.sum())

    def ordering_sums(self, prototypes: Array, objective: Objective) -> Sums:
        return self._gather(_sums, _join_sums, "ordering_sums", prototypes, objective)[1]

    def energy_sums(self, prototypes: Array, objective: Objective) -> Sums:
        return self._gather(_sums, _join_sums, "energy_sums", prototypes, objective)[1]

    def summarize(self, prototypes: Array, stats: UnitStats, filler: Filler) -> Assignment:
        _, moments, found = self._gather(
            _summary, _join_summaries, prototypes, stats.leading, stats.steps, filler
        )
        stats.merge(found)
        return Assignment(np.empty(0, np.intp), moments)

    def _on_chunks(self, function: Callable, *arguments: Any) -> list[Any]:
        # One key, so that the arguments travel once to each worker.
        shared = dask.delayed(_Arguments(arguments), traverse=False)
        task = dask.delayed(partial(_on_chunk, function, self._engine, self._read))
        return [task(*chunk, shared) for chunk in self._chunks]

    def _gather(self, function: Callable, join: Callable, *arguments: Any) -> Any:
        parts = self._on_chunks(function, *arguments)
        while len(parts) > 1:
            groups = [parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN)]
            parts = [dask.delayed(reduce)(join, group) for group in groups]
        return parts[0].compute()


class _Arguments:
    """Hides tuples from Dask, which would look for tasks in them."""

    def __init__(self, values: tuple) -> None:
        self.values = values


def _aligned(X: da.Array, weights: Any) -> tuple[da.Array, da.Array]:
    X, weights = (
        part.copy().compute_chunk_sizes() if np.isnan(part.size) else part
        for part in (X, da.asarray(weights))
    )
    if weights.shape not in [(), X.shape[:1]]:
        raise ValueError(
            f"sample_weight has the shape {weights.shape}, but X has {len(X)} rows."
        )
    return X, da.broadcast_to(weights, X.shape[:1]).rechunk(X.chunks[:1])


def _weighted(
    check: Check, limits: Array | None, block: Any, weights: Array | None
) -> tuple[Table, Array]:
    table = check(block)
    if weights is None:
        weights = np.ones(block.shape[0])
    elif not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite, and not negative.")
    weights = np.array(table.training_weights(weights), np.float64)
    if limits is not None:
        weights[cells_beyond(table.values, limits, weights).rows] = 0
    return table, weights


def _on_chunk(
    function: Callable,
    engine: Callable[[], Engine],
    read: Read,
    block: Any,
    weights: Array | None,
    arguments: _Arguments,
) -> Any:
    if not block.shape[0]:
        return _Census(0, 0.0, None)
    table, weights = read(block, weights)
    # Dask runs a task on each core already.
    with engine()._replace(n_jobs=1).open(table, weights) as rows:
        return function(rows, weights, *arguments.values)


def _census(rows: Any, weights: Array) -> _Census:
    return _Census(int(np.count_nonzero(weights)), float(weights.sum()), rows.bounds())


def _draw(
    read: Read,
    block: Any,
    weights: Array | None,
    places: Array | None,
    n_rows: int,
    total_weight: float,
) -> tuple[Any, Array]:
    table, weights = read(block, weights)
    used = np.flatnonzero(weights)
    if places is None:
        return table.values[used], weights[used]
    odds = chances(weights[used], n_rows, total_weight)
    chosen = np.cumsum(odds)[:-1].searchsorted(places, "right")
    return table.values[used[chosen]], weights[used[chosen]] / odds[chosen]


def _sums(rows: Any, weights: Array, method: str, *arguments: Any) -> tuple[float, Sums]:
    return float(weights.sum()), getattr(rows, method)(*arguments)


def _summary(
    rows: Any,
    weights: Array,
    prototypes: Array,
    leading: LeadingAxes,
    steps: Array,
    filler: Filler,
) -> tuple:
    stats = UnitStats.empty(prototypes, leading, steps)
    return float(weights.sum()), rows.summarize(prototypes, stats, filler).moments, stats


def _join_sums(first: tuple[float, Sums], second: tuple[float, Sums]) -> tuple[float, Sums]:
    weight = first[0] + second[0]
    return weight, first[1].blend(second[1], second[0] / weight)


def _join_summaries(
    first: tuple[float, Moments, UnitStats], second: tuple[float, Moments, UnitStats]
) -> tuple:
    weight = first[0] + second[0]
    stats = first[2].copy()  # a copy: Dask may use the part again
    stats.merge(second[2])
    return weight, first[1].blend(second[1], second[0] / weight), stats
