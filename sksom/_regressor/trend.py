"""The regressor's global model: a ridge regression, which may undo compressed tails."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.preprocessing import normalize
from sklearn.utils.sparsefuncs import mean_variance_axis

from sksom._base.types import Array
from sksom._encoding.scaling import Scaling
from sksom._model.principal import Linear
from sksom._wrapping.linear import Examples

# In units of a feature's mean variance.
_PENALTIES = np.logspace(-6, 4, 21)
# Leaving out single rows takes a matrix of the table's shorter side, squared.
_MOST_EXACT_SIDE = 3000
_LEAST_TAIL_GAIN = 0.05  # of the squared error that the linear model leaves


class Tail(NamedTuple):
    """What `TableEncoder` took off a skewed column, for a target that is linear in it."""

    column: int
    scaling: Scaling
    slopes: Array

    def feature(self, rows: Any) -> Array:
        values = rows[:, [self.column]]
        return self.scaling.cut_off(values.toarray() if issparse(values) else values)

    def apply(self, rows: Any) -> Array:
        return self.feature(rows) * self.slopes


def fit_trend(examples: Examples, targets: Array) -> tuple[Linear, list[Tail]]:
    rows, trend = examples.rows, _ridge(examples.rows, targets, examples)
    tails = [] if issparse(rows) else _telling_tails(examples, targets - trend.apply(rows))
    if not tails:
        return trend, []
    extended = np.hstack([rows, *(tail.feature(rows) for tail in tails)])
    matrix, offsets = _ridge(extended, targets, examples)
    matrix, slopes = np.vsplit(matrix, [rows.shape[1]])
    tails = [tail._replace(slopes=own) for tail, own in zip(tails, slopes, strict=True)]
    return Linear(matrix, offsets), tails


def _telling_tails(examples: Examples, residuals: Array) -> list[Tail]:
    """Return those that lower the error of rows that are left out, each with its copies."""
    weights, tails, groups = examples.weights, [], examples.groups
    members = csr_array((weights, (groups, np.arange(len(groups)))))
    for column, values in enumerate(examples.rows.T):
        if (scaling := Scaling.behind(values, weights)) is None:
            continue
        feature = scaling.cut_off(values[:, None])
        # The column's own slope has made up for some of its tail.
        line = np.c_[values, np.ones(len(values))]
        feature -= (
            line @ np.linalg.lstsq(line.T * weights @ line, line.T * weights @ feature)[0]
        )
        pulls, sizes = members @ (feature * residuals), members @ feature**2
        slopes = (pulls.sum(axis=0) - pulls) / (sizes.sum() - sizes).clip(1e-12)
        errors = weights @ (residuals - feature * slopes[groups]) ** 2
        if np.any(errors < (1 - _LEAST_TAIL_GAIN) * (weights @ residuals**2)):
            tails.append(Tail(column, scaling, np.zeros(0)))
    return tails


def _ridge(rows: Any, targets: Array, examples: Examples) -> Linear:
    weights, groups = examples.weights, examples.groups
    variances = mean_variance_axis(rows, 0)[1] if issparse(rows) else rows.var(axis=0)
    if groups.max() < 2 or not variances.any():
        mean = np.average(targets, 0, weights)
        return Linear(np.zeros((rows.shape[1], targets.shape[1])), mean)
    exact = min(rows.shape) <= _MOST_EXACT_SIDE
    penalties = variances.mean() * (_PENALTIES if exact else _PENALTIES[10::2])
    ridge = RidgeCV(penalties, cv=None if exact else 3, alpha_per_target=exact)
    # It leaves out single rows, so near copies are merged while it chooses.
    members = csr_array((weights, (groups, np.arange(len(groups)))))
    means = normalize(members, "l1")
    ridge.fit(means @ rows, means @ targets, members.sum(axis=1))
    if members.shape[0] < len(groups):
        ridge = Ridge(ridge.alpha_).fit(rows, targets, weights)
    return Linear(ridge.coef_.reshape(targets.shape[1], -1).T, np.ravel(ridge.intercept_))
