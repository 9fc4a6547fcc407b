"""A block of rows before the prototypes: dense, with gaps, or sparse.

Rows and prototypes are measured from a common centre. No method reads a value back, so a
device never waits for the host.
"""

from functools import cached_property
from typing import Any

import numpy as np

from sksom._backends.arrays import Arrays, Values
from sksom._core.types import Array


class Book:
    """Prototypes in the forms that blocks need, each made once."""

    def __init__(self, prototypes: Array, center: Array, xp: Arrays) -> None:
        self.center, self.xp = center, xp
        self.placed_center = xp.put(center)
        # In the wider of both precisions, or the rows' differences would be finer.
        wider = np.promote_types(prototypes.dtype, xp.dtype)
        self.points = xp.put(np.subtract(prototypes, center, dtype=wider))
        # Rounding would choose between prototypes that have met. This lets the first win.
        step = 16 * np.finfo(np.float64).eps * (xp.dtype == np.float64)
        self.tilt = xp.put(1 + step * np.arange(len(prototypes)))
        self._expanded: dict[bool, Values] = {}

    @cached_property
    def norms(self) -> Values:
        return self.xp.module.einsum("ij,ij->i", self.points, self.points)

    def expanded(self, tilted: bool) -> Values:
        """Return [p, |p|^2, 1], which one product with [-2 x, 1, |x|^2] makes |x - p|^2."""
        if tilted not in self._expanded:
            norms = self.norms * self.tilt if tilted else self.norms
            parts = [self.points, norms, self.xp.module.ones_like(norms)]
            self._expanded[tilted] = self.xp.module.column_stack(parts)
        return self._expanded[tilted]

    @cached_property
    def squares(self) -> Values:
        return (self.points**2).T

    @cached_property
    def columns(self) -> Array:
        """For SciPy, which would otherwise copy them for every block."""
        return np.ascontiguousarray(self.points.T)


class DenseBlock:
    observed: Values = None

    def __init__(self, values: Values, book: Book, lift: Values) -> None:
        """``lift`` is added to each row's squared distances."""
        self.values, self.book, self.lift = values, book, lift

    def squared(self, *, tilted: bool = False) -> Values:
        """Return the squared distances, as (rows, units). Some may be just below 0."""
        book, ones = self.book, self.book.xp.module.ones_like(self.lift)
        norms = (self.values**2).sum(axis=1) + self.lift
        left = book.xp.module.column_stack([-2 * self.values, ones, norms])
        return left @ book.expanded(tilted).T

    def squared_to(self, units: Values) -> Values:
        """Measure the squared distance to one unit for each row, without cancellation."""
        return ((self.values - self.book.points[units]) ** 2).sum(axis=1) + self.lift

    def pulling(self, winners: Values) -> Values:
        """Return the points that the rows pull prototypes towards."""
        return self.values


class SparseBlock(DenseBlock):
    """CSR rows, measured from the origin so that they stay sparse."""

    def __init__(self, values: Any, book: Book, lift: Values) -> None:
        super().__init__(values, book, lift)
        self._norms = values.multiply(values).sum(axis=1) + lift

    def squared(self, *, tilted: bool = False) -> Values:
        squared = self.values @ self.book.columns
        squared *= -2
        squared += self.book.norms * (self.book.tilt if tilted else 1)
        squared += self._norms[:, None]
        return squared

    def squared_to(self, units: Values) -> Values:
        rows = self.values.tocoo()
        terms = rows.data.astype(np.float64) * self.book.points[units[rows.row], rows.col]
        products = np.bincount(rows.row, terms, len(units))
        squared = self._norms + self.book.norms[units] - 2 * products
        return self.book.xp.put(squared.clip(0))


class GappyBlock(DenseBlock):
    """Rows with NaN. A distance covers the observed columns, rescaled to all."""

    def __init__(self, values: Values, book: Book, lift: Values) -> None:
        known = ~book.xp.module.isnan(values)
        super().__init__(book.xp.module.where(known, values, 0), book, lift)
        self.observed = book.xp.put(known)
        self._scale = values.shape[1] / self.observed.sum(axis=1).clip(1)

    def squared(self, *, tilted: bool = False) -> Values:
        squared = self.observed @ self.book.squares
        if tilted:
            squared *= self.book.tilt
        squared -= (2 * self.values) @ self.book.points.T
        squared += (self.values**2).sum(axis=1)[:, None]
        squared *= self._scale[:, None]
        return squared

    def squared_to(self, units: Values) -> Values:
        gaps = self.values - self.observed * self.book.points[units]
        return self._scale * (gaps**2).sum(axis=1)


class GappyCosineBlock(GappyBlock):
    """Rows with NaN, of length 1 and measured from the origin.

    An angle covers the observed columns, so a prototype is cut to those and rescaled.
    """

    def squared(self, *, tilted: bool = False) -> Values:
        lengths = self._lengths(self.observed @ self.book.squares)
        cosines = self.values @ self.book.points.T / lengths
        return 2 * (self.book.tilt if tilted else 1) - 2 * cosines

    def squared_to(self, units: Values) -> Values:
        cut = self.observed * self.book.points[units]
        cosines = (self.values * cut).sum(axis=1) / self._lengths((cut**2).sum(axis=1))
        return (2 - 2 * cosines).clip(0)

    def pulling(self, winners: Values) -> Values:
        squared = (self.observed * self.book.points[winners] ** 2).sum(axis=1)
        return self.values * self._lengths(squared)[:, None]

    def _lengths(self, squared: Values) -> Values:
        return squared.clip(1e-30) ** 0.5
