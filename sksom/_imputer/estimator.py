"""The SOMImputer transformer."""

from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags

from sksom._base.callbacks import watching
from sksom._base.devices import on_host
from sksom._base.estimator import PublicModule
from sksom._base.sampling import spread_evenly
from sksom._base.sklearn_compat import output_config
from sksom._base.table import Table
from sksom._base.types import Array
from sksom._encoding.cells import raw_table
from sksom._encoding.refill import refilled
from sksom._imputer.linear_fill import LinearFill
from sksom._input.checks import check_some_weight, working_dtype
from sksom._input.containers import is_frame
from sksom._input.filling import filled_like
from sksom._input.frames import recorded_labels
from sksom._input.tabular import as_checked, matrix_of
from sksom._restmap.fitted_map import FittedMap
from sksom._restmap.observations import observed_rows
from sksom._wrapping.base import CONSTRAINTS, MapWrapper
from sksom._wrapping.unwrap import (
    fitted_map,
    is_frozen,
    preprocessing_steps,
    restored_numbers,
    table_code,
    unwrap,
)

_UNITS = 2  # times sqrt(n_samples), in the default map
# Wider tables are left to the map alone.
_MOST_LINEAR_FEATURES = 500
# The linear share is judged on a sample of the rows, with a share of its cells hidden.
_SAMPLE_ROWS = 20_000
_HIDDEN_SHARE = 0.1


