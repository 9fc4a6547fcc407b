"""What the page knows of each unit: sums that add up over a selection, and colourings."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from sksom._base.types import Array
from sksom._describing.columns import as_outcome, unit_clusters
from sksom._describing.planes import plane_of_rows, trust_in
from sksom._describing.summary import Column, ColumnSummary, Groups
from sksom._encoding.cells import codes_of
from sksom._encoding.column_types import RARE
from sksom._explorer.placed import PlacedRows
from sksom._wrapping.unwrap import outermost
from sksom.metrics import u_matrix
from sksom.plot._borders import middle_units
from sksom.plot._canvas import robust_limits

_MOST_VALUES = 2**22
_MOST_CUTS = 30
# A page without rows names no level that has fewer, since it might be a person's.
_ANONYMOUS_ROWS = 10


class PageColumn(NamedTuple):
    """A `ColumnSummary` as the script reads it. A trait is a mean, or a level's share."""

    name: str
    kind: str  # "number", "date", "duration" or "share"
    levels: list[str]
    totals: Array  # the weight of the rows that have a value
    means: list[Array]  # for each trait
    # For a number its means in robust deviations, and for each level one deviation.
    scaled: Array | None
    deviations: list[float]


class View(NamedTuple):
    """One way to colour the map."""

    group: str
    label: str
    caption: str
    kind: str  # as a column's, or "ordered", "category" or "cluster"
    values: Array | tuple[int, int] | None  # or which column's trait has them
    limits: tuple[float, float] = (0, 1)
    levels: tuple[str, ...] = ()
    palette: str = "Viridis256"


class Cut(NamedTuple):
    labels: Array  # each unit's cluster
    middles: Array  # the unit that bears each cluster's number


class UnitTables(NamedTuple):
    hits: Array
    weights: Array | None  # of those rows, if they have any
    columns: list[PageColumn]
    views: list[View]
    first_view: int
    cuts: list[Cut]  # from the fewest clusters up
    first_cut: int


def unit_tables(
    estimator: BaseEstimator, placed: PlacedRows, *, anonymous: bool
) -> UnitTables:
    grid, columns = placed.fitted.grid, placed.columns
    units = Groups(placed.units, grid.n_units, placed.weights)
    if outcome := placed.outcome and as_outcome(estimator, placed.outcome):
        others = [c for c in columns if placed.extra or c.name != outcome.name]
        columns = [outcome, *others]
    columns = [c for c in columns if c is outcome or not np.isnan(c.values).all()]
    columns = [_pooled(c, _ANONYMOUS_ROWS if anonymous else 1) for c in columns]
    _check_size(columns, grid.n_units)
    hits = np.bincount(placed.units, minlength=grid.n_units)
    cuts, first_cut = _cuts(estimator, placed)
    views, summed = _map_views(estimator, placed, units, bool(cuts)), []
    first_view = len(views) if outcome else 0
    for at, column in enumerate(columns):
        summed.append(_page_column(summary := column.by(units)))
        views += _column_views(summary, summed[-1], at)
        if at == 0 and placed.outcome and not is_classifier(outermost(estimator)):
            views += _mean_of_classes(placed.outcome, column, units)
    weights = None if placed.weights is None else units.sizes
    return UnitTables(
        hits.astype(np.int32), weights, summed, views, first_view, cuts, first_cut
    )


def _pooled(column: Column, least_rows: int) -> Column:
    """Pool a category's levels that have too few rows, and drop those without any."""
    if column.column_type.kind != "category":
        return column
    levels, codes = column.column_type.levels, codes_of(column.values)
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    named = (counts >= least_rows) & [level != RARE for level in levels]
    kept = [level for level, shown in zip(levels, named, strict=True) if shown]
    positions = np.r_[np.where(named, named.cumsum() - 1, len(kept)), np.nan]
    pooled = column.column_type._replace(
        levels=(*kept, *[RARE] * bool(counts[~named].any()))
    )
    return Column(column.name, pooled, positions[codes])


def _check_size(columns: list[Column], n_units: int) -> None:
    n_traits = sum(len(column.column_type.levels) or 1 for column in columns)
    if n_traits * n_units > _MOST_VALUES:
        raise ValueError(
            f"A page holds {_MOST_VALUES // n_units:,} numbers or levels for each of "
            f"{n_units:,} units, but X has {n_traits:,}. Choose some with columns=[...]."
        )


def _page_column(summary: ColumnSummary) -> PageColumn:
    column, plane = summary.column, plane_of_rows(summary)
    totals = summary.totals.astype(np.int32 if summary.groups.weights is None else float)
    if column.column_type.has_levels:
        levels = list(map(str, plane.levels))
        shares = list(summary.shares.T.astype(np.float32, "C"))
        deviations = summary.share_deviations.tolist()
        return PageColumn(column.name, "share", levels, totals, shares, None, deviations)
    scaled = summary.standardized().means.astype(np.float32)
    kind = "share" if column.is_flag else plane.kind
    name = column.name + " (UTC)" * bool(column.column_type.time_zone)
    return PageColumn(name, kind, [], totals, [summary.means], scaled, [])


