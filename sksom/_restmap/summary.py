"""What a map knows of its rows beyond the prototypes, and how new rows add to it."""

from typing import NamedTuple

import numpy as np

from sksom._backends import Assignment
from sksom._backends.array.host import NumpyArrays
from sksom._backends.stored_rows import SCRATCH_SIZE, StoredRows
from sksom._base.types import Array
from sksom._density.covariances import estimate_covariances
from sksom._density.filling import Filler, completed, em_is_affordable
from sksom._density.missing import placed_like
from sksom._density.mixture import Mixture, build_mixture
from sksom._density.pool import Pool, Sample, build_pool
from sksom._density.projection import LeadingAxes
from sksom._density.unit_stats import UnitStats
from sksom._model.metric import Metric
from sksom._restmap.row_sample import RowSample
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
    metric: Metric
    codebook: Array
    bounds: Array

    def anew(
        self, leading: LeadingAxes, some: Array, units: Array
    ) -> tuple[Summary, Assignment]:
        """``some`` are distinct rows, and ``units`` their BMUs."""
        stats = UnitStats.empty(self.codebook, leading, self.data.steps)
        rows = self._placed(some, units)
        filler = Filler.plain(self.codebook)
        if self.data.rows.has_missing and em_is_affordable(rows):
            filler = Filler.fit(rows, units, self.codebook)
        assignment = self.data.whole.summarize(self.codebook, stats, filler)
        mixture = self._mixture(stats, completed(rows, units, filler), None, 1.0)
        return Summary(stats, mixture, Backlog.empty()), assignment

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

        waiting = np.concatenate([self.codebook[:0], *batches], dtype=rows.dtype)
        stats, pool, lacking = past.stats, past.mixture.pool, bool(np.isnan(waiting).any())
        some, bmus = RowSample(self.data, len(self.codebook)).dense(self.codebook)
        units = np.r_[bmus[:, 0], labels]
        some = self._placed(np.vstack([some, waiting]), units)
        filler = Filler.plain(self.codebook)
        if (rows.has_missing or lacking) and em_is_affordable(some):
            filler = Filler(stats.means, pool.precision)
        sample = completed(some, units, filler)
        weight = self.data.sampler.total_weight + weights.sum()
        share, leading = weight / (weight + stats.weights.sum()), stats.leading
        if len(leading.axes):
            mean = past.mixture.weights @ stats.means
            leading = leading.blended((sample.rows - mean).astype(rows.dtype), share)

        stats = stats.turned(leading, rows.dtype)
        common = rows.dtype, self.metric, rows.workers, weights, None, lacking
        StoredRows(waiting, *common).absorb(labels, stats, filler)
        new = rows.summarize(self.codebook, stats, filler).labels
        stats.means[stats.counts == 0] = self.codebook[stats.counts == 0]
        mixture = (
            past.mixture if same_density else self._mixture(stats, sample, pool, share)
        )
        return Summary(stats, mixture, Backlog.empty()), new

    def _mixture(
        self, stats: UnitStats, sample: Sample, past: Pool | None, share: float
    ) -> Mixture:
        rows = self.data.rows
        host = NumpyArrays(rows.dtype, rows.workers)
        place = rows.place if len(stats.leading.axes) else host
        pool = build_pool(stats, sample, self.bounds, past, share, place)
        covariances = estimate_covariances(stats, pool, self.metric, rows.place, host)
        return build_mixture(stats, pool, covariances)

    def _placed(self, rows: Array, units: Array) -> Array:
        if not (self.metric.spherical and np.isnan(rows).any()):
            return rows
        return placed_like(self.codebook[units], rows, self.metric)
