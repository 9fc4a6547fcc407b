"""Distances from a block of rows to the prototypes: dense, with NaN, or sparse.

Rows and prototypes are measured from a common centre. No method reads a value back, so a
device never waits for the host.
"""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from sksom._backends.array.smoothing import Smoother
from sksom._base.arrays import Arrays, Values, in_double, module_of
from sksom._base.types import Array

_TIE = 1e-12  # relative


def tilt(n_units: int, xp: Arrays) -> Values:
    """Return factors that let the first of tied units win, and not float64's rounding."""
    return 1 + 16 * float(np.finfo(np.float64).eps) * xp.put(xp.arange(n_units))


class BlockCodebook:
    """Prototypes in the forms that blocks need, each made once."""

    is_direct = False  # whether to do without products, on the host

    def __init__(self, prototypes: Values, center: Values, xp: Arrays) -> None:
        self.center, self.xp = center, xp
        # In the wider of both precisions, or the rows' differences would be finer.
        points = (in_double(prototypes) if xp.dtype == np.float64 else prototypes) - center
        parts = [center, points]
        if module_of(points) is np:
            parts = xp.send(part.astype(xp.dtype, copy=False) for part in parts)[0]
        self.placed_center, self.points = map(xp.put, parts)

    @cached_property
    def tilt(self) -> Values:
        return tilt(len(self.points), self.xp) if self.xp.dtype == np.float64 else 1

    @cached_property
    def norms(self) -> Values:
        return self.xp.module.einsum("ij,ij->i", self.points, self.points)

    def smoothed(self, smoother: Smoother, variance_share: float) -> "BlockCodebook":
        """Return the neighbourhoods' means, with some of their variances in the norms."""
        other, points = copy.copy(self), smoother.average(self.points)
        other.points = points
        norms, squares = (
            (points**2).sum(axis=1),
            smoother.average(self.norms[:, None])[:, 0],
        )
        other.norms = norms + variance_share * (squares - norms)
        return other

    def tilted_norms(self, tilted: bool) -> Values:
        return (
            self.norms * self.tilt if tilted and self.xp.dtype == np.float64 else self.norms
        )

    @cached_property
    def squares(self) -> Values:
        return self.points.T**2

    @cached_property
    def columns(self) -> Array:
        """For SciPy, which would otherwise copy them for every block."""
        return np.ascontiguousarray(self.points.T)


class DenseBlock:
    observed: Values = None

    def __init__(self, values: Values, codebook: BlockCodebook, lift: Values) -> None:
        """``lift``, unless it is None, is added to each row's squared distances."""
        self.values, self.codebook, self.lift = values, codebook, lift

    def squared(self, *, tilted: bool = False) -> Values:
        """Return the squared distances, as (rows, units). Some may be just below 0."""
        codebook, xp = self.codebook, self.codebook.xp
        if codebook.is_direct:
            return self._squared_directly(tilted)
        own = self.lifted(xp.module.einsum("ij,ij->i", self.values, self.values))
        return xp.squared(self.values, codebook.points, codebook.tilted_norms(tilted), own)

    def _squared_directly(self, tilted: bool) -> Array:
        squared = self.lifted(cdist(self.codebook.points, self.values, "sqeuclidean"))
        if tilted:  # as in the compiled search, the first of nearly equal units wins
            sizes = squared + _TIE * np.sum(self.values**2, axis=1)
            squared += _TIE * np.arange(len(squared))[:, None] * sizes
        return np.ascontiguousarray(squared.T)

    def ranking(self) -> Values:
        """Return values that rank the units as `squared` does, for less work."""
        if type(self) is not DenseBlock or self.codebook.is_direct:
            return self.squared(tilted=True)
        codebook = self.codebook
        return codebook.xp.squared(
            self.values, codebook.points, codebook.tilted_norms(True)
        )

    def squared_to(self, units: Values) -> Values:
        """Measure the squared distance to one unit for each row, without cancellation."""
        residuals = self.values - self.codebook.points[units]
        return self.lifted(self.codebook.xp.module.einsum("ij,ij->i", residuals, residuals))

    def lifted(self, squared: Values) -> Values:
        return squared if self.lift is None else squared + self.lift

    def pulling(self, bmus: Values) -> Values:
        """Return the points that the rows pull prototypes towards."""
        return self.values


