"""Class probabilities from the labels on a map, smoothed as far as held-out labels ask."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import softmax
from sklearn.preprocessing import normalize

from sksom._base.types import Array
from sksom._classifier.logistic import fit_logistic
from sksom._clustering.unit_graph import UnitGraph
from sksom._model.blend import Blend
from sksom._model.grid import Grid
from sksom._model.principal import Linear
from sksom._restmap.observations import N_FOLDS
from sksom._wrapping.linear import BLENDED_UNITS, Examples
from sksom._wrapping.local_models import LocalModels, fit_local_models, local_inputs

# The settings that are cross-validated, from the least smoothing up.
_NEIGHBOR_VOTES = (0.5, 2, 8, 32, 128)  # the linked units' worth, in rows
_BLENDS = (1, BLENDED_UNITS)
_TREND_SHARES = (0, 0.25, 0.5, 0.75, 0.9, 0.99)  # of the linear models
_LEAST_LABELS = 30
_LEAST_KEPT = 0.1  # of a probability, whatever the local models take off


class Votes(NamedTuple):
    shares: Array  # (units, classes)
    n_blended: int = 1
    trend_share: float = 0.0
    trend: Linear | None = None  # the logits of a logistic regression
    # What the units add to its probabilities.
    inputs: Linear | None = None
    local: LocalModels | None = None

    def mixed(self, on_map: Array, rows: Any, blend: Blend) -> Array:
        if self.trend is None:
            return on_map
        linear = softmax(self.trend.apply(rows), axis=1)
        if self.inputs and self.local:
            linear = _corrected(linear, self.local.predict(self.inputs.apply(rows), blend))
        return (1 - self.trend_share) * on_map + self.trend_share * linear


def fit_votes(
    graph: UnitGraph, grid: Grid, examples: Examples, units: Array, truth: Array
) -> Votes:
    """``units`` are the examples' BMUs, and ``truth`` has a 1 at each one's class."""

    def shares(used: Array | slice, neighbor_votes: float) -> Array:
        votes = np.zeros((len(graph.hits), truth.shape[1]))
        np.add.at(votes, (graph.nodes[units[used]], codes[used]), examples.weights[used])
        spread = _spread_votes(graph, votes, neighbor_votes)[graph.nodes]
        # No class is ever impossible, though less likely than one in all rows.
        doubt = 0.1 / (len(units) + 1)
        return (1 - doubt) * spread + doubt / truth.shape[1]

    codes, checked, groups = truth.argmax(axis=1), examples.checked, examples.groups
    if groups.max() + 1 < _LEAST_LABELS or not np.ptp(codes):
        return Votes(shares(slice(None), _NEIGHBOR_VOTES[0]))
    folds = _stratified(groups, codes)
    trend, linear = fit_logistic(examples, truth, folds)
    inputs, rows = local_inputs(examples, trend), examples.rows
    residuals = truth - softmax(trend.apply(rows), axis=1)
    local, left_out = fit_local_models(inputs.apply(rows), residuals, examples, grid)
    linear = _corrected(linear, left_out)

    settings = list(itertools.product(_NEIGHBOR_VOTES, _BLENDS, _TREND_SHARES))
    losses = np.zeros((len(settings), len(checked)))
    for fold in np.unique(folds[checked]):
        out = checked[own := folds[checked] == fold]
        by_votes = {count: shares(folds != fold, count) for count in _NEIGHBOR_VOTES}
        near = Blend(*(part[out] for part in examples.blend))
        for at, (count, n_blended, share) in enumerate(settings):
            votes = by_votes[count]
            on_map = votes[units[out]] if n_blended == 1 else near.mean(votes)
            errors = (1 - share) * on_map + share * linear[own] - truth[out]
            losses[at, own] = examples.loss_weights[own] * np.sum(errors**2, axis=1)

    # The plain majority stays unless the Brier score gains more than its standard error.
    best = int(losses.mean(axis=1).argmin())
    gains = losses[0] - losses[best]
    count, n_blended, share = settings[
        best if gains.mean() > gains.std() / len(gains) ** 0.5 else 0
    ]
    final = shares(slice(None), count)
    return (
        Votes(final, n_blended, share, trend, inputs, local)
        if share
        else Votes(final, n_blended)
    )


def _stratified(groups: Array, codes: Array) -> Array:
    """Return each row's fold: that of its group, drawn within the classes."""
    first = np.unique(groups, return_index=True)[1]
    order = np.lexsort((np.random.default_rng(0).random(len(first)), codes[first]))
    return (order.argsort() % N_FOLDS)[groups]


def _corrected(probabilities: Array, corrections: Array) -> Array:
    corrected = np.maximum(probabilities + corrections, _LEAST_KEPT * probabilities)
    return corrected / corrected.sum(axis=1, keepdims=True)


def _spread_votes(graph: UnitGraph, votes: Array, neighbor_votes: float) -> Array:
    """Return each node's class shares: its own votes, and its neighbours' shares.

    Those are worth ``neighbor_votes`` rows. Below 1, they never overturn a majority.
    """
    own = votes.sum(axis=1)
    if len(votes) == 1:
        return votes / own
    neighbors = neighbor_votes * normalize(graph.matrix, norm="l1")
    system = sparse.diags_array(own + neighbor_votes) - neighbors
    return normalize(np.maximum(splu(system.tocsc()).solve(votes), 0), norm="l1")
