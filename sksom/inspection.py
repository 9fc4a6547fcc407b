"""Tables that describe a fitted map's units and clusters, in X's own units.

``estimator`` is a fitted map: alone, in one of the wrappers, at the end of a Pipeline, or
as the best estimator of a search. A data frame X may have more columns than it takes, such
as an outcome, and those are described too. Ids and free text are not.

A number or a date has a column of medians, and each level of a category a column of shares,
named "column=level". A column of 0 and 1 has its means.
``sample_weight`` has a weight for each row, or names such a column. Sizes then sum it up.
The result is a frame of X's library, and of pandas for an array.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sksom._base.types import Array
from sksom._describing.columns import by_unit, read_columns, unit_clusters
from sksom._describing.traits import (
    Trait,
    cluster_traits,
    telling_traits,
    traits_of,
    without_repeats,
)
from sksom._input.containers import library_for, new_frame
from sksom._wrapping.unwrap import fitted_map

__all__ = ["describe_clusters", "describe_units"]

_TELLING_TRAITS = 4


def describe_units(estimator: BaseEstimator, X: Any, *, sample_weight: Any = None) -> Any:
    """Return a row for each unit: its place, its cluster, its size, medians and shares.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import ReSTMap, inspection
    >>> flowers = load_iris(as_frame=True).data
    >>> units = inspection.describe_units(ReSTMap((2, 3)).fit(flowers), flowers)
    >>> units.columns[:4].tolist(), int(units["size"].sum())
    (['grid_row', 'grid_column', 'size', 'sepal length (cm)'], 150)
    """
    grid, units = fitted_map(estimator).grid, by_unit(estimator, X, sample_weight)
    numbers = np.arange(grid.n_units)
    leading = {
        "unit": numbers,
        "grid_row": numbers // grid.cols,
        "grid_column": numbers % grid.cols,
    }
    if (clusters := unit_clusters(estimator)) is not None:
        leading["cluster"] = clusters
    leading["size"] = units.sizes
    return _table(leading, traits_of(read_columns(estimator, X), units), X)


def describe_clusters(
    estimator: BaseEstimator, X: Any, *, sample_weight: Any = None
) -> Any:
    """Return a row for each cluster: its size, what sets it apart, medians and shares.

    The column "distinctive" names up to four traits, with the cluster's value and that of
    all rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sksom import SOMClusterer, inspection
    >>> flowers = load_iris(as_frame=True).data
    >>> clusterer = SOMClusterer(n_clusters=2, random_state=0).fit(flowers)
    >>> inspection.describe_clusters(clusterer, flowers)["distinctive"][1].split("; ")[0]
    'petal length (cm): 1.5 (all: 4.35)'
    """
    clusters, sizes, traits = cluster_traits(estimator, X, sample_weight)
    candidates = without_repeats(traits)
    distinctive = [
        "; ".join(
            f"{t.name}: {t.text(t.values[at])} (all: {t.text(t.overall)})"
            for t in telling_traits(candidates, at, _TELLING_TRAITS)
        )
        or "like the table as a whole" * bool(traits)
        for at in range(len(clusters))
    ]
    leading = {"cluster": clusters, "size": sizes, "share": sizes / sizes.sum()}
    return _table(leading | {"distinctive": np.array(distinctive, object)}, traits, X)


def _table(leading: dict[str, Array], traits: list[Trait], X: Any) -> Any:
    """The first of the leading columns is the index, where the library has one."""
    library = library_for(X)
    columns: dict[str, Any] = dict(leading)
    for trait in traits:
        name, column_type = trait.name, trait.column.column_type
        while name in columns:
            name += " (median)" if not trait.is_share else " (share)"
        columns[name] = trait.values
        if trait.level is None:
            columns[name] = column_type.series(column_type.restore(trait.values), library)
    table = new_frame(list(columns.values()), list(columns), library)
    return table.set_index(next(iter(leading))) if library.__name__ == "pandas" else table
