"""The columns of a raw table, summed up by unit or by cluster."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from sksom._base.types import Array
from sksom._encoding.cells import Cells, cells_of, cells_of_values, labels_of, raw_table
from sksom._encoding.column_types import RARE, ColumnType, infer_types
from sksom._encoding.scaling import LEAST_FLAG_VARIANCE, Scaling
from sksom._encoding.text import key_of
from sksom._input.frames import label_text
from sksom._wrapping.unwrap import fitted_map, outermost, table_code, trained_columns

MOST_CLASSES = 20


class Column(NamedTuple):
    name: str
    column_type: ColumnType
    values: Array  # numbers, seconds or the levels' positions, with NaN if missing

    def shares(self, groups: Array, n_groups: int) -> Array:
        """Return each level's share of each group's known values."""
        known, n_levels = ~np.isnan(self.values), len(self.column_type.levels)
        cells = groups[known] * n_levels + self.values[known].astype(np.intp)
        counts = np.bincount(cells, minlength=n_groups * n_levels).reshape(n_groups, -1)
        return _ratio(counts, counts.sum(axis=1, keepdims=True))

    def counts(self, groups: Array, n_groups: int) -> Array:
        return np.bincount(groups[~np.isnan(self.values)], minlength=n_groups)

    def means(self, groups: Array, n_groups: int) -> Array:
        sums = np.bincount(groups, np.nan_to_num(self.values), n_groups)
        return _ratio(sums, self.counts(groups, n_groups))

    def medians(self, groups: Array, n_groups: int) -> Array:
        known, medians = ~np.isnan(self.values), np.full(n_groups, np.nan)
        if len(used := np.unique(groups[known])):
            medians[used] = ndimage.median(self.values[known], groups[known], used)
        return medians

    @property
    def is_flag(self) -> bool:
        """Whether it has the numbers 0 and 1 alone, whose median would say little."""
        known = self.values[~np.isnan(self.values)]
        return self.column_type.kind == "number" and bool(np.isin(known, [0, 1]).all())

    def standardized(self) -> "Column":
        """Return numbers in robust deviations, so that no extreme one decides a mean."""
        return self._replace(values=Scaling.fit(self.values, 0).encode(self.values)[:, 0])


class Trait(NamedTuple):
    """A number's median, or a level's share, in each group and over all rows."""

    column: Column
    level: Any  # None for a number
    values: Array
    overall: float
    effects: Array  # each group's distance from the overall mean, in deviations
    observed: Array  # the share of each group's rows that have a value
    is_share: bool
    shifts: Any = None  # of a number's medians from that of all rows, in deviations

    @property
    def name(self) -> str:
        return self.column.name + ("" if self.level is None else f"={self.level}")

    def text(self, value: float) -> str:
        if np.isnan(value):
            return ""
        if self.is_share:
            return f"{value:.0%}"
        restored = self.column.column_type.restore(np.array([value]))[0]
        if self.column.column_type.kind == "date":
            return str(restored.astype("datetime64[D]"))
        if self.column.column_type.kind == "duration":
            return str(restored.astype("timedelta64[s]").item())
        if abs(value) >= 10_000:
            return f"{value:,.0f}"
        return f"{value:.4g}" if abs(value) >= 10 else f"{value:.3g}"


def units_of(estimator: BaseEstimator, X: Any) -> Array:
    """Return each row's unit. A frame may have more columns than the map takes."""
    return np.asarray(fitted_map(estimator).predict(trained_columns(estimator, X)))


def unit_clusters(estimator: BaseEstimator) -> Array | None:
    """Return each unit's cluster, if the estimator is a clusterer."""
    outer = outermost(estimator)
    return None if is_classifier(outer) else getattr(outer, "unit_labels_", None)


