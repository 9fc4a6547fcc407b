"""A fitted TableEncoder, as the imputer, the descriptions and the plots use it."""

import importlib
import re
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from sksom._base.types import Array
from sksom._encoding.cells import Cells, cells_of, labels_of
from sksom._encoding.column_types import ColumnType, infer_types, plain_label
from sksom._encoding.scaling import Scaling
from sksom._encoding.written import FEW_BANDS, are_numbered
from sksom._input.containers import is_frame, is_pandas, new_frame

_CHANCE = 1e-3
_AS_AMOUNT = re.compile(r"[^\W\d]{2,3}\.? ?(0|[1-9]\d*)")  # as "Rs 88" or "RM88"


class Coding(NamedTuple):
    """How one column of the table becomes features."""

    position: int
    column_type: ColumnType
    scaling: Scaling

    def encode(self, cells: Cells, library: str | None) -> Array:
        values = self.column_type.read(cells)
        self._check_known(cells, values)
        local = self.column_type.local(values, library) if self.scaling.cycles else None
        features = self.scaling.encode(values, local)
        if self.scaling.n_levels:
            features[self.column_type.is_unknown(cells, values)] = self.scaling.unknown
        return features

    def _check_known(self, cells: Cells, values: Array) -> None:
        """A batch without one known value has most likely changed its form."""
        column_type, n_rows = self.column_type, len(values)
        if n_rows < 2 or not np.isnan(values).all():
            return
        unknown = np.unique(cells.values[column_type.is_unknown(cells, values)]).tolist()
        shown = [cells.levels[int(at)] for at in unknown] if cells.levels else unknown
        if len(column_type.levels) == 2 == len(shown) and not column_type.pooled:
            raise ValueError(
                f"Column {cells.name!r} had the levels {list(column_type.levels)} in fit, "
                f"and now has {shown}. Write it as it was in fit."
            )
        if (1 - column_type.known_share) ** n_rows < _CHANCE:
            example = f", only such as {shown[0]!r}" if shown else ""
            warnings.warn(
                f"Column {cells.name!r} has no value that fit knew{example}.", stacklevel=2
            )

    def feature_names(self, label: Any) -> list[str]:
        if not self.scaling.n_levels:
            waves = (f"{c} {wave}" for c in self.scaling.cycles for wave in ("sin", "cos"))
            return [str(label), *(f"{label} ({wave})" for wave in waves)]
        levels = self.column_type.levels[-self.scaling.width :]
        return [f"{label}={level}" for level in levels]


class TableCode(NamedTuple):
    labels: list[Any]  # of all the table's columns
    library: str | None  # of the frame in fit
    codings: list[Coding]

    def columns(self, X: Any) -> list[Cells]:
        """Return the columns that the codings read."""
        return cells_of(X, [coding.position for coding in self.codings])

    def encode(self, X: Any) -> Array:
        pairs = zip(self.codings, self.columns(X), strict=True)
        return np.hstack([coding.encode(cells, self.library) for coding, cells in pairs])

    def as_missing(self, features: Array) -> Array:
        """Return the features with NaN for unknown levels."""
        parts = self.split(features)
        return np.hstack(
            [np.where(c.scaling.is_unknown(own)[:, None], np.nan, own) for c, own in parts]
        )

    def split(self, features: Array) -> list[tuple[Coding, Array]]:
        """Return each coding with its own features."""
        ends = np.cumsum([coding.scaling.width for coding in self.codings])
        if features.shape[1] != ends[-1]:
            raise ValueError(
                f"X has {features.shape[1]} features, but the encoder gives {ends[-1]}."
            )
        return list(zip(self.codings, np.hsplit(features, ends[:-1]), strict=True))

    def decode(self, features: Array, like: Any) -> Any:
        """Return a table as in fit, or with the library and index of a frame ``like``."""
        columns: list[Any] = [np.full(len(features), np.nan) for _ in self.labels]
        for (at, column_type, scaling), own in self.split(features):
            columns[at] = column_type.restore(scaling.decode(own))
        if self.library is None:
            numbers = all(column.dtype.kind == "f" for column in columns)
            return np.column_stack([c if numbers else c.astype(object) for c in columns])
        library = importlib.import_module(self.library)
        library = nw.get_native_namespace(like) if is_frame(like) else library
        types = {at: column_type for at, column_type, _ in self.codings}
        series = [
            types[at].series(values, library) if at in types else values
            for at, values in enumerate(columns)
        ]
        return new_frame(
            series, self.labels, library, like.index if is_pandas(like) else None
        )


