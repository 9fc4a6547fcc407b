"""The SOMOutlierDetector estimator."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.metaestimators import available_if

from sksom._base.callbacks import Watch, watching
from sksom._base.estimator import PublicModule, is_auto
from sksom._base.sklearn_compat import Interval, StrOptions
from sksom._base.table import Table
from sksom._base.threads import one_limit
from sksom._base.types import Array
from sksom._density.mixture import Mixture
from sksom._density.pool import Pool
from sksom._detector.blame import blame_shares
from sksom._detector.calibration import Reference
from sksom._detector.control_limits import ControlLimits
from sksom._detector.episodes import episode_table
from sksom._detector.expectation import expected_rows
from sksom._detector.fit import calibrated, fit_regime
from sksom._detector.regime import (
    Regime,
    Scorer,
    Settings,
    answers,
    by_regime,
    p_values_in,
)
from sksom._detector.remoteness import CenterGuard
from sksom._detector.stream import Stream, advance, started
from sksom._detector.wander import Wander
from sksom._detector.window import Window
from sksom._input.checks import check_some_weight
from sksom._input.containers import column_labels, is_frame, like_frame
from sksom._input.image_collections import Collection
from sksom._migrations import upgrade_detector
from sksom._restmap.estimator import ReSTMap
from sksom._restmap.params import AUTO, COUNT
from sksom._wrapping.base import CONSTRAINTS, MapWrapper
from sksom._wrapping.unwrap import (
    feature_names,
    fitted_map,
    invert_preprocessing,
    last_step,
    unwrap,
    with_map,
)

_ROWS_PER_UNIT = 20  # distinct and complete ones, in the default map
_MOST_UNITS = 900
_MEMORY = 160  # times sqrt(n_samples): the rows that it remembers in a stream
_LEAST_MEMORY = 2000
# Times sqrt(n_samples): in dirty data, outliers must be too few to take a unit over.
_DIRTY_UNITS = 0.3
_LEAST_CALIBRATION_ROWS = 20


def _can_stream(detector: "SOMOutlierDetector") -> bool:
    estimator = getattr(detector, "estimator_", detector.estimator)
    return estimator is None or isinstance(last_step(estimator), ReSTMap)


class SOMOutlierDetector(OutlierMixin, MapWrapper):
    """Flags the rows that a map finds unfamiliar.

    By default the training rows are normal, apart from strays. A number as
    `contamination` says that they hold outliers, in groups or not.

    Parameters
    ----------
    estimator : map, Pipeline that ends in one, or None, default=None
        Is cloned and fitted. None is a `ReSTMap` with about 8 * sqrt(n_samples) units, or
        far fewer for dirty data. A fitted map in a `FrozenEstimator` is only
        calibrated, so give `fit` rows that it has not seen.
        For image files, None is a `SOCOMClusterer`.
    grid_shape : (int, int) or "auto", default="auto"
        The size of the default map, if `estimator` is None.
    contamination : float in (0, 0.5] or "auto", default="auto"
        "auto" learns every populated mode, however remote, and sets the threshold by
        `false_alarm_rate`. A number is the share of the training rows that are outliers:
        so many are flagged, and a remote group of rows cannot vouch for itself.
    false_alarm_rate : float in (0, 1), default=0.05
        The share of fresh normal rows to flag, calibrated on held-out rows.
    criterion : {"density", "energy"}, default="density"
        The map's `score_samples`, or its `energy` as in the paper.
    drift : bool, default=False
        True says that the rows are in order of time, and that directions which drifted in
        them may go on drifting. The threshold then comes from forward folds.
    window : int or None, default=None
        Says that the rows are in order of time, and judges each with this many before it:
        those in X, and before them the last that `partial_fit` was given. A weak shift
        then adds up, and a sensor that freezes or starts to jump is noticed. The threshold
        comes from forward folds.
    patience : int or None, default=None
        In a stream, after how many rows a lasting new regime counts as normal. With None
        it stays flagged until `partial_fit` is told that it is `confirmed`.
    random_state : int, RandomState or None, default=None
        Seeds the calibration, and the map unless it has a seed of its own.

    Attributes
    ----------
    estimator_ : the fitted map
        In a stream, that of the present regime.
    offset_ : float
        Rows that score lower are flagged.
    paths_ : ndarray of shape (n_samples,)
        The training files in order. Only if X was image files or a folder.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> import numpy as np
    >>> from sksom import SOMOutlierDetector
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> detector = SOMOutlierDetector(random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [0, 9, 0]])
    array([ 1, -1])
    >>> detector.explain([[0, 9, 0]]).argmax(axis=1)
    array([1])
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "contamination": [AUTO, Interval(Real, 0, 0.5, closed="right")],
        "false_alarm_rate": [Interval(Real, 0, 1, closed="neither")],
        "criterion": [StrOptions({"density", "energy"})],
        "patience": [None, COUNT],
        "drift": ["boolean"],
        "window": [None, COUNT],
    }
    _records: ClassVar = {
        "_stream": Stream,
        "regimes": Regime,
        "scorer": Scorer,
        "reference": Reference,
        "guard": CenterGuard,
        "wander": Wander,
        "windowing": Window,
        "limits": ControlLimits,
        "former": Mixture,
        "pool": Pool,
    }
    _upgrade = staticmethod(upgrade_detector)
    _stream: Stream

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        grid_shape: tuple[int, int] | str = "auto",
        contamination: float | str = "auto",
        false_alarm_rate: float = 0.05,
        criterion: str = "density",
        drift: bool = False,
        window: int | None = None,
        patience: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.grid_shape = grid_shape
        self.contamination = contamination
        self.false_alarm_rate = false_alarm_rate
        self.criterion = criterion
        self.drift = drift
        self.window = window
        self.patience = patience
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the map and set the threshold.

        `y` is ignored. A weight of 2 is the row twice, so the rates are shares of weight.
        In a `window` each row counts once.
        """
        self._validate_params()
        rows = self._rows(X)
        weights = check_some_weight(sample_weight, rows.shape[0])
        with self._all_or_nothing(), watching(self, X, y, 1, params, weights) as watch:
            self._set_stream(Stream([self._first_regime(rows, weights, watch)]))
        return self

    @available_if(_can_stream)
    def partial_fit(
        self, X: ArrayLike, y: object = None, confirmed: bool = False, **params: Any
    ) -> Self:
        """Follow the drift in a batch of new rows, of any size. Faults are not learned.

        Rows wait until it is clear that they begin no episode, and single ones until ten
        have come.
        A Pipeline's preprocessing stays as the first call fitted it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        confirmed : bool, default=False
            Whether these rows are known to be normal, and are learned whatever they score.
        **params
            Metadata for callbacks, such as `X_val`.

        Returns
        -------
        self
        """
        self._validate_params()
        rows = self._rows(X)
        with (
            self._all_or_nothing(),
            watching(self, X, y, 1, params, None, "partial_fit") as watch,
        ):
            if self.estimator is None and isinstance(rows, Collection):
                raise ValueError("A deep map cannot follow a stream of images. Call fit.")
            if not self.__sklearn_is_fitted__():
                regime = self._first_regime(rows, None, watch)
                self._set_stream(started(regime, regime.fitted.read(rows)))
                return self
            stream = self._unchanged_stream()
            stream = advance(
                stream._replace(regimes=[r.at_rate(self._rate) for r in stream.regimes]),
                fitted_map(self.estimator_).read(rows),
                self._later_regime,
                confirmed=confirmed,
                patience=self.patience,
            )
            self._set_stream(stream)
        return self

    def calibrate(self, X: ArrayLike) -> Self:
        """Set the threshold and the p-values anew from later normal rows, with no refit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows that the map has not learned; with `window`, one stretch in order of time.
            In a stream they calibrate the present regime.

        Returns
        -------
        self
        """
        self._validate_params()
        table, (present, *others) = self._read(X), self._unchanged_stream().regimes
        if (count := table.has_values.sum()) < _LEAST_CALIBRATION_ROWS:
            raise ValueError(
                f"calibrate needs {_LEAST_CALIBRATION_ROWS} rows with values, got {count}."
            )
        regimes = [calibrated(present, table, self._rate), *others]
        self._set_stream(self._stream._replace(regimes=regimes))
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's score, by `criterion` and `window`; higher is more normal."""
        best, scores = self._scored(self._read(X))
        offsets = np.array([regime.calibration.offset for regime in self._stream.regimes])
        return scores + (offsets[0] - offsets)[best]

    def decision_function(self, X: ArrayLike) -> Array:
        """Return `score_samples` less `offset_`, which is negative for flagged rows."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """Return -1 for each flagged row, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def p_values(self, X: ArrayLike) -> Array:
        """Return for each row the share of normal rows that score lower.

        Rows below `false_alarm_rate` are the flagged ones. For dirty data it is the share
        of the training rows. Far beyond the calibration rows it comes from a fitted tail.
        """
        best, scores = self._scored(self._read(X))
        return p_values_in(self._stream.regimes, best, scores)

    def alarms(self, X: Any) -> Any:
        """Return the episodes of flagged rows.

        An episode ends with a row that is not flagged, or with `window` such rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        episodes : data frame of X's library, or of pandas for an array
            "start" and "end" are the first and the last flagged row, by pandas' index or
            else by position. "length" counts the rows from one to the other, and "p_value"
            is their least. "features" names the feature with the most blame, and all that
            have half as much.
        """
        table, regimes = self._read(X), self._stream.regimes
        best, scores = self._scored(table)
        flagged = scores < np.array([regime.calibration.offset for regime in regimes])[best]
        p_values = p_values_in(regimes, best[flagged], scores[flagged])
        shares = blame_shares(self._stream, table, flagged)
        names, gap = self._feature_names(X), max(self._stream.window_size, 1)
        return episode_table(X, np.flatnonzero(flagged), p_values, shares, names, gap)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the map's `score`, so that a search for its size needs no scorer."""
        self._check_columns(X)
        if (present := self._stream.regimes[0]).scorer.clocks is None:
            return self._map_score(X, sample_weight)
        scores = present.fitted.log_density(present.scorer.stopped(self._read(X)))
        weights = check_some_weight(sample_weight, len(scores))
        return float(np.average(scores, weights=weights))

    def explain(self, X: Any, *, return_units: bool = False) -> Any:
        """Return each feature's share of the blame for a row's score.

        A feature is blamed by how far it lies from what the row's other features lead to
        expect, in squared deviations. So both sides of a broken relation are named. With
        `window` the earlier rows count too, and so does a sensor that freezes or jumps.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        return_units : bool, default=False
            Whether to return the units too.

        Returns
        -------
        shares : ndarray or data frame of shape (n_samples, n_features)
            Each row sums to 1. A data frame keeps its column names and index.
        units : ndarray of shape (n_samples,)
            Only with `return_units`.
        """
        table = self._read(X)
        shares = blame_shares(self._stream, table, np.ones(table.values.shape[0], bool))
        shares = self._as_features(shares, X)
        if not return_units:
            return shares
        return shares, fitted_map(self.estimator_).find_bmus(table).units[:, 0]

    def expected_values(self, X: Any) -> Any:
        """Return what each feature should have read, going by the row's other features.

        In a flagged row, the features that are at fault are not gone by.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        expected : ndarray or data frame of shape (n_samples, n_features)
            In X's own units if the preprocessing in `estimator` can be inverted, and else
            as the map receives them. A data frame keeps its column names and index.
        """
        expected = by_regime(self._stream.regimes, expected_rows, self._read(X))
        restored = invert_preprocessing(self.estimator_, expected, X)
        return self._as_features(expected, X) if restored is None else restored

    @property
    def _rate(self) -> float:
        return float(
            self.false_alarm_rate if is_auto(self.contamination) else self.contamination
        )

    def _template(self, X: Any, weights: Array | None) -> tuple[BaseEstimator, Settings]:
        n_rows, dirty = self._count_rows(X, weights), not is_auto(self.contamination)
        n_units = _DIRTY_UNITS * n_rows**0.5 if dirty else n_rows / _ROWS_PER_UNIT
        template = self._new_map(X, min(n_units, _MOST_UNITS), self._draw_seed())
        if self.estimator is None and isinstance(template, ReSTMap) and not dirty:
            template.forgetting_rate = 1 / max(_MEMORY * n_rows**0.5, _LEAST_MEMORY)
        window = None if self.window is None else int(self.window)
        return template, Settings(self.criterion, self._rate, dirty, self.drift, window)

    def _first_regime(self, X: Any, weights: Array | None, watch: Watch) -> Regime:
        template, settings = self._template(X, weights)
        regime = fit_regime(template, X, weights, settings, watch)
        self._record_columns(X)
        self._record_paths(X)
        return regime

    def _later_regime(self, rows: Any) -> Regime:
        """Fit a new map on preprocessed rows, and put it behind that preprocessing."""
        template, settings = self._template(rows, None)
        regime = fit_regime(last_step(template), rows, None, settings, Watch(None, {}, {}))
        if (names := fitted_map(self.estimator_).feature_names) is not None:
            regime.estimator.feature_names_in_ = names
        return replace(regime, estimator=with_map(self.estimator_, regime.estimator))

    def _set_stream(self, stream: Stream) -> None:
        self._stream = stream
        self.estimator_, self.offset_ = (
            stream.regimes[0].estimator,
            stream.regimes[0].calibration.offset,
        )

    def _read(self, X: Any) -> Table:
        self._check_columns(X)
        return fitted_map(self.estimator_).read(X)

    def _unchanged_stream(self) -> Stream:
        stream = self._stream
        if self.criterion != stream.regimes[0].scorer.criterion:
            raise ValueError("criterion cannot change in a stream. Call fit instead.")
        if (self.window or 0) != stream.window_size:
            raise ValueError("window cannot change in a stream. Call fit instead.")
        return stream

    def _scored(self, table: Table) -> tuple[Array, Array]:
        """Return the regime in which each row is most normal, and the detector's score."""
        if (empty := table.empty) is not None:
            warnings.warn(
                f"{empty.sum()} row(s) of X have no value at all, and count as normal.",
                stacklevel=3,
            )
        own, regimes = slice(-table.values.shape[0], None), self._stream.regimes
        table = self._stream.after_context(table)
        with one_limit():
            best, scores = answers(regimes, table)
        return best[own], scores[own]

    def _feature_names(self, X: Any) -> list[Any]:
        """Return the names of the map's own features."""
        changed = (
            unwrap(self.estimator_)[0] or not fitted_map(self.estimator_).keeps_columns
        )
        own = is_frame(X) and not changed
        return list(column_labels(X)) if own else feature_names(self.estimator_)

    def _as_features(self, values: Array, X: Any) -> Any:
        """Return values for the map's own features, as a frame if X is one."""
        return like_frame(values, X, self._feature_names(X)) if is_frame(X) else values