class MaskedBlock(DenseBlock):
    """Rows with NaN. A distance covers the observed columns, rescaled to all."""

    def __init__(self, values: Values, codebook: BlockCodebook, lift: Values) -> None:
        known = ~codebook.xp.module.isnan(values)
        super().__init__(codebook.xp.module.where(known, values, 0), codebook, lift)
        self.observed = codebook.xp.put(known)
        self._norms = self.lifted((self.values**2).sum(axis=1))
        self._scale = values.shape[1] / self.observed.sum(axis=1).clip(1)

    def squared(self, *, tilted: bool = False) -> Values:
        squared = self._products()
        squared *= -2
        squared += self._cut_norms() * (self.codebook.tilt if tilted else 1)
        squared += self._norms[:, None]
        squared *= self._scale[:, None]
        return squared

    def squared_to(self, units: Values) -> Values:
        residuals = self.values - self.observed * self.codebook.points[units]
        return self._scale * (residuals**2).sum(axis=1)

    def _products(self) -> Values:
        return self.values @ self.codebook.points.T

    def _cut_norms(self) -> Values:
        """Return each prototype's squared length over each row's observed columns."""
        return self.observed @ self.codebook.squares

    def _product_with(self, units: Values) -> Values:
        return (self.values * self.codebook.points[units]).sum(axis=1)

    def _cut_norm_of(self, units: Values) -> Values:
        return (self.observed * self.codebook.points[units] ** 2).sum(axis=1)


class SparseBlock(MaskedBlock):
    """CSR rows, measured from the origin so that they stay sparse.

    So that ``observed`` is sparse too, it is 1 less: -1 where missing, and else 0.
    """

    def __init__(self, values: Any, codebook: BlockCodebook, lift: Values) -> None:
        missing, layout = np.isnan(values.data), (values.indices, values.indptr)
        known = sparse.csr_array((np.where(missing, 0, values.data), *layout), values.shape)
        DenseBlock.__init__(self, known, codebook, lift)
        self.observed = sparse.csr_array(
            (-codebook.xp.put(missing), *layout), values.shape, copy=True
        )
        self.observed.eliminate_zeros()
        self._norms = self.lifted(known.multiply(known).sum(axis=1))
        self._scale = values.shape[1] / (values.shape[1] + self.observed.sum(axis=1)).clip(
            1
        )

    def squared_to(self, units: Values) -> Values:
        squared = self._norms + self._cut_norm_of(units) - 2 * self._product_with(units)
        return self.codebook.xp.put(self._scale * squared.clip(0))

    def _products(self) -> Values:
        return self.values @ self.codebook.columns

    def _cut_norms(self) -> Values:
        return self.codebook.norms + (super()._cut_norms() if self.observed.nnz else 0)

    def _product_with(self, units: Values) -> Values:
        return self._row_sums(self.values, units, 1)

    def _cut_norm_of(self, units: Values) -> Values:
        return self.codebook.norms[units] + self._row_sums(self.observed, units, 2)

    def _row_sums(self, rows: Any, units: Array, power: int) -> Array:
        entries = rows.tocoo()
        points = self.codebook.points[units[entries.row], entries.col].astype(np.float64)
        return np.bincount(entries.row, entries.data * points**power, len(units))


class MaskedCosineBlock(MaskedBlock):
    """Rows with NaN, of length 1 and measured from the origin.

    An angle covers the observed columns, so a prototype is cut to those and rescaled.
    """

    def squared(self, *, tilted: bool = False) -> Values:
        cosines = self._products() / _lengths(self._cut_norms())
        return 2 * (self.codebook.tilt if tilted else 1) - 2 * cosines

    def squared_to(self, units: Values) -> Values:
        cosines = self._product_with(units) / _lengths(self._cut_norm_of(units))
        return self.codebook.xp.put((2 - 2 * cosines).clip(0))

    def pulling(self, bmus: Values) -> Values:
        return (
            self.values * self.codebook.xp.put(_lengths(self._cut_norm_of(bmus)))[:, None]
        )


