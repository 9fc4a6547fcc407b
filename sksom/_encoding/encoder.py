"""The TableEncoder transformer."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from sksom._base.estimator import PublicModule, Stored
from sksom._base.sklearn_compat import check_feature_names_in
from sksom._base.types import Array
from sksom._encoding.cells import raw_table
from sksom._encoding.column_types import ColumnType
from sksom._encoding.scaling import Scaling
from sksom._encoding.table_code import Coding, TableCode, fit_code
from sksom._input.checks import check_some_weight
from sksom._input.containers import pick_rows
from sksom._input.frames import check_names
from sksom._migrations import upgrade_encoder

_BY_COLUMN = ("weights", "column_kinds_", "dropped_columns_")


class TableEncoder(TransformerMixin, Stored):
    """Turns a raw data frame into the numbers that a map needs, and back.

    Every column gets a variance of 1: numbers, dates and ordered categories as one feature
    each, and other categories as a feature for each level. Numbers stay linear up to three
    robust deviations from their median, and are compressed from there to the end of the
    training range. A timestamp adds its time of day and of the week, and a date that is
    later than all in `fit` stays by the last. Missing values become NaN, which a map takes.
    An unknown level lies apart from the known ones. Ids and free text are left out, with a
    warning.

    Text that mostly holds digits is read as numbers, dates or times, in the one form that
    `fit` finds. If the column does not settle that, or later cells have another, the error
    names the column.

    Parameters
    ----------
    weights : dict or None, default=None
        Each column's share of a squared distance, where 1 is usual and 0 leaves it out. A
        tuple of columns shares one weight, as a layer does in R's kohonen. A column with
        a weight is never taken for an id. An array's columns go by their positions.

    Attributes
    ----------
    column_kinds_ : dict
        What each column that is used was taken for: "number", "date", "duration",
        "ordered" or "category".
    dropped_columns_ : dict
        Why each of the others was left out.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> import pandas as pd
    >>> from sksom import TableEncoder
    >>> X = pd.DataFrame({"plan": ["A", "a ", "B", "A"], "fee": ["20", "?", "80", "50"]})
    >>> encoder = TableEncoder().fit(X)
    >>> encoder.get_feature_names_out().tolist()
    ['plan=B', 'fee']
    >>> encoder.inverse_transform(encoder.transform(X)).round(1).to_dict("list")
    {'plan': ['A', 'A', 'B', 'A'], 'fee': [20.0, nan, 80.0, 50.0]}
    """

    __module__ = PublicModule(__name__)
    _parameter_constraints: ClassVar = {"weights": [None, Mapping]}
    _records: ClassVar = {
        "_code": TableCode,
        "codings": Coding,
        "column_type": ColumnType,
        "scaling": Scaling,
    }
    _upgrade = staticmethod(upgrade_encoder)

    def __init__(self, weights: Mapping[Any, float] | None = None) -> None:
        self.weights = weights

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find what each column holds, and its scale.

        `y` is ignored. A row with a `sample_weight` of 2 counts twice.
        """
        self._validate_params()
        with self._all_or_nothing():
            X, weights = raw_table(X), self.weights or {}
            check_names(self, X, reset=True)
            rows = check_some_weight(sample_weight, X.shape[0])
            rows = np.ones(X.shape[0]) if rows is None else rows
            code, dropped = fit_code(pick_rows(X, rows > 0), weights, rows[rows > 0])
            listed = [f"{name!r} ({why})" for name, why in dropped.items()]
            if not code.codings:
                raise ValueError(f"X has no column to encode: {', '.join(listed)}.")
            if unasked := [line for line in listed if not line.endswith("(weight 0)")]:
                warnings.warn(f"Left out of the map: {', '.join(unasked)}.", stacklevel=2)
            self._code, self.dropped_columns_ = code, dropped
            self.column_kinds_ = {
                code.labels[at]: column_type.kind for at, column_type, _ in code.codings
            }
        return self

    def transform(self, X: Any) -> Array:
        """Return the features, with NaN for missing values."""
        code, X = self.__sksom_code__(), raw_table(X)
        check_names(self, X, reset=False)
        return code.encode(X)

    def inverse_transform(self, X: ArrayLike) -> Any:
        """Return rows or prototypes as a table like that in `fit`.

        Categories get their likeliest level, and columns that were left out are empty.
        """
        features = check_array(X, dtype=np.float64, ensure_all_finite="allow-nan")
        return self.__sksom_code__().decode(features, like=X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the features' names; those of a category read "column=level"."""
        code = self.__sksom_code__()
        labels = check_feature_names_in(self, input_features)
        labels = code.labels if input_features is None else labels
        names = [c.feature_names(labels[c.position]) for c in code.codings]
        return np.array([name for own in names for name in own], dtype=object)

    def __getstate__(self) -> dict[str, Any]:
        # skops cannot store a dictionary whose keys are tuples.
        state = super().__getstate__()
        return state | {
            n: list(state[n].items()) for n in _BY_COLUMN if state.get(n) is not None
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        mappings = {n: dict(state[n]) for n in _BY_COLUMN if state.get(n) is not None}
        super().__setstate__(state | mappings)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sksom_code__(self) -> TableCode:
        check_is_fitted(self)
        return self._code