def _column_views(summary: ColumnSummary, summed: PageColumn, at: int) -> list[View]:
    name, levels, trust = summed.name, tuple(summed.levels), trust_in(summary.counts)

    def of_trait(group: str, label: str, caption: str, trait: int) -> View:
        values = summed.means[trait]
        limits = robust_limits(values, trust)
        if summed.kind == "share" and summary.counts.any():  # its extremes are what matters
            limits = float(np.nanmin(values)), float(np.nanmax(values))
        return View(group, label, caption, summed.kind, (at, trait), limits)

    if not levels:
        caption = f"Share of {name} = 1" if summed.kind == "share" else f"Mean of {name}"
        return [of_trait("Columns", name, caption, 0)]
    if len(levels) == 2:
        return [of_trait("Columns", name, f"Share of {name} = {levels[1]}", 1)]
    shares = np.array(summed.means)
    if summary.column.column_type.kind == "ordered":
        values, limits = np.arange(len(levels)) @ shares, (0, len(levels) - 1)
        main = View(
            "Columns", name, f"Mean level of {name}", "ordered", values, limits, levels
        )
    else:
        codes = np.where(summary.counts > 0, shares.argmax(axis=0), np.nan)
        main = _categories("Columns", name, f"Commonest {name}", levels, codes)
    return [main] + [
        of_trait("Levels", f"{name} = {level}", f"Share of {name} = {level}", trait)
        for trait, level in enumerate(levels)
    ]


def _mean_of_classes(given: Column, shown: Column, units: Groups) -> list[View]:
    """Whole numbers that were taken for classes may be ratings, which do have a mean."""
    if given.column_type.has_levels or len(shown.column_type.levels) < 3:
        return []
    summary, name = given.by(units), given.name
    means, limits = summary.means, robust_limits(summary.means, trust_in(summary.counts))
    return [View("Columns", f"{name}, mean", f"Mean of {name}", "number", means, limits)]


def _categories(group: str, label: str, caption: str, levels: Any, codes: Array) -> View:
    """Only the levels that the map shows get a colour."""
    shown = np.unique(codes[~np.isnan(codes)])
    names = tuple(str(levels[int(at)]) for at in shown)
    values = np.where(np.isnan(codes), np.nan, shown.searchsorted(codes))
    return View(group, label, caption, "category", values, levels=names)


def _map_views(
    estimator: BaseEstimator, placed: PlacedRows, units: Groups, clustered: bool
) -> list[View]:
    hits, counted = units.sizes, "Rows" if units.weights is None else "Weight"

    def means(values: Array) -> Array:
        return units.sums(values) / np.where(hits, hits, np.nan)

    views: list[View] = []
    outer: Any = outermost(estimator)
    if clustered:
        views.append(View("Map", "Clusters", "Cluster", "cluster", None))
    if is_classifier(outer):
        classes, codes = np.unique(outer.unit_labels_, return_inverse=True)
        views.append(_categories("Map", "Classes", "Class of the unit", classes, codes))
    if placed.flagged is not None:
        shares = means(placed.flagged)
        limits = (0, np.nanmax(shares) or 1)
        views.append(
            View("Map", "Alarms", "Share of flagged rows", "share", shares, limits)
        )
    ridges, novelty = u_matrix(estimator).ravel(), means(placed.novelty)
    distance = "Distance to the neighbouring units"
    rank = "Novelty, as the share of all rows that are more familiar"
    return [
        *views,
        View(
            "Map",
            "U-matrix",
            distance,
            "number",
            ridges,
            robust_limits(ridges),
            palette="Magma256",
        ),
        View("Map", "Hits", counted, "number", hits.astype(float), (0, float(hits.max()))),
        View("Map", "Novelty", rank, "share", novelty, palette="Magma256"),
    ]


def _cuts(estimator: BaseEstimator, placed: PlacedRows) -> tuple[list[Cut], int]:
    if (own := unit_clusters(estimator)) is None:
        return [], 0
    found, tree = {int(own.max()) + 1: own}, getattr(outermost(estimator), "_tree", None)
    if tree is not None:
        counts = range(1, min(_MOST_CUTS, int(np.count_nonzero(tree.hits))) + 1)
        found = {count: tree.cut(count) for count in counts} | found
    cuts = [
        Cut(
            labels.astype(np.int32),
            middle_units(placed.fitted.grid, labels).astype(np.int32),
        )
        for _, labels in sorted(found.items(), key=lambda item: item[0])
    ]
    return cuts, sorted(found).index(int(own.max()) + 1)
