"""The energy of a block of rows, and its slopes, in whole-array operations."""

import numpy as np

from sksom._backends.array.smoothing import Smoother, bands
from sksom._base.arrays import Arrays, Values
from sksom._base.types import Array
from sksom._model.energy import Objective


class BlockEnergy:
    """Its values lack ``common``, which would swallow a small s * d in single precision."""

    def __init__(self, objective: Objective, xp: Arrays, inputs: list[Values]) -> None:
        """Take what `inputs` has returned, once it has been sent."""
        self.xp, self.beta, self.hard = xp, objective.beta, objective.beta is None
        self._selectivities, offsets, *matrices = inputs
        self.smoother = Smoother(*matrices)
        taps = len(objective.neighborhood.row_offsets) * len(
            objective.neighborhood.col_offsets
        )
        # The most units that one row has a slope on.
        self.reach = (
            min(taps, len(objective.offsets)) if self.hard else len(objective.offsets)
        )
        self.common = float(objective.offsets.mean())
        self._offsets = self.smoother.average(offsets[:, None])[:, 0]
        if xp.dtype == np.float64:
            # Rounding would choose between units that tie. The tilt lets the first win.
            self._offsets -= 16 * np.finfo(np.float64).eps * xp.put(xp.arange(len(offsets)))

    @staticmethod
    def inputs(objective: Objective, dtype: np.dtype) -> list[Array]:
        scaling = objective.selectivities, objective.offsets - objective.offsets.mean()
        return [*np.array(scaling, dtype), *bands(objective.neighborhood, dtype)]

    def minus_c(self, distances: Values) -> Values:
        """Return the smoothed log-activities, negated, as (rows, units)."""
        smoothed = self.smoother.convolve_rows(distances * self._selectivities)
        smoothed *= self.smoother.corrections[:, 0]
        smoothed -= self._offsets
        return smoothed

    def best(self, distances: Values) -> tuple[Values, Values]:
        """Return argmax c and max c."""
        minus_c = self.minus_c(distances)
        values = -self.xp.module.amin(minus_c, axis=1)
        return self.xp.smallest(minus_c, 1)[:, 0], values

    def slopes(self, distances: Values) -> tuple[Values, Values, Values]:
        """Return each row's BMU, its energy, and the energy's slope by activity."""
        if self.beta is None:
            bmus, values = self.best(distances)
            return bmus, values, self.smoother.around(bmus)
        module, c = self.xp.module, -self.minus_c(distances)
        soft = module.exp(self.beta * (c - module.amax(c, axis=1)[:, None]))
        soft /= soft.sum(axis=1)[:, None]
        values = (soft * c).sum(axis=1)
        by_c = soft * (1 + self.beta * (c - values[:, None]))
        slopes = self.smoother.convolve_rows(by_c * self.smoother.corrections[:, 0])
        return c.argmax(axis=1), values, slopes
