"""Class probabilities from the labels on a map, smoothed as far as held-out labels ask."""

import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from sksom._base.sampling import spread_evenly
from sksom._base.types import Array
from sksom._clustering.grouping import UnitGraph
from sksom._wrapping.linear import BLENDED_UNITS, Blend, Linear, main_inputs

# The settings that are cross-validated, from the least smoothing up.
_NEIGHBOR_VOTES = (0.5, 2, 8, 32, 128)  # the linked units' worth, in rows
_BLENDS = (1, BLENDED_UNITS)
_TREND_SHARES = (0, 0.25, 0.5, 0.75, 0.9)  # of a logistic regression on all rows
_N_FOLDS = 5
_LEAST_LABELS = 30
_CHECKED_ROWS = 10_000
_MOST_DIRECTIONS = 64


class Votes(NamedTuple):
    shares: Array  # (units, classes)
    n_blended: int = 1
    trend_share: float = 0.0
    trend: Linear | None = None  # the logits of the logistic regression

    def mixed(self, on_map: Array, rows: Any) -> Array:
        if self.trend is None:
            return on_map
        trend = softmax(self.trend.apply(rows), axis=1)
        return (1 - self.trend_share) * on_map + self.trend_share * trend


def fit_votes(
    graph: UnitGraph, units: Array, blend: Blend, rows: Any, codes: Array, n_classes: int
) -> Votes:
    """The arrays hold the labelled rows: their BMUs, blends, values and classes."""

    def shares(used: Array, neighbor_votes: float) -> Array:
        votes = np.zeros((len(graph.units), n_classes))
        np.add.at(votes, (graph.nodes[units[used]], codes[used]), 1)
        spread = _spread_votes(graph, votes, neighbor_votes)[graph.nodes]
        # No class is ever impossible, though less likely than one in all rows.
        doubt = 0.1 / (votes.sum() + 1)
        return (1 - doubt) * spread + doubt / n_classes

    every = np.ones(len(codes), bool)
    if len(codes) < _LEAST_LABELS or n_classes < 2:
        return Votes(shares(every, _NEIGHBOR_VOTES[0]))
    checked = spread_evenly(len(codes), _CHECKED_ROWS)
    inputs, folds = main_inputs(rows, _MOST_DIRECTIONS), np.full(len(codes), -1)
    order = np.lexsort((np.random.default_rng(0).random(len(checked)), codes[checked]))
    folds[checked[order]] = np.arange(len(checked)) % _N_FOLDS

    def trend(used: Array) -> Linear:
        return _logistic(inputs, rows[np.flatnonzero(used)], codes[used], n_classes)

    settings = list(itertools.product(_NEIGHBOR_VOTES, _BLENDS, _TREND_SHARES))
    losses = np.zeros((len(settings), len(checked)))
    for fold in range(_N_FOLDS):
        out, columns = np.flatnonzero(folds == fold), folds[checked] == fold
        linear = softmax(trend((folds >= 0) & (folds != fold)).apply(rows[out]), axis=1)
        by_votes = {count: shares(folds != fold, count) for count in _NEIGHBOR_VOTES}
        near = Blend(blend.units[out], blend.weights[out])
        for at, (count, n_blended, share) in enumerate(settings):
            on_map = (
                by_votes[count][units[out]]
                if n_blended == 1
                else near.mean(by_votes[count])
            )
            errors = (1 - share) * on_map + share * linear
            errors[np.arange(len(out)), codes[out]] -= 1
            losses[at, columns] = np.sum(errors**2, axis=1)

    # The plain majority stays unless the Brier score gains more than its standard error.
    best = int(losses.mean(axis=1).argmin())
    gains = losses[0] - losses[best]
    count, n_blended, share = settings[
        best if gains.mean() > gains.std() / len(gains) ** 0.5 else 0
    ]
    return Votes(
        shares(every, count), n_blended, share, trend(folds >= 0) if share else None
    )


def _spread_votes(graph: UnitGraph, votes: Array, neighbor_votes: float) -> Array:
    """Return each node's class shares: its own votes, and its neighbours' shares.

    Those are worth ``neighbor_votes`` rows. Below 1, they never overturn a majority.
    """
    own = votes.sum(axis=1)
    if len(votes) == 1:
        return votes / own
    neighbors = neighbor_votes * normalize(graph.connected(), norm="l1")
    system = sparse.diags_array(own + neighbor_votes) - neighbors
    return normalize(np.maximum(splu(system.tocsc()).solve(votes), 0), norm="l1")


def _logistic(inputs: Linear, rows: Any, codes: Array, n_classes: int) -> Linear:
    """Return logits for all classes; those without a row get next to no probability."""
    slopes, offsets = np.zeros((len(inputs.offsets), n_classes)), np.full(n_classes, -50.0)
    present = np.unique(codes)
    offsets[present] = 0
    if len(present) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(tol=1e-3).fit(inputs.apply(rows), codes)
        fitted = present[-len(model.coef_) :]  # of two classes, only the second has any
        slopes[:, fitted], offsets[fitted] = model.coef_.T, model.intercept_
    return Linear(inputs.matrix @ slopes, inputs.offsets @ slopes + offsets)
