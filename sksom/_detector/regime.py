"""A regime: one map of normal rows, with the calibration of its scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sksom._base.table import Table
from sksom._base.types import Array
from sksom._density.mixture import Mixture
from sksom._detector.calibration import Reference
from sksom._detector.remoteness import CenterGuard
from sksom._detector.residuals import squared_from_center
from sksom._detector.wander import Wander
from sksom._detector.window import Window
from sksom._input.tabular import as_checked
from sksom._restmap.fitted_map import FittedMap
from sksom._wrapping.unwrap import fitted_map

_INWARD = 0.25  # of the known range: how far into it a drifted row is brought back


class Settings(NamedTuple):
    criterion: str
    rate: float  # of false alarms, or of outliers in dirty data
    dirty: bool
    drift: bool
    window: int | None

    @property
    def in_time(self) -> bool:
        return self.drift or self.window is not None


class Scorer(NamedTuple):
    """How a map's own score becomes the detector's."""

    criterion: str
    levels: Array  # what each mode's scores are lowered by, beside its share of the rows
    unit_modes: Array | None = None  # each unit's, if there are separate modes
    # Rows that lack values find a close unit more easily, by this times `sparseness`.
    missing_slope: float = 0.0
    most_sparseness: float = np.inf  # beyond which that slope is not known
    guard: CenterGuard | None = None
    wander: Wander | None = None
    # The values at which a series' clocks are stopped, and NaN for all other columns.
    clocks: Array | None = None

    def scores(
        self, fitted: FittedMap, table: Table, past: FittedMap | None = None
    ) -> tuple[Array, Array]:
        """Return each row's score, perhaps under a map of the ``past``, and its mode."""
        table = self.steadied(past or fitted, table)
        lacking = sparseness(table).clip(max=self.most_sparseness)
        modes = self.modes(fitted, table)
        scores = self.map_scores(past or fitted, table) - self.missing_slope * lacking
        scores -= (self.levels + self.log_shares(fitted))[modes]
        if self.guard:
            squared = squared_from_center(fitted, table, self.guard.center)
            scores = self.guard.applied(scores, squared)
        return scores, modes

    def map_scores(self, fitted: FittedMap, table: Table) -> Array:
        if self.criterion == "energy":  # few columns make a distance erratic
            return fitted.energy(fitted.imputed(table))
        return fitted.log_density(table, missing="rescale")

    def modes(self, fitted: FittedMap, table: Table) -> Array:
        if self.unit_modes is None:
            return np.zeros(table.values.shape[0], np.intp)
        return self.unit_modes[fitted.find_bmus(table).units[:, 0]]

    def log_shares(self, fitted: FittedMap) -> Array:
        """Return each mode's share of the map. A rare mode is no less normal."""
        if self.unit_modes is None:
            return np.zeros(1)
        shares = np.bincount(self.unit_modes, fitted.mixture.weights, len(self.levels))
        return np.log(np.where(shares > 0, shares, 1) / shares.sum())

    def moved(self, old: FittedMap, new: FittedMap) -> "Scorer":
        """Return the same scorer for another map of the same rows."""
        if self.unit_modes is None:
            return self
        nearest = old.find_bmus(Table(new.prototypes, new.prototypes.dtype)).units[:, 0]
        moved = self._replace(unit_modes=self.unit_modes[nearest])
        return moved._replace(
            levels=self.levels + self.log_shares(old) - moved.log_shares(new)
        )

    def stopped(self, table: Table) -> Table:
        """Return the rows with constants for their clocks."""
        if self.clocks is None:
            return table
        values = np.where(np.isnan(self.clocks), table.dense(), self.clocks)
        return as_checked(values.astype(table.dtype), training=False)

    def sensors(self, table: Table) -> Array:
        """Return the values that get control charts."""
        return self.stopped(table).dense().astype(np.float64, copy=False)

    def steadied(self, fitted: FittedMap, table: Table) -> Table:
        """Return the rows as they would be, had no clock run and no column wandered off."""
        table = self.stopped(table)
        if self.wander is None:
            return table
        values = table.dense()
        filled = fitted.imputed(table).dense() if table.has_missing else values
        rows, units = map(self.wander.coordinates, (filled, fitted.mixture.means))
        known = units[fitted.hits > 0]
        offsets = rows - rows.clip(known.min(axis=0), known.max(axis=0))
        # The very end of the path has too few units to stand for the other columns.
        inward = _INWARD * np.ptp(known, axis=0)
        offsets += offsets.clip(-inward, inward)
        if self.wander.rough.any():
            # The unit that fits the rest of a row best shows where to put it.
            rough = self.wander.rough
            others = self.wander.moved(values, np.where(rough, rows, offsets))
            means = self.wander.moved(fitted.mixture.means[fitted.hits > 0], rough * known)
            with fitted.open(table._replace(values=others)) as opened:
                nearest = known[opened.find_bmus(means.astype(opened.dtype), 1).units[:, 0]]
            offsets = np.where(rough, rows - nearest, offsets)
        offsets = offsets.clip(-self.wander.allowance, self.wander.allowance)
        return table._replace(values=self.wander.moved(values, offsets))