def read_columns(
    estimator: BaseEstimator,
    X: Any,
    positions: Iterable[int] | None = None,
    among: Iterable[int] | None = None,
) -> list[Column]:
    """Read the chosen columns, or all but ids, free text and those that are unreadable.

    ``among`` narrows down what all are. Where the estimator has a `TableEncoder`, its
    columns are read as that reads them.
    """
    encoded = fitted_map(estimator).encoder_input
    if (
        encoded
        and encoded.image_shape
        and len(getattr(X, "shape", ())) != 2
        and positions is None
    ):
        return []  # pixels are no columns to describe
    X, code = raw_table(X), table_code(estimator)
    labels, columns = labels_of(X), []
    trained = (
        {}
        if code is None
        else {
            label_text(code.labels[at]): column_type for at, column_type, _ in code.codings
        }
    )
    blanks = {key for t in trained.values() if t.has_levels for key in t.blanks}
    among = range(len(labels)) if among is None else among
    for at in among if positions is None else positions:
        with suppress(*(TypeError, ValueError) if positions is None else ()):
            (cells,) = cells_of(X, [at])
            column = _as_column(cells, trained.get(label_text(labels[at])), blanks)
            if (
                positions is not None
                or not column.column_type.unfit
                or column.name in trained
            ):
                columns.append(column)
    return columns


def is_label(values: Any) -> bool:
    return isinstance(values, str | int | tuple | np.integer)