class MaskedCorrelationBlock(MaskedCosineBlock):
    """The same for rows of mean 0. A cut prototype has its own mean taken off too."""

    def squared(self, *, tilted: bool = False) -> Values:
        squared, xp = super().squared(tilted=tilted), self.codebook.xp
        # Two values correlate fully with every unit. Rounding must not choose among those.
        ranks = xp.put(xp.arange(squared.shape[1])) * (1e-3 * tilted / squared.shape[1])
        pairs = self.observed.sum(axis=1)[:, None] == 2
        return xp.module.where(pairs, 2 * xp.module.round(squared / 2) + ranks, squared)

    def pulling(self, bmus: Values) -> Values:
        return super().pulling(bmus) + self.observed * self._cut_means_of(bmus)

    def _cut_norms(self) -> Values:
        sums, norms = self.observed @ self.codebook.points.T, super()._cut_norms()
        spreads = norms - sums**2 * (self._scale / self.values.shape[1])[:, None]
        # Where a prototype is flat, rounding would leave a length to divide by.
        return self.codebook.xp.module.maximum(spreads, 16 * self._eps * norms)

    def _product_with(self, units: Values) -> Values:
        return (self.values * self._cut(units)).sum(axis=1)

    def _cut_norm_of(self, units: Values) -> Values:
        norms = (self._cut(units) ** 2).sum(axis=1)
        return self.codebook.xp.module.maximum(
            norms, 16 * self._eps * super()._cut_norm_of(units)
        )

    def _cut(self, units: Values) -> Values:
        return self.observed * (self.codebook.points[units] - self._cut_means_of(units))

    def _cut_means_of(self, units: Values) -> Values:
        sums = (self.observed * self.codebook.points[units]).sum(axis=1)
        return (sums * self._scale / self.values.shape[1])[:, None]

    @property
    def _eps(self) -> float:
        return float(np.finfo(self.codebook.xp.dtype).eps)


class ManhattanBlock(MaskedBlock):
    """Rows with or without NaN, under the Manhattan metric."""

    def squared(self, *, tilted: bool = False) -> Values:
        codebook = self.codebook
        distances = codebook.xp.manhattan(self.values, codebook.points)
        # A missing value stands at 0, from where it has added the prototype's own size.
        distances -= (1 - self.observed) @ abs(codebook.points).T
        return (self._scale[:, None] * distances) ** 2 * (codebook.tilt if tilted else 1)

    def squared_to(self, units: Values) -> Values:
        return (self._scale * abs(self._residuals(units)).sum(axis=1)) ** 2

    def pulls_by_column(
        self, strengths: Values, floor: float, reach: int
    ) -> tuple[Values, Values]:
        """Return the sums of W * x and of W, with W divided by each column's distance.

        No row pulls on more than ``reach`` units.
        """
        xp, (n_units, n_features) = self.codebook.xp, self.codebook.points.shape
        rows = xp.arange(len(strengths))
        sums: Values = 0
        for units in xp.smallest(-abs(strengths), reach).T:
            distances = abs(self._residuals(units)).clip(floor / n_features)
            mass = strengths[rows, units][:, None] * self.observed / distances
            sums += xp.sum_by(units, xp.module.hstack([mass * self.values, mass]), n_units)
        return sums[:, :n_features], sums[:, n_features:]

    def _residuals(self, units: Values) -> Values:
        return self.values - self.observed * self.codebook.points[units]


class SparseCosineBlock(MaskedCosineBlock, SparseBlock):
    """The cosine's formulas on the sparse block's products."""


def _lengths(squared: Values) -> Values:
    return squared.clip(1e-30) ** 0.5