def fit_code(
    X: Any, weights: Mapping[Any, Any], row_weights: Array
) -> tuple[TableCode, dict[Any, str]]:
    """Return the code of a `raw_table`, and why the other columns are left out."""
    labels = labels_of(X)
    if len(labels) == 1 and (separator := re.search("[;\t|]", str(labels[0]))):
        raise ValueError(
            f"X has the single column {labels[0]!r}. Read the file with the separator "
            f"{separator[0]!r}."
        )
    groups = _groups(weights, labels if is_frame(X) else range(len(labels)))
    weighted = {at for members, _ in groups for at in members}
    dropped = {at: "weight 0" for members, weight in groups if not weight for at in members}
    positions = [at for at in range(len(labels)) if at not in dropped]
    columns = dict(zip(positions, cells_of(X, positions), strict=True))
    types = dict(
        zip(
            positions,
            infer_types([*columns.values()], row_weights, named=is_frame(X)),
            strict=True,
        )
    )
    for at, column_type in types.items():
        if column_type.unfit and (at not in weighted or column_type.kind == "none"):
            dropped[at] = column_type.unfit

    shares = dict.fromkeys(positions, 1.0)
    for members, weight in groups:
        used = [at for at in members if at not in dropped]
        shares |= {at: weight / len(used) for at in used}
    codings, library = [], nw.get_native_namespace(X).__name__ if is_frame(X) else None
    for at in (at for at in positions if at not in dropped):
        n_levels = len(types[at].levels) * (types[at].kind == "category")
        values, kind = types[at].read(columns[at]), types[at].kind
        local = types[at].local(values, library) if kind == "date" else None
        scaling = Scaling.fit(
            values, row_weights, n_levels, shares[at], kind == "number", local
        )
        known = float(np.sum(~np.isnan(values)) / (len(values) + 1))
        _warn_of_digits(labels[at], columns[at], types[at])
        codings.append(Coding(at, types[at]._replace(known_share=known), scaling))
    labels = [plain_label(label) for label in labels]
    reasons = {labels[at]: dropped[at] for at in sorted(dropped)}
    return TableCode(labels, library, codings), reasons


def _warn_of_digits(label: Any, cells: Cells, column_type: ColumnType) -> None:
    """Codes such as E11 and B20 are levels, but so would be a month of another language."""
    if cells.kind != "text" or not column_type.has_levels:
        return
    keys = [key for key in column_type.positions if re.search(r"\d", key)]
    if len(keys) <= max(FEW_BANDS, len(column_type.positions) / 2):
        return
    if not are_numbered(keys) or all(map(_AS_AMOUNT.fullmatch, keys)):
        warnings.warn(
            f"Column {label!r} is taken for categories, though it holds digits, as in "
            f"{keys[0]!r}. Convert it, or make it categorical.",
            stacklevel=4,
        )


def _groups(
    weights: Mapping[Any, Any], labels: Sequence[Any]
) -> list[tuple[list[int], float]]:
    """Return the positions of each entry's columns, with its weight."""
    positions, groups, seen = {label: at for at, label in enumerate(labels)}, [], set()
    for key, weight in weights.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(f"The weight of {key!r} must be 0 or more, got {weight!r}.")
        members = key if isinstance(key, tuple) and key not in positions else (key,)
        for member in members:
            if member not in positions:
                raise ValueError(f"weights has {member!r}, which is no column of X.")
            if member in seen:
                raise ValueError(f"weights has the column {member!r} twice.")
            seen.add(member)
        groups.append(([positions[member] for member in members], float(weight)))
    return groups
