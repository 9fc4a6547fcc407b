"""The SOMClassifier estimator."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from sksom._base.callbacks import watching
from sksom._base.devices import on_host
from sksom._base.estimator import PublicModule
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._classifier.voting import Votes, fit_votes
from sksom._clustering.unit_graph import UnitGraph
from sksom._input.checks import check_some_weight
from sksom._input.containers import is_lazy
from sksom._migrations import upgrade_classifier
from sksom._model.blend import Blend
from sksom._model.principal import Linear
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.observations import observed_rows
from sksom._wrapping.base import CONSTRAINTS, MapWrapper
from sksom._wrapping.linear import BLENDED_UNITS, Examples, blend_of, read_known
from sksom._wrapping.local_models import LocalModels
from sksom._wrapping.unwrap import fitted_map


class SOMClassifier(ClassifierMixin, MapWrapper):
    """Labels the units of a map, after training it without labels.

    Units borrow votes from those that the data connects them to, so a few labels go a long
    way. Held-out labels decide how much they borrow, whether a row blends its nearest
    units, and how much is mixed in of a logistic regression that linear models on the
    units correct. With fewer than 30 labels, or if none of that helps, a row gets its
    unit's majority.

    Parameters
    ----------
    estimator : map, Pipeline that ends in one, or None, default=None
        Is cloned and fitted, unless it is in a `FrozenEstimator`. None is a `ReSTMap` with
        about 12 * sqrt(n_samples) units. For image files it is a `SOCOMClusterer`.
    unlabeled : number, str or None, default=None
        The value of `y` that marks a row without a label, such as -1, "?" or NaN. These
        rows still train the map.
    grid_shape : (int, int) or "auto", default="auto"
        The size of the default map, if `estimator` is None.
    random_state : int, RandomState or None, default=None
        Seeds the map, unless it has a seed of its own.

    Attributes
    ----------
    estimator_ : the fitted map
    classes_ : ndarray of shape (n_classes,)
    unit_labels_ : ndarray of shape (n_units,)
    unit_proba_ : ndarray of shape (n_units, n_classes)
        The probabilities at each unit's centre.
    paths_ : ndarray of shape (n_samples,)
        The training files in order. Only if X was image files or a folder.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> from sksom import SOMClassifier
    >>> X = [[0.0], [0.1], [0.2], [0.3], [5.0], [5.1], [5.2], [5.3]]
    >>> y = ["low", "?", "?", "?", "?", "?", "?", "high"]
    >>> SOMClassifier(unlabeled="?").fit(X, y).predict([[0.3], [5.0]]).tolist()
    ['low', 'high']
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "unlabeled": [None, Real, str],
    }
    _records: ClassVar = {
        "_votes": Votes,
        "trend": Linear,
        "inputs": Linear,
        "local": LocalModels,
    }
    _upgrade = staticmethod(upgrade_classifier)

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        unlabeled: float | str | None = None,
        *,
        grid_shape: tuple[int, int] | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.unlabeled = unlabeled
        self.grid_shape = grid_shape
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the map on X alone, then label its units with y.

        A weight of 2 is the row twice.
        """
        self._validate_params()
        if y is None:
            raise ValueError(
                "SOMClassifier requires y to be passed, but the target y is None."
            )
        table = self._rows(X)
        labels, labeled = self._known_labels(y)
        check_consistent_length(table, labeled)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        weights = check_some_weight(sample_weight, len(labeled))
        with self._all_or_nothing(), watching(self, X, y, 1, params, weights) as watch:
            n_units = 12 * self._count_rows(table, weights) ** 0.5
            som = self._new_map(table, n_units, self._draw_seed())
            fitted = fitted_map(self._fit_map(som, table, weights, watch))
            used = slice(None) if weights is None else weights[labeled] > 0
            self.classes_, codes = np.unique(labels[used]), np.full(len(labeled), -1)
            codes[np.flatnonzero(labeled)[used]] = self.classes_.searchsorted(labels[used])
            self._fit_votes(fitted, fitted.read(table), codes, weights)
        return self

    def _fit_votes(
        self, fitted: FittedMap, table: Table, codes: Array, weights: Array | None
    ) -> None:
        units, weights = fitted.predict(table), fitted.learned_weights(table, weights)
        if not np.any(weights * (codes >= 0)):
            raise ValueError("No row has both a label and a value.")
        rows = observed_rows(table, weights)[0]
        graph = UnitGraph.of(fitted, table, rows, units[rows])
        examples = Examples.of(fitted, table, weights * (codes >= 0), codes[:, None])
        truth = np.eye(len(self.classes_))[codes[examples.positions]]
        votes = fit_votes(graph, fitted.grid, examples, units[examples.positions], truth)
        own = Blend(np.arange(len(votes.shares))[:, None], np.ones((len(votes.shares), 1)))
        self._votes, self.unit_proba_ = (
            votes,
            votes.mixed(votes.shares, fitted.mixture.means, own),
        )
        self.unit_labels_ = self.classes_[self.unit_proba_.argmax(axis=1)]

    def predict(self, X: ArrayLike) -> Array:
        """Return each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each row's probabilities, in the order of `classes_`."""
        self._check_columns(X)
        fitted, votes = fitted_map(self.estimator_), self._votes
        if votes.n_blended == 1 and votes.trend is None and is_lazy(X):
            return votes.shares[self._units(X)]
        table = read_known(fitted, X)
        if votes.n_blended == 1 and votes.trend is None:
            return votes.shares[fitted.predict(table)]
        units, table = fitted.predict(table), fitted.imputed(table)
        blend = blend_of(fitted, table, BLENDED_UNITS)
        on_map = votes.shares[units] if votes.n_blended == 1 else blend.mean(votes.shares)
        return votes.mixed(on_map, fitted.complete_rows(table), blend)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on the rows that have a label."""
        labels, labeled = self._known_labels(y)
        predicted = self.predict(X)
        sample_weight = on_host(sample_weight)
        check_consistent_length(predicted, labeled, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)[labeled]
        return float(accuracy_score(labels, predicted[labeled], sample_weight=weights))

    def _known_labels(self, y: ArrayLike) -> tuple[Array, Array]:
        """Return the labels that are not the marker, and which rows have them."""
        if isinstance(y, list) and self.unlabeled is not None:
            y = np.array(y, object)  # or one text marker would turn all numbers into text
        labels = column_or_1d(on_host(y), warn=True)
        labeled = ~_is_marker(labels, self.unlabeled)
        if len(labels) and not labeled.any():
            raise ValueError(f"No row has a label: all of y is {self.unlabeled!r}.")
        labels = labels[labeled]
        if labels.dtype == object and not any(isinstance(label, str) for label in labels):
            labels = np.array(labels.tolist())
        return labels, labeled


def _is_marker(labels: Array, marker: float | str | None) -> Array:
    if marker is None:
        return np.zeros(len(labels), bool)
    # Compared as text too: NumPy turns the -1 in ["cat", -1] into "-1", and NaN != NaN.
    as_text = labels.astype(str)
    if isinstance(marker, float) and np.isnan(marker):
        return np.isin(as_text, ["nan", "None", "<NA>"])
    return (as_text == str(marker)) | (labels == marker)
