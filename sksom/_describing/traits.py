"""What sets a group of rows apart: medians and shares, beside those of all rows."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from sksom._base.types import Array
from sksom._describing.columns import by_unit, read_columns
from sksom._describing.summary import Column, ColumnSummary, Groups
from sksom._wrapping.unwrap import outermost, trained_columns


class Trait(NamedTuple):
    """One line of a `ColumnSummary`: a number's median, or a level's share."""

    column: Column
    level: Any  # None for a number
    values: Array
    overall: float
    effects: Array  # each group's distance from the overall mean, in deviations
    observed: Array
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


def traits_of(columns: list[Column], groups: Groups) -> list[Trait]:
    summaries = (column.by(groups) for column in columns)
    return [t for summary in summaries if summary.counts.any() for t in _traits(summary)]


def _traits(summary: ColumnSummary) -> list[Trait]:
    column, overall, observed = summary.column, summary.overall, summary.observed
    if column.column_type.has_levels:
        shares, usual = summary.shares, overall.shares[0]
        effects = np.nan_to_num((shares - usual) / summary.share_deviations)
        return [
            Trait(column, level, shares[:, at], usual[at], effects[:, at], observed, True)
            for at, level in enumerate(column.column_type.levels)
        ]
    scaled, flag = summary.standardized(), column.is_flag
    values, usual = (s.means if flag else s.medians for s in (summary, overall))
    effects, shifts = np.nan_to_num(scaled.means), scaled.medians - scaled.overall.medians
    return [Trait(column, None, values, usual[0], effects, observed, flag, shifts)]


def by_cluster(estimator: Any, X: Any, sample_weight: Any) -> tuple[Array, Groups]:
    """Return a clusterer's clusters or a classifier's classes, and those of the rows."""
    units, outer = by_unit(estimator, X, sample_weight), outermost(estimator)
    if (labels := getattr(outer, "unit_labels_", None)) is None:
        raise ValueError(
            "This map has no clusters. Fit SOMClusterer(FrozenEstimator(model)) on it."
        )
    names, codes = np.unique(labels, return_inverse=True)
    codes = codes[units.codes]
    if is_classifier(outer):  # the rows of one unit may differ in their classes
        names = estimator.classes_
        codes = names.searchsorted(estimator.predict(trained_columns(estimator, X)))
    return names, Groups(codes, len(names), units.weights)


def cluster_traits(
    estimator: BaseEstimator, X: Any, sample_weight: Any
) -> tuple[Array, Array, list[Trait]]:
    """Return those clusters or classes, their sizes and their traits."""
    names, groups = by_cluster(estimator, X, sample_weight)
    return names, groups.sizes, traits_of(read_columns(estimator, X), groups)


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