@dataclass(frozen=True)
class Regime:
    estimator: Any  # the fitted map, perhaps at the end of a Pipeline
    scorer: Scorer
    reference: Reference
    rate: float  # the share of the reference that lies below ``offset``
    offset: float
    n_rows: int  # that it has learned from
    sparsest: float = np.inf  # the `sparseness` that its training rows went up to
    n_rows_away: int = 0  # since the stream was last in it
    surprise: float = 1.0  # the recent mean of -log p, outside episodes
    # A regime that began in a stream keeps its first rows, to be fitted anew on more.
    first_rows: Any = None
    n_rows_calibrated: int = 0
    # Whether the next density that its map builds will have another level. The former one
    # then goes on scoring, until fresh rows have shown the shift.
    relevels: bool = False
    former: Mixture | None = None
    shifts: Array | None = None
    windowing: Window | None = None  # then ``reference`` and ``offset`` serve the stream

    @property
    def fitted(self) -> FittedMap:
        fitted = fitted_map(self.estimator)
        return replace(fitted, mixture=self.former) if self.former else fitted

    @property
    def calibration(self) -> "Window | Regime":
        """What holds the `reference` and the `offset` of the detector's answers."""
        return self.windowing or self

    def at_rate(self, rate: float) -> "Regime":
        return self if rate == self.rate else self.recalibrated(rate)

    def recalibrated(self, rate: float) -> "Regime":
        window = self.windowing and self.windowing._replace(
            offset=self.windowing.reference.quantile(rate)
        )
        return replace(
            self, rate=rate, offset=self.reference.quantile(rate), windowing=window
        )

    def sensors(self, table: Table) -> Array:
        charted = self.windowing and len(self.windowing.limits.means)
        return (
            self.scorer.sensors(table) if charted else np.empty((table.values.shape[0], 0))
        )


def sparseness(table: Table) -> Array:
    """Return (d / k)^0.4 - 1 for rows with k of d values, and 0 for rows with none."""
    n_rows, n_features = table.values.shape
    if table.missing is None:
        return np.zeros(n_rows)
    observed = np.where(table.has_values, n_features - table.missing, n_features)
    return (n_features / observed) ** 0.4 - 1


def sparsest(table: Table) -> float:
    return float(np.quantile(sparseness(table), 0.9, method="higher"))


def best_regimes(regimes: list[Regime], table: Table) -> tuple[Array, Array]:
    """Return the regime in which each row is most normal, and its own score there."""
    scores = np.array([r.scorer.scores(r.fitted, table)[0] for r in regimes])
    return most_normal(scores, [regime.offset for regime in regimes])


def by_regime(
    regimes: list[Regime], answer: Callable[[Regime, Table], Array], table: Table
) -> Array:
    """Answer for each row's features in the regime where the row is most normal."""
    if len(regimes) == 1:
        return answer(regimes[0], table)
    best, result = best_regimes(regimes, table)[0], np.empty(table.values.shape)
    for at in np.unique(best):
        result[best == at] = answer(regimes[at], table.take(best == at))
    return result


def standardized(regimes: list[Regime], best: Array, scores: Array) -> Array:
    return np.choose(
        best, [r.windowing.standardized(scores) for r in regimes if r.windowing]
    )


def window_scores(regimes: list[Regime], table: Table, best: Array, scores: Array) -> Array:
    """Return each regime's, from the rows' own scores in their ``best`` regimes."""
    standard = standardized(regimes, best, scores)
    return np.array(
        [r.windowing.scores(standard, r.sensors(table)) for r in regimes if r.windowing]
    )


def answers(regimes: list[Regime], table: Table) -> tuple[Array, Array]:
    """Return the same as `best_regimes`, but by the windows if there are any."""
    best, scores = best_regimes(regimes, table)
    if not regimes[0].windowing:
        return best, scores
    offsets = [regime.calibration.offset for regime in regimes]
    return most_normal(window_scores(regimes, table, best, scores), offsets)


def most_normal(scores: Array, offsets: list[float]) -> tuple[Array, Array]:
    """Pick for each row the regime whose score is the farthest above its offset."""
    best = np.argmax(scores.T - offsets, axis=1)
    return best, scores[best, np.arange(len(best))]


def p_values_in(regimes: list[Regime], best: Array, scores: Array) -> Array:
    return np.choose(best, [r.calibration.reference.p_values(scores) for r in regimes])