def read_property(estimator: BaseEstimator, X: Any, values: Any, n_rows: int) -> Column:
    """Read a column of X by its label, or any values with one for each row."""
    if is_label(values):
        return read_columns(estimator, X, [position_of(values, labels_of(raw_table(X)))])[0]
    column = _as_column(cells_of_values(values, ""), None, set())
    if len(column.values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but there are {len(column.values)} values.")
    return column


def without_unlabeled(estimator: BaseEstimator, column: Column) -> Column:
    """Count a classifier's marker as missing, in a column of that classifier's classes."""
    outer: Any = outermost(estimator)
    if (marker := getattr(outer, "unlabeled", None)) is None:
        return column
    distinct = np.unique(column.values[~np.isnan(column.values)])
    keys = [key_of(label) for label in column.column_type.restore(distinct).tolist()]
    if not set(keys) <= {*map(key_of, [*outer.classes_.tolist(), marker]), RARE}:
        return column
    marked = np.isin(column.values, distinct[[key == key_of(marker) for key in keys]])
    return column._replace(values=np.where(marked, np.nan, column.values))


def as_outcome(estimator: BaseEstimator, column: Column) -> Column:
    """Take a few whole numbers, or a classifier's own, for classes: they have no mean."""
    outer: Any = outermost(estimator)
    column = without_unlabeled(estimator, column)
    if column.column_type.kind != "number" or column.is_flag or is_regressor(outer):
        return column
    distinct = np.unique(column.values[~np.isnan(column.values)])
    are_own = is_classifier(outer) and set(distinct) <= set(outer.classes_)
    are_few = len(distinct) <= min(MOST_CLASSES, len(column.values) / 2)
    if np.any(distinct % 1) or not (are_few or are_own):
        return column
    classes = ColumnType("category", levels=tuple(map(int, distinct)))
    codes = np.where(np.isnan(column.values), np.nan, distinct.searchsorted(column.values))
    return Column(column.name, classes, codes)


def position_of(feature: Any, labels: list[Any]) -> int:
    """Find a column by its label, or else by its position."""
    names = list(map(label_text, labels))
    if label_text(feature) in names:
        return names.index(label_text(feature))
    if isinstance(feature, int | np.integer) and -len(names) <= feature < len(names):
        return int(feature) % len(names)
    raise ValueError(
        f"There is no feature {feature!r}. Give a position below {len(names)}, or a name "
        f"such as {labels[0]!r}."
    )


def traits_of(columns: list[Column], groups: Array, n_groups: int) -> list[Trait]:
    traits, everyone = [], np.zeros_like(groups)
    sizes = np.bincount(groups, minlength=n_groups).clip(1)
    for column in (c for c in columns if not np.isnan(c.values).all()):
        observed = column.counts(groups, n_groups) / sizes
        if not column.column_type.has_levels:
            summary = column.means if (flag := column.is_flag) else column.medians
            values, overall = summary(groups, n_groups), summary(everyone, 1)[0]
            scaled = column.standardized()
            effects = np.nan_to_num(scaled.means(groups, n_groups))
            shifts = scaled.medians(groups, n_groups) - scaled.medians(everyone, 1)
            traits.append(
                Trait(column, None, values, overall, effects, observed, flag, shifts)
            )
            continue
        shares, usual = column.shares(groups, n_groups), column.shares(everyone, 1)[0]
        deviations = np.maximum(usual * (1 - usual), LEAST_FLAG_VARIANCE) ** 0.5
        effects = np.nan_to_num((shares - usual) / deviations)
        traits += [
            Trait(column, level, shares[:, at], usual[at], effects[:, at], observed, True)
            for at, level in enumerate(column.column_type.levels)
        ]
    return traits


def cluster_traits(estimator: BaseEstimator, X: Any) -> tuple[Array, Array, list[Trait]]:
    """Return a clusterer's clusters or a classifier's classes, their sizes and traits."""
    units = units_of(estimator, X)
    if (labels := getattr(outermost(estimator), "unit_labels_", None)) is None:
        raise ValueError(
            "This map has no clusters. Fit SOMClusterer(FrozenEstimator(model)) on it."
        )
    clusters, codes = np.unique(labels, return_inverse=True)
    traits = traits_of(read_columns(estimator, X), codes[units], len(clusters))
    return clusters, np.bincount(codes[units], minlength=len(clusters)), traits


def telling_traits(traits: list[Trait], group: int, count: int) -> list[Trait]:
    """Return what sets a group apart most, with one trait to a column."""

    def strength(trait: Trait) -> float:
        # What a group has says more than what it lacks.
        effect = trait.effects[group]
        if not trait.is_share:  # the medians are what is shown, so they must differ too
            shift = trait.shifts[group]
            effect = min(abs(effect), abs(shift)) if effect * shift > 0 else 0
        lacking = trait.level is not None and effect < 0
        return abs(effect) * trait.observed[group] * (0.5 if lacking else 1)

    chosen: list[Trait] = []
    for trait in sorted(traits, key=strength, reverse=True):
        if len(chosen) == count or strength(trait) < 0.25:
            break
        if not any(trait.column is other.column for other in chosen):
            chosen.append(trait)
    return chosen


def without_repeats(traits: list[Trait]) -> list[Trait]:
    """Of the levels that say the same, as "no internet" does in many columns, keep one."""
    shortest: dict[Any, Trait] = {}
    for trait in sorted(traits, key=lambda trait: len(str(trait.level))):
        rows = trait.column.values
        if trait.level is not None:
            rows = rows == trait.column.column_type.levels.index(trait.level)
        shortest.setdefault(hashlib.sha256(rows.tobytes()).digest(), trait)
    kept = {id(trait) for trait in shortest.values()}
    return [trait for trait in traits if id(trait) in kept]


def _as_column(cells: Cells, known: ColumnType | None, blanks: set[str]) -> Column:
    if not cells.levels and np.isinf(cells.values).any():
        cells = cells._replace(
            values=np.where(np.isinf(cells.values), np.nan, cells.values)
        )
    column_type = known or infer_types([cells], blanks=blanks)[0]
    if known and known.has_levels and cells.levels and _has_new_levels(cells, known):
        # The map takes those as missing, but a share must count them.
        cells = cells._replace(kind="ordered" if cells.kind == "ordered" else "category")
        column_type = infer_types([cells], blanks=known.blanks)[0]._replace(unfit=None)
    return Column(label_text(cells.name), column_type, column_type.read(cells))


def _has_new_levels(cells: Cells, known: ColumnType) -> bool:
    unknown = np.isnan(known.read(cells))
    return bool(unknown.any() and (unknown & ~known.is_missing(cells)).any())


def _ratio(sums: Array, counts: Array) -> Array:
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