class SOMImputer(OneToOneFeatureMixin, TransformerMixin, MapWrapper):
    """Fills missing values with what a map expects, given the rest of each row.

    A linear regression on all rows is mixed in, as far as it restores hidden cells better.
    `transform` returns X's container, with its observed values, in its own units.

    Parameters
    ----------
    estimator : ReSTMap, Pipeline that ends in one, or None, default=None
        Is cloned and fitted, unless it is in a `FrozenEstimator`. Its preprocessing must
        keep NaN and be invertible. Begin it with `TableEncoder` to fill categories and
        dates, or where columns have different units. None is a `ReSTMap` with about
        2 * sqrt(n_samples) units.
    grid_shape : (int, int) or "auto", default="auto"
        The size of the default map, if `estimator` is None.
    random_state : int, RandomState or None, default=None
        Seeds the map, unless it has a seed of its own.

    Attributes
    ----------
    estimator_ : the fitted map
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.pipeline import make_pipeline
    >>> from sksom import ReSTMap, SOMImputer, TableEncoder
    >>> X = pd.DataFrame({"kg": [4, 30, 5, 32] * 9, "pet": ["cat", "dog"] * 18})
    >>> imputer = SOMImputer(make_pipeline(TableEncoder(), ReSTMap((2, 2)))).fit(X)
    >>> new = pd.DataFrame({"kg": [31, 4], "pet": [None, "cat"]})
    >>> imputer.transform(new)["pet"].tolist()
    ['dog', 'cat']
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints: ClassVar = CONSTRAINTS
    _records: ClassVar = {"_linear": LinearFill}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        grid_shape: tuple[int, int] | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.grid_shape = grid_shape
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit the map, on complete and incomplete rows alike.

        `y` is ignored. A weight of 2 is the row twice.
        """
        self._validate_params()
        table = self._rows(X)
        weights = check_some_weight(sample_weight, table.shape[0])
        with self._all_or_nothing(), watching(self, X, y, 1, params, weights) as watch:
            n_units = _UNITS * self._count_rows(table, weights) ** 0.5
            som = self._new_map(table, n_units, self._draw_seed())
            fitted = fitted_map(self._fit_map(som, table, weights, watch))
            self._restored(fitted.prototypes)
            refitted = None if is_frozen(som) else unwrap(self.estimator_)[1]
            code, widths = table_code(self.estimator_), [1] * fitted.n_features
            if code and len(preprocessing_steps(self.estimator_)) == 1:
                widths = [coding.scaling.width for coding in code.codings]
            self._linear = _fit_linear(
                fitted, fitted.read(table), weights, refitted, widths
            )
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of X with its missing values filled.

        Behind a `TableEncoder`, a gap in text is filled in the form of the other cells,
        but plain numerals with a gap come back as numbers. The columns that it left out
        stay as they are.
        """
        self._check_columns(X)
        filled, wanted = self._imputed(X), output_config("transform", self)["dense"]
        # scikit-learn would convert another library's frame by way of an array of objects.
        if is_frame(filled) and wanted != "default":
            return getattr(nw.from_native(filled, eager_only=True), f"to_{wanted}")()
        return filled

    def _imputed(self, X: Any) -> Any:
        fitted = fitted_map(self.estimator_)
        table, code = fitted.read(X), table_code(self.estimator_)
        if code and len(preprocessing_steps(self.estimator_)) == 1:
            # An unknown level says nothing about the row's other cells.
            table = as_checked(code.as_missing(table.values), training=False)
        values = self._filled(fitted, table)
        if code:
            return refilled(raw_table(X), code, self._restored(_dense(values)))
        given = table.values
        if unwrap(self.estimator_)[0]:
            given = matrix_of(X)
            values = _merged(given, self._restored(_dense(values)))
        # As in scikit-learn, an estimator that was fitted on an array answers with one.
        unnamed = is_frame(X) and recorded_labels(self) is None
        return filled_like(given if unnamed else X, given, values)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the map's `score`, so that a search for its size needs no scorer."""
        self._check_columns(X)
        return self._map_score(X, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _filled(self, fitted: FittedMap, table: Table) -> Any:
        values = fitted.filled(table)
        if not (self._linear and table.has_missing):
            return values
        mixed = self._linear.mixed(table.dense(), _dense(values))
        return _merged(on_host(table.values), mixed.clip(*fitted.bounds))

    def _restored(self, Xt: Array) -> Array:
        if (values := restored_numbers(self.estimator_, Xt)) is None:
            raise ValueError(
                "The steps before the map cannot be inverted, so its values cannot be "
                "brought back to X's units. Use TableEncoder or a scaler."
            )
        return values


def _dense(values: Any) -> Array:
    return values.toarray() if issparse(values) else values


def _merged(given: Any, values: Array) -> Any:
    """Return a dense or CSR copy of ``given``, with ``values`` in the places of its NaN."""
    merged = np.where(np.isnan(_dense(given)), values, _dense(given))
    return (csr_array if issparse(given) else np.asarray)(
        merged, dtype=working_dtype(given)
    )


def _fit_linear(
    fitted: FittedMap, table: Table, weights: Array | None, som: Any, widths: list[int]
) -> LinearFill | None:
    """``som`` is fitted again without the hidden cells, unless it is None.

    ``widths`` tells how many features each of the table's columns has become.
    """
    if fitted.n_features > _MOST_LINEAR_FEATURES or fitted.metric.spherical:
        return None
    rows, seen = observed_rows(table, fitted.learned_weights(table, weights))
    table = table.take(rows)
    some, limits = (
        spread_evenly(len(seen.weights), _SAMPLE_ROWS),
        fitted.mixture.gate_limits,
    )
    truth, weights = table.take(some).dense(), seen.weights[some]
    # A spawned stream, as a plain seed may be the one that hid the user's own cells.
    rng = np.random.default_rng(0).spawn(1)[0]
    hidden = rng.random((len(truth), len(widths))) < _HIDDEN_SHARE
    hidden = hidden.repeat(widths, axis=1)
    if np.isnan(rows := np.where(hidden, np.nan, truth)).all(axis=0).any():
        return None
    trial = fitted if som is None else fitted_map(clone(som).fit(rows, None, weights))
    on_map = trial.filled(as_checked(rows, training=False))
    shares = (
        LinearFill.fit(rows, weights, limits).tuned(rows, weights, on_map, truth).shares
    )
    return LinearFill.fit(truth, weights, limits)._replace(shares=shares)
