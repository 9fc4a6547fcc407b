"""What a map knows of its rows beyond the prototypes, and how new rows add to it."""

from typing import NamedTuple

import numpy as np

from sksom._backends import Assignment
from sksom._backends.array.host import NumpyArrays
from sksom._backends.stored_rows import SCRATCH_SIZE, StoredRows
from sksom._base.types import Array
from sksom._density.covariances import estimate_covariances
from sksom._density.mixture import Mixture, build_mixture, unit_means
from sksom._density.packing import Packed, pack
from sksom._density.unit_stats import UnitStats
from sksom._model.grid import Grid
from sksom._model.metric import Metric
from sksom._restmap.training_data import TrainingData

# A stream's density is rebuilt once 1% of the rows that it remembers are new.
_STALE_SHARE = 0.01


class Backlog(NamedTuple):
    """A stream's latest rows. They join the statistics when the density next needs them."""

    batches: list[Array]
    labels: Array
    weights: Array

    @classmethod
    def empty(cls) -> "Backlog":
        return cls([], np.zeros(0, np.intp), np.zeros(0))


class Summary(NamedTuple):
    stats: UnitStats
    mixture: Mixture
    packed: Packed | None
    backlog: Backlog

    @property
    def hits(self) -> Array:
        """The weight of each unit's rows."""
        if not self.backlog.batches:
            return self.stats.weights
        waiting = np.bincount(
            self.backlog.labels, self.backlog.weights, len(self.stats.weights)
        )
        return self.stats.weights + waiting

    def faded(self, retention: float, steps: Array) -> "Summary":
        backlog = self.backlog._replace(weights=retention * self.backlog.weights)
        return self._replace(stats=self.stats.faded(retention, steps), backlog=backlog)

    def outlasts(self, n_rows_before: int, n_rows: int) -> bool:
        """Tell whether the density will do after some more rows. Building it is slow."""
        period = max(int(_STALE_SHARE * self.stats.counts.sum()), 1)
        return n_rows_before % period + n_rows < period


class Summarizer(NamedTuple):
    """Sums up the rows of one call, for a map that has been trained on them."""

    data: TrainingData
    grid: Grid
    metric: Metric
    codebook: Array
    bounds: Array

    def anew(self, *, compact: bool) -> tuple[Summary, Assignment]:
        stats = UnitStats.empty(
            self.codebook, self.bounds, self.data.steps, self.data.sparse
        )
        assignment = self.data.whole.summarize(self.codebook, stats)
        mixture, packed = self._mixture(stats), None
        if compact:
            host = NumpyArrays(self.codebook.dtype, self.data.rows.workers)
            stats, packed = pack(stats, mixture, host)
        return Summary(stats, mixture, packed, Backlog.empty()), assignment

    def added_to(self, past: Summary, *, same_density: bool) -> tuple[Summary, Array]:
        """Return a stream's summary after these rows, and their BMUs."""
        rows, (batches, labels, weights) = self.data.rows, past.backlog
        size = (len(labels) + rows.n_rows) * self.codebook.shape[1]
        if same_density and size <= SCRATCH_SIZE:
            new = rows.find_bmus(self.codebook, 1).units[:, 0]
            used, new_weights = self.data.sampler.draw(rows.n_rows)
            backlog = Backlog(
                [*batches, rows.take(used).to_numpy()],
                np.concatenate([labels, new[used]]),
                np.concatenate([weights, new_weights]),
            )
            return past._replace(backlog=backlog), new

        stats = (
            past.packed.restored(past.stats, past.mixture) if past.packed else past.stats
        )
        stats = stats.widened(self.bounds, self.codebook.dtype)
        if batches:
            X = np.concatenate(batches)
            waiting = StoredRows(
                X,
                rows.dtype,
                self.metric,
                rows.workers,
                weights,
                None,
                bool(np.isnan(X).any()),
            )
            waiting.absorb(labels, self.codebook, stats)
        new = rows.summarize(self.codebook, stats).labels
        mixture = past.mixture if same_density else self._mixture(stats)
        return Summary(stats, mixture, None, Backlog.empty()), new

    def _mixture(self, stats: UnitStats) -> Mixture:
        means, place = unit_means(stats, self.codebook), self.data.rows.place
        covariances = estimate_covariances(stats, means, self.grid, self.bounds, place)
        return build_mixture(stats, means, covariances)
