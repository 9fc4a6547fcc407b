"""The main directions of weighted sums of units' scatters. A device can do the work."""

from collections.abc import Callable

import numpy as np
from sklearn.utils import gen_batches

from sksom._base.arrays import Arrays, Values, diagonals_of, in_double
from sksom._base.types import Array
from sksom._density.low_rank import compress, main_directions
from sksom._density.unit_stats import PART_VALUES, UnitStats

# In wide data a unit takes only so many factors beyond its rank, the strongest, and the
# pool is a sample of all factors.
_EXTRA_FACTORS, _POOLED_VALUES = 16, 2**21


class UnitFactors:
    """The factors of each unit's scatter, and then the pool's, gathered when needed.

    A unit has a slot for each factor of its rows, and one for each of its neighbours.
    A sum has ``sources``, which are units or the pool, and their ``shares``.
    """

    def __init__(
        self,
        stats: UnitStats,
        differences: Array,
        pairs: Array,
        scales: Array,
        pool_weights: Array,
    ) -> None:
        self._own, self._differences = stats.factors, differences
        n_units, self.rank, n_features = stats.factors.shape
        self.dtype = stats.factors.dtype
        self._scaling = (1 / scales).astype(self.dtype)
        self._weights: Array = np.ones((n_units + 1, self.rank + pairs.shape[1]))
        self._weights[:-1, : self.rank], self._weights[:-1, self.rank :] = (
            stats.counts[:, None],
            pairs,
        )
        self._strengths: Array = np.zeros(self._weights.shape)
        for part in gen_batches(n_units, max(PART_VALUES // stats.factors[0].size, 1)):
            scaled = [some[part] * self._scaling for some in (self._own, differences)]
            squares = np.hstack([np.einsum("urk,urk->ur", some, some) for some in scaled])
            self._strengths[part] = self._weights[part] * squares

        units, slots = np.nonzero(self._strengths)
        most = min(max(_POOLED_VALUES // n_features, 2 * self.rank), len(units))
        some = np.sort(np.random.default_rng(0).choice(len(units), most, replace=False))
        weights = pool_weights[units[some]] * len(units) / max(most, 1)
        self.pooled = np.zeros((0, n_features), self.dtype)
        places = self._places(units[some], slots[some], weights)
        self.pooled = compress(_gathered(self._arrays(), *places), self.rank)
        self._strengths[-1, : len(self.pooled)] = np.sum(self.pooled**2, axis=1)

    def by_matrices(
        self, sources: Array, shares: Array, diagonals: Array, rank: int, place: Arrays
    ) -> tuple[Array, Array]:
        """Return eigenvalues and vectors of the whole sums, with the given diagonals."""
        n_units, n_features = diagonals.shape
        pooled = self.pooled.astype(np.float64)
        inputs = self._own, self._differences, self._scaling, self._weights**0.5
        own, differences, scaling, roots, pool = place.send([*inputs, pooled.T @ pooled])[0]

        def decompose(units: slice) -> tuple[Values, Values]:
            used, positions = np.unique(sources[units], return_inverse=True)
            positions = positions.reshape(-1, sources.shape[1])
            parts = used[:-1], diagonals[units], shares[units], positions
            used, diagonal, mixing, positions = place.send(parts)[0]
            module = place.module
            factors = in_double(module.concatenate([own[used], differences[used]], axis=1))
            factors *= scaling
            factors *= roots[used][:, :, None]
            scatters = module.empty(
                (len(used) + 1, *pool.shape), dtype=pool.dtype, device=pool.device
            )
            module.matmul(factors.mT, factors, out=scatters[:-1])
            scatters[-1] = pool
            matrices = place.mix(mixing, positions, scatters.reshape(len(scatters), -1))
            matrices = matrices.reshape(-1, n_features, n_features)
            diagonals_of(matrices)[...] = diagonal
            values, vectors = module.linalg.eigh(matrices)
            return values[:, -rank:], vectors[..., -rank:].mT

        size = place.block_values // (2 * n_features**2)
        if place.module is np:  # enough parts for the threads
            size = min(size, max(n_units // 4 + 1, 64))
        return self._in_parts(decompose, rank, size, place)

    def by_strongest(
        self, sources: Array, shares: Array, rank: int, place: Arrays
    ) -> tuple[Array, Array]:
        """Return eigenvalues and vectors of the sums' strongest factors."""
        n_slots, arrays = self._weights.shape[-1], place.send(self._arrays())[0]
        count = min(rank + _EXTRA_FACTORS, sources.shape[1] * n_slots)

        def decompose(units: slice) -> tuple[Values, Values]:
            strength = shares[units, :, None] * self._strengths[sources[units]]
            strongest = np.argsort(-strength.reshape(len(strength), -1), axis=1)[:, :count]
            which, slots = np.divmod(strongest, n_slots)
            source, share = (
                np.take_along_axis(a[units], which, 1) for a in (sources, shares)
            )
            places = place.send(self._places(source.ravel(), slots.ravel(), share.ravel()))[
                0
            ]
            return main_directions(
                _gathered(arrays, *places).reshape(*slots.shape, -1), rank
            )

        size = place.block_values // (2 * count * len(self._scaling))
        return self._in_parts(decompose, rank, size, place)

    def _in_parts(
        self,
        decompose: Callable[[slice], tuple[Values, Values]],
        rank: int,
        size: int,
        place: Arrays,
    ) -> tuple[Array, Array]:
        n_units, _, n_features = self._own.shape
        values = np.empty((n_units, rank))
        directions = np.empty((n_units, rank, n_features), self.dtype)

        def task(units: slice) -> None:
            found, vectors = decompose(units)
            values[units], directions[units] = place.fetch(found, place.put(vectors))

        list(place.map(task, n_units, max(size, 1)))
        return values, directions

    def _arrays(self) -> list[Array]:
        """Return what `_gathered` takes the factors from."""
        n_features = len(self._scaling)
        own, differences = (
            a.reshape(-1, n_features) for a in (self._own, self._differences)
        )
        return [own, differences, self._scaling, self.pooled.astype(self.dtype)]

    def _places(self, sources: Array, slots: Array, shares: Array) -> list[Array]:
        """Return where `_gathered` finds some factors, and what it multiplies them by."""
        of_unit, n_pairs = sources < len(self._own), self._differences.shape[1]
        own, pooled = of_unit & (slots < self.rank), ~of_unit & (slots < len(self.pooled))
        pairs = of_unit & ~own
        weights = shares * self._weights[sources, slots] * (of_unit | pooled)
        return [
            own * (sources * self.rank + slots),
            np.stack(
                [np.flatnonzero(pairs), (sources * n_pairs + slots - self.rank)[pairs]]
            ),
            np.stack([np.flatnonzero(pooled), slots[pooled]]),
            np.sqrt(weights).astype(self.dtype),
        ]


def _gathered(
    arrays: list[Values], at_own: Values, at_pairs: Values, at_pool: Values, roots: Values
) -> Values:
    own, differences, scaling, pooled = arrays
    factors = own[at_own]
    factors[at_pairs[0]] = differences[at_pairs[1]]
    factors *= scaling
    factors[at_pool[0]] = pooled[at_pool[1]]
    factors *= roots[:, None]
    return factors
