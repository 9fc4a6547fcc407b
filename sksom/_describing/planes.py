"""Each unit's value of a column, in the user's own units: from prototypes or from rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orth, svd
from sklearn.base import BaseEstimator

from sksom._base.types import Array
from sksom._describing.columns import by_unit, position_of, read_columns
from sksom._describing.summary import ColumnSummary
from sksom._encoding.cells import labels_of, raw_table
from sksom._encoding.table_code import Coding
from sksom._input.frames import label_text
from sksom._wrapping.unwrap import (
    feature_names,
    fitted_map,
    input_labels,
    restored_numbers,
    table_code,
    unwrap,
)

_CANDIDATES = 200
# trust = min(rows / ample, 1), with ample = clip(half the median rows, 3, 10).
_AMPLE_ROWS = 10
_LEAST_AMPLE_ROWS = 3


class Plane(NamedTuple):
    """What is drawn of a column: from the prototypes, or from its `ColumnSummary`."""

    name: str
    values: Array  # for each unit a number, or a share of each level
    kind: str = "number"  # as a ColumnType's
    levels: tuple = ()
    counts: Array | None = None  # of the rows behind each value, if rows gave them
    features: Array | None = None  # the prototypes' columns that it comes from


def plane_of_rows(summary: ColumnSummary) -> Plane:
    name, column_type, _ = summary.column
    kind = column_type.kind
    if column_type.unfit and kind != "number":
        raise ValueError(f"{name or 'It'} cannot be drawn: {column_type.unfit}.")
    values = summary.shares if kind == "category" else summary.means
    return Plane(name, values, kind, column_type.levels, summary.counts)


def trust_in(counts: Array | None) -> Array | None:
    """Return for each unit, from 0 to 1, how ample the rows behind its value are."""
    if counts is None or not counts.any():
        return None
    ample = np.clip(np.median(counts[counts > 0]) / 2, _LEAST_AMPLE_ROWS, _AMPLE_ROWS)
    return np.minimum(counts / ample, 1)


def prototype_planes(estimator: BaseEstimator) -> dict[int, Plane] | None:
    """Return the planes by their columns' positions in X, if the way back is known."""
    fitted, code = fitted_map(estimator), table_code(estimator)
    if fitted.metric.spherical and unwrap(estimator)[0]:
        return None
    if (values := restored_numbers(estimator, fitted.prototypes)) is None:
        return None
    features = fitted.prototypes if values.shape == fitted.prototypes.shape else values
    if code is None:
        names = input_labels(estimator) or [f"x{at}" for at in range(values.shape[1])]
        return {
            at: Plane(name, values[:, at], features=features[:, [at]])
            for at, name in enumerate(names)
        }
    return {
        coding.position: _decoded(
            label_text(code.labels[coding.position]), coding, own
        )._replace(features=seen)
        for (coding, own), (_, seen) in zip(
            code.split(values), code.split(features), strict=True
        )
    }


def encoded_planes(estimator: BaseEstimator) -> dict[int, Plane]:
    """Return the planes as the map has them, after any preprocessing."""
    prototypes = fitted_map(estimator).prototypes
    return {
        at: Plane(str(name), prototypes[:, at], features=prototypes[:, [at]])
        for at, name in enumerate(feature_names(estimator))
    }


def planes_of(
    estimator: BaseEstimator,
    X: Any = None,
    features: Sequence[Any] | None = None,
    names: Sequence[str] | None = None,
    sample_weight: Any = None,
) -> list[Plane]:
    """Return the chosen planes, or all that the map was trained on. X can supply others."""
    restored = prototype_planes(estimator)
    planes = restored or encoded_planes(estimator)
    if names is not None:
        if len(names) != len(planes):
            raise ValueError(
                f"The map has {len(planes)} features, but got {len(names)} names."
            )
        renamed = zip(planes.items(), names, strict=True)
        planes = {at: plane._replace(name=str(name)) for (at, plane), name in renamed}
    units = None if X is None else by_unit(estimator, X, sample_weight)
    if features is None:
        if restored or units is None or not fitted_map(estimator).keeps_columns:
            return list(planes.values())
        return [plane_of_rows(c.by(units)) for c in read_columns(estimator, X)]

    named = {
        plane.name: plane
        for plane in [*encoded_planes(estimator).values(), *planes.values()]
    }
    given = [] if X is None else list(map(label_text, labels_of(raw_table(X))))

    def find(feature: Any) -> Plane:
        name = label_text(feature)
        from_rows = name in given and not (restored and name in named)
        if from_rows and units is not None:
            return plane_of_rows(
                read_columns(estimator, X, [given.index(name)])[0].by(units)
            )
        if name in named:
            return named[name]
        own = list(planes.values())
        return own[position_of(feature, [plane.name for plane in own])]

    single = isinstance(features, str | int | np.integer)
    return [find(feature) for feature in ([features] if single else features)]


def most_telling(planes: list[Plane], hits: Array, count: int) -> list[Plane]:
    """Return planes that, one after another, explain most of how all prototypes vary."""
    shares = hits / hits.sum()

    def deviations(plane: Plane) -> Array:
        features = np.asarray(plane.features, np.float64)
        return shares[:, None] ** 0.5 * (features - shares @ features)

    planes = sorted(planes, key=lambda plane: -np.sum(deviations(plane) ** 2))[:_CANDIDATES]
    rests = list(map(deviations, planes))
    chosen: list[int] = []
    for _ in range(min(count, len(planes))):
        # A category is judged by its main contrast, or its many levels would win.
        mains = np.column_stack([svd(rest, False)[0][:, 0] for rest in rests])
        gains = np.sum((mains.T @ np.hstack(rests)) ** 2, axis=1)
        gains[[np.sum(rest**2) == 0 for rest in rests]] = 0
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        basis = orth(rests[chosen[-1]], 1e-6)
        rests = [rest - basis @ (basis.T @ rest) for rest in rests]
    return [planes[at] for at in chosen]


def _decoded(name: str, coding: Coding, features: Array) -> Plane:
    _, column_type, scaling = coding
    values = (
        scaling.shares(features).clip(0, 1)
        if scaling.n_levels
        else scaling.decode(features)
    )
    return Plane(name, values, column_type.kind, column_type.levels)
