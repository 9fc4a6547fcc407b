"""How the neighbourhood radius shrinks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Schedule:
    """A radius that falls from ``start`` to ``end``, by the clock or by the energy."""

    kind: str
    start: float
    end: float
    # For the kind "energy" only.
    plateau_tol: float = 0.0
    plateau_window: int = 1
    decay: float = 1.0

    def radius(
        self, progress: float, radii: Sequence[float], energies: Sequence[float]
    ) -> float:
        """Return the next radius; ``progress`` is 0 at t_0 and 1 at t_inf."""
        if self.kind == "energy":
            if progress <= 0 or not radii:
                return self.start
            stationary = self._stationary(energies)
            radius = radii[-1] * (self.decay if stationary else 1)
            return radius if radius > self._target else self.end
        if progress >= 1 or self.start == self.end:
            return self.end
        progress = max(progress, 0)
        if self.kind == "linear":
            return self.start + progress * (self.end - self.start)
        return self.start * (self._target / self.start) ** progress

    @property
    def _target(self) -> float:
        # A decay never gets to 0, so it aims at a radius that reaches no neighbour.
        return self.end or min(0.1, self.start)

    def _stationary(self, energies: Sequence[float]) -> bool:
        """Compare the last window's gain with the gain since the start (eq. 27)."""
        window = self.plateau_window
        if len(energies) <= window:
            return False
        recent = np.array(energies[-10 * window :])
        now, before = self._smoothed(recent), self._smoothed(recent[:-window])
        return now - before <= self.plateau_tol * abs(now - energies[0])

    def _smoothed(self, energies: np.ndarray) -> float:
        age = np.arange(len(energies))[::-1]
        return float(np.average(energies, weights=(1 - 1 / self.plateau_window) ** age))
