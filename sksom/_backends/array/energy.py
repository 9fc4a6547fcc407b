"""The energy of a block of rows, and its slopes, in whole-array operations."""

from functools import cached_property

import numpy as np

from sksom._backends.array.blocks import tilt
from sksom._backends.array.smoothing import Smoother
from sksom._base.arrays import Arrays, Values
from sksom._model.energy import Objective


class BlockEnergy:
    """Its values lack ``common``, which would swallow a small s * d in single precision."""

    def __init__(self, objective: Objective, xp: Arrays, smoother: Smoother) -> None:
        self.xp, self.beta, self.smoother = xp, objective.beta, smoother
        taps = len(objective.neighborhood.row_offsets) * len(
            objective.neighborhood.col_offsets
        )
        # The most units that one row has a slope on.
        n_units = len(objective.offsets)
        self.reach = min(taps, n_units) if self.beta is None else n_units
        self.common, self._scaling = float(objective.offsets.mean()), None
        if np.ptp(objective.offsets) or np.any(objective.selectivities != 1):
            scaling = objective.selectivities, objective.offsets - self.common
            selectivities, offsets = xp.send(np.array(scaling, xp.dtype))[0]
            self._scaling = selectivities, smoother.average(offsets[:, None])[:, 0]

    def minus_c(self, distances: Values) -> Values:
        """Return the smoothed log-activities, negated, as (rows, units)."""
        scaling = self._scaling
        smoothed = self.smoother.convolve_rows(
            distances * scaling[0] if scaling else distances
        )
        smoothed *= self._corrections
        if scaling:
            smoothed -= scaling[1]
        return smoothed

    def best(self, distances: Values) -> tuple[Values, Values]:
        """Return argmin and min of `minus_c`."""
        minus_c = self.minus_c(distances)
        return self.xp.smallest(minus_c, 1)[:, 0], self.xp.module.amin(minus_c, axis=1)

    def slopes(self, distances: Values) -> tuple[Values, Values, Values]:
        """Return each row's BMU, its energy negated, and the energy's slope by activity."""
        if self.beta is None:
            bmus, losses = self.best(distances)
            return bmus, losses, self.smoother.around(bmus)
        module, c = self.xp.module, -self.minus_c(distances)
        soft = module.exp(self.beta * (c - module.amax(c, axis=1)[:, None]))
        soft /= soft.sum(axis=1)[:, None]
        values = (soft * c).sum(axis=1)
        by_c = soft * (1 + self.beta * (c - values[:, None]))
        slopes = self.smoother.convolve_rows(by_c * self.smoother.corrections[:, 0])
        return c.argmax(axis=1), -values, slopes

    @cached_property
    def _corrections(self) -> Values:
        corrections = self.smoother.corrections[:, 0]
        return (
            corrections * tilt(len(corrections), self.xp)
            if self.xp.dtype == np.float64
            else corrections
        )
