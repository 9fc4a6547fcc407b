"""From the scores of held-out rows to p-values and a threshold."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import rankdata

from sksom._base.types import Array

# Peaks over a threshold: an exponential tail below the 10th score, fitted to the lowest 50.
_TAIL_RANK = 10
_TAIL_SCORES = 50
_KNOTS = 200
_LONGEST_RUN = 3  # windows; a day's cycle correlates for longer, but its alarms do not


class Reference(NamedTuple):
    """The distribution of normal rows' scores: quantiles, and an exponential lower tail."""

    scores: Array  # rising
    shares: Array  # of the rows that score lower
    tail_scale: float

    @classmethod
    def from_scores(cls, scores: Array) -> Self:
        scores, n_rows = np.sort(scores), len(scores)
        first = int(np.clip(n_rows // 30, 1, _TAIL_RANK))
        ranks = np.r_[
            np.geomspace(first, n_rows, _KNOTS), np.linspace(first, n_rows, _KNOTS)
        ]
        ranks = np.unique(ranks.round().astype(np.intp))
        lowest = scores[: int(np.clip(n_rows // 10, 5, _TAIL_SCORES))]
        scale = np.sum(lowest[-1] - lowest) / max(len(lowest) - 1, 1)
        # Rounding must not push a row below the scores that it ties with.
        rounding = 1e-9 * max(abs(scores[n_rows // 2]), 1)
        knots = scores[ranks - 1] - rounding * (2 - ranks / n_rows)
        return cls(knots, ranks / (n_rows + 1), float(max(scale, rounding)))

    @classmethod
    def from_series(cls, scores: Array, window: int) -> Self:
        """Scores in order of time come in runs, and the future has its worst run to come.

        So a conformal p-value counts one more run, and not just one more row.
        """
        plain, n_rows = cls.from_scores(scores), len(scores)
        extra = min(_autocorrelation_time(scores), _LONGEST_RUN * window) - 1
        return plain._replace(
            shares=(plain.shares * (n_rows + 1) + extra) / (n_rows + 1 + extra)
        )

    def through(self, score: float, share: float) -> Self:
        """Return a distribution in which exactly this share lies below this score."""
        below = (self.scores < score) & (self.shares < share)
        above = (self.scores > score) & (self.shares > share)
        return self._replace(
            scores=np.r_[self.scores[below], score, self.scores[above]],
            shares=np.r_[self.shares[below], share, self.shares[above]],
        )

    def flagging_at_most(self, share: float, own: Array) -> Self:
        """Lower the distribution until it flags at most a share of a map's own rows.

        In discrete data many rows share a score, which one map may put just below the
        threshold of others.
        """
        limit = float(np.quantile(own, share, method="lower"))
        limit -= 1e-9 * max(abs(limit), 1)
        return self._replace(scores=self.scores + min(limit - self.quantile(share), 0))

    def p_values(self, scores: Array) -> Array:
        below = np.minimum(scores - self.scores[0], 0) / self.tail_scale
        return np.interp(scores, self.scores, self.shares) * np.exp(below)

    def quantile(self, share: float) -> float:
        below = self.tail_scale * min(np.log(share / self.shares[0]), 0)
        return float(np.interp(share, self.shares, self.scores) + below)


def _autocorrelation_time(scores: Array) -> float:
    """Return how many rows are worth one: 1 + 2 * the ranks' leading correlations."""
    ranks = rankdata(scores) - (len(scores) + 1) / 2
    sums = np.fft.irfft(abs(np.fft.rfft(ranks, 2 * len(ranks))) ** 2)[: len(ranks)]
    return 1 + 2 * float(sums[1 : np.argmax(sums <= 0)].sum() / (sums[0] or 1))


def lowest_usual(scores: Array) -> float:
    """Return the score below which a gap wider than the bulk leaves only outliers."""
    scores = np.sort(scores)
    tail = scores[: len(scores) // 10 + 1]
    bulk_width = np.quantile(scores, 0.9) - tail[-1]
    gaps = np.flatnonzero(np.diff(tail) > max(bulk_width, 1e-6 * abs(tail[-1])))
    return float(scores[gaps[-1] + 1 if len(gaps) and bulk_width else 0])


def quantile_slope(x: Array, y: Array, share: float) -> float:
    """Return the slope of the line that ``share`` of the points lie below."""

    def loss(slope: float) -> float:
        residuals = y - slope * x
        residuals -= np.quantile(residuals, share)
        return float(np.mean(residuals * (share - (residuals < 0))))

    if not np.ptp(x) or not np.ptp(y):
        return 0.0
    steepest = 2 * np.subtract(*np.quantile(y, [0.99, 0.01])) / np.std(x)
    return float(minimize_scalar(loss, bounds=(-steepest, steepest)).x)
