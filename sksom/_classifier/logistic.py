"""The classifier's global model: a logistic regression with a cross-validated penalty."""

import warnings

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from sksom._base.sampling import spread_evenly
from sksom._base.types import Array
from sksom._model.principal import Linear, main_inputs
from sksom._wrapping.linear import Examples

_INVERSE_PENALTIES = 10.0 ** np.arange(-3, 4)  # tried until the Brier score rises
_MOST_DIRECTIONS = 128
_MOST_ROWS = 10_000


def fit_logistic(examples: Examples, truth: Array, folds: Array) -> tuple[Linear, Array]:
    """Return its logits, and the probabilities of the checked rows when held out."""
    inputs = main_inputs(examples.rows, examples.weights, _MOST_DIRECTIONS)
    used, checked = spread_evenly(len(truth), _MOST_ROWS), examples.checked
    points, held_out = (inputs.apply(examples.rows[rows]) for rows in (used, checked))
    codes, weights = truth[used].argmax(axis=1), examples.weights[used]
    # Each fold's model starts from its last penalty's.
    models = {f: LogisticRegression(tol=1e-3, warm_start=True) for f in np.unique(folds)}

    def logits(model: LogisticRegression, rows: Array | slice) -> Linear:
        return _logits(model, points[rows], codes[rows], weights[rows], truth.shape[1])

    least, best = np.inf, (1.0, truth[checked])
    for inverse in _INVERSE_PENALTIES:
        found = np.empty((len(checked), truth.shape[1]))
        for fold, model in models.items():
            model.C, own = inverse, folds[checked] == fold
            found[own] = logits(model, folds[used] != fold).apply(held_out[own])
        found = softmax(found, axis=1)
        if (loss := np.sum(examples.loss_weights @ (found - truth[checked]) ** 2)) > least:
            break
        least, best = loss, (inverse, found)
    slopes, offsets = logits(LogisticRegression(C=best[0], tol=1e-3), slice(None))
    return Linear(inputs.matrix @ slopes, inputs.offsets @ slopes + offsets), best[1]


def _logits(
    model: LogisticRegression, points: Array, codes: Array, weights: Array, n_classes: int
) -> Linear:
    """Classes without a row get next to no probability."""
    slopes, offsets = np.zeros((points.shape[1], n_classes)), np.full(n_classes, -50.0)
    present = np.unique(codes)
    offsets[present] = 0
    if len(present) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(points, codes, weights)
        fitted = present[-len(model.coef_) :]  # of two classes, only the second has any
        slopes[:, fitted], offsets[fitted] = model.coef_.T, model.intercept_
    return Linear(slopes, offsets)
