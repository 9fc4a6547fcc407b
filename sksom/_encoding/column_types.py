"""What a raw column holds, and how its cells become numbers or levels and back."""

import importlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from sksom._base.types import Array
from sksom._encoding.cells import Cells, cells_of_array, codes_of
from sksom._encoding.text import (
    BLANKS,
    DATE_FORMS,
    MARKERS,
    NUMBER_FORMS,
    best_form,
    key_of,
)
from sksom._input.containers import new_series

RARE = "(rare)"
# A level is rare below min(1% of the rows, 20 rows), or beyond the 40th.
_RARE_SHARE = 0.01
_AMPLE_ROWS = 20
_MOST_LEVELS = 40
# Text with a few numbers, such as 1, 2 and "3+", has levels. With more it is doubtful.
_FEW_VALUES = 10
_DOUBTFUL_SHARE = 0.8
_LEAST_ID_ROWS = 20
_LEAST_TEXT_ID_ROWS = 5
_ID_DIGITS = 9
_INEXACT = 2**53
_ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$")


class ColumnType(NamedTuple):
    kind: (
        str  # "number", "date", "duration", "ordered", "category", or "none" without values
    )
    form: str | None = None  # how numbers or dates are written, if they are text
    levels: tuple = ()  # their labels; the last one may stand for all rare ones
    positions: dict[str, int] = {}  # noqa: RUF012  (of each level's key)
    pooled: bool = False
    blanks: tuple[str, ...] = ()  # the keys of a missing value
    time_zone: str | None = None
    unfit: str | None = None  # why the column says nothing about other rows

    @property
    def has_levels(self) -> bool:
        return self.kind in ("ordered", "category")

    def read(self, cells: Cells) -> Array:
        """Return numbers, seconds or the levels' positions, with NaN for all unknown."""
        if self.has_levels:
            (keys, codes), positions = _keys(cells), self.positions
            if cells.kind == "number":  # a reader has made 1 of "01", or of True
                positions = self._by_number() | positions
            return np.array([*(positions.get(k, np.nan) for k in keys), np.nan])[codes]
        if cells.kind == self.kind or np.isnan(cells.values).all():
            if np.isinf(cells.values).any():
                raise ValueError(
                    f"Column {cells.name!r} contains infinity. Use NaN for a missing value."
                )
            return cells.values
        if not cells.levels or self.kind == "duration":
            raise ValueError(
                f"Column {cells.name!r} holds {cells.kind}s, but had {self.kind}s in fit."
            )
        keys, codes = _keys(cells)
        forms = DATE_FORMS if self.kind == "date" else NUMBER_FORMS
        known = [key for key in keys if key not in self.blanks]
        parse = forms[self.form or best_form(forms, known, cells.name)[0]]
        numbers = [np.nan if key in self.blanks else parse(key) for key in keys]
        if None in numbers:
            raise _mixed(cells.name, self.kind, cells.levels[numbers.index(None)])
        return np.array([*numbers, np.nan])[codes]

    def _by_number(self) -> dict[str, int]:
        """Return the positions of the levels that spell a number, unless two spell one."""
        found: dict[str, set[int]] = {}
        for key, at in self.positions.items():
            number = {"false": 0.0, "true": 1.0}.get(key, NUMBER_FORMS["point"](key))
            if number is not None:
                found.setdefault(key_of(number), set()).add(at)
        return {key: min(own) for key, own in found.items() if len(own) == 1}

    def is_missing(self, cells: Cells) -> Array:
        """Tell which cells are empty. A level that is only unknown is not."""
        if not cells.levels:
            return np.isnan(cells.values)
        keys, codes = _keys(cells)
        return np.array([*(key in self.blanks for key in keys), True])[codes]

    def is_unknown(self, cells: Cells, values: Array) -> Array:
        """Tell which cells hold a level that `fit` never saw, given what `read` gave."""
        unread = np.isnan(values)
        return unread & ~self.is_missing(cells) if unread.any() else unread

    def restore(self, values: Array) -> Array:
        """Return numbers, NumPy's dates and durations, or labels with None if missing."""
        if self.has_levels:
            codes = codes_of(np.rint(values).clip(0, len(self.levels) - 1))
            return np.array([*self.levels, None], object)[codes]
        if self.kind in ("date", "duration"):
            # Within 10,000 years, and to the millisecond, which hides the rounding.
            steps = np.rint(1000 * values.clip(-6e10, 2e11)).astype("timedelta64[ms]")
            return steps + np.datetime64(0, "ms") if self.kind == "date" else steps
        return values

    def local(self, seconds: Array, library: str | None) -> Array:
        """Return dates as a clock in the column's zone shows them. People live by that."""
        if not (self.time_zone and library):
            return seconds
        zoned = self.series(self.restore(seconds), importlib.import_module(library))
        return cells_of_array(zoned.dt.replace_time_zone(None).to_numpy(), None).values

    def series(self, values: Array, library: Any) -> Any:
        """Return restored values as a library's column, with their zone or their order."""
        column = new_series(values, library)
        if self.time_zone:
            column = column.dt.replace_time_zone("UTC").dt.convert_time_zone(self.time_zone)
        named = all(isinstance(level, str) for level in self.levels)
        if self.kind == "ordered" and named and not column.implementation.is_pyarrow():
            column = column.cast(nw.Enum(self.levels))
        return column


def infer_types(
    columns: list[Cells], *, named: bool = True, blanks: Iterable[str] = ()
) -> list[ColumnType]:
    """Find what each column holds. Only in a frame can numbers be ``named`` as ids."""
    quantities = [_quantity(cells, named) for cells in columns]
    # A file that writes NA among its numbers means the same by it among its categories.
    markers = {*BLANKS, *blanks}
    for cells, quantity in zip(columns, quantities, strict=True):
        if quantity and quantity.kind != "none":
            markers |= MARKERS.intersection(map(key_of, cells.levels)) - {"none", "unknown"}
    return [
        quantity or _categories(cells, tuple(sorted(markers)))
        for cells, quantity in zip(columns, quantities, strict=True)
    ]


def _quantity(cells: Cells, named: bool) -> ColumnType | None:
    """Return the type of a column of numbers or dates, and None for any other."""
    if np.isnan(cells.values).all():
        return ColumnType("none", unfit="no values")
    found = ColumnType(cells.kind, blanks=tuple(sorted(MARKERS)), time_zone=cells.time_zone)
    if cells.kind in ("ordered", "category"):
        return None
    if cells.kind == "text":
        if (written := _written_as(cells)) is None:
            return None
        found = found._replace(kind=written[0], form=written[1])
    if found.kind == "number" and named and _is_id(cells, found.read(cells)):
        return found._replace(unfit="an id")
    return found


def _written_as(cells: Cells) -> tuple[str, str] | None:
    """Return the kind and the form of text that spells numbers or dates."""
    counts = _counts(cells, tuple(MARKERS))
    for kind, forms in [("number", NUMBER_FORMS), ("date", DATE_FORMS)]:
        form, others = best_form(forms, list(counts), cells.name)
        if counts and not others:
            return kind, form
        share = 1 - sum(counts[key] for key in others) / max(counts.total(), 1)
        few = np.clip(counts.total() / 2, 3, _FEW_VALUES)
        if len(counts) - len(others) > few and share >= _DOUBTFUL_SHARE:
            example = next(v for v in cells.levels if key_of(v) == others[0])
            raise _mixed(cells.name, kind, example)
    return None


def _is_id(cells: Cells, values: Array) -> bool:
    known, is_named = values[~np.isnan(values)], bool(_ID_NAME.search(str(cells.name)))
    if not len(known) or np.any(known != np.rint(known)):
        return False
    distinct = np.unique(known)
    count, (low, high) = len(distinct), distinct[[0, -1]]
    if np.median(np.abs(distinct)) >= _INEXACT:
        # Every float is whole out here, and near integers become the same one.
        n_integers = _count_integers(cells.levels or cells.exact)
        count, is_key = n_integers or count, n_integers > 0
    else:
        # A leading zero, which readers drop, makes some serial numbers a digit shorter.
        alike = len(f"{low:.0f}") == len(f"{high:.0f}") or high < 2 * low
        serial = low >= 10 ** (_ID_DIGITS - 1) and alike
        is_key = serial or high - low < 1.2 * count
    return count >= _LEAST_ID_ROWS and (is_named or (is_key and count == len(values)))


def _count_integers(given: Iterable[Any]) -> int:
    """Count the distinct values that are written out in full, with digits alone."""
    return sum(str(value).strip().removeprefix("-").isdigit() for value in set(given))


def _categories(cells: Cells, blanks: tuple[str, ...]) -> ColumnType:
    counts, keys = _counts(cells, blanks), _keys(cells)[0]
    if not counts:
        return ColumnType("none", unfit="no values")
    # Each level is shown in its commonest spelling.
    labels: dict[str, Any] = {}
    rows = np.bincount(codes_of(cells.values) + 1, minlength=len(keys) + 1)[1:]
    for at in sorted(range(len(keys)), key=lambda at: (rows[at], str(cells.levels[at]))):
        label = plain_label(cells.levels[at])
        labels[keys[at]] = label.strip() if isinstance(label, str) else label
    if cells.kind == "ordered":
        declared = [key for key in dict.fromkeys(keys) if key not in blanks]
        return _with_levels("ordered", declared, [], labels, blanks)

    n_rows, ranked = counts.total(), sorted(counts, key=lambda key: (-counts[key], key))
    least = min(_RARE_SHARE * n_rows, _AMPLE_ROWS)
    n_common = min(sum(count >= least for count in counts.values()), _MOST_LEVELS)
    n_common += n_common == len(ranked) - 1  # a pool of one would only lose its name
    common = sorted(ranked[:n_common], key=lambda key: (_as_float(labels[key]), key))
    found = _with_levels("category", common, ranked[n_common:], labels, blanks)
    unique = len(counts) == n_rows >= _LEAST_TEXT_ID_ROWS
    if unique or len(counts) > max(n_rows / 2, _FEW_VALUES):
        return found._replace(unfit="an id or free text")
    return found if common else found._replace(unfit="only rare levels")


def _with_levels(
    kind: str, common: list[str], rare: list[str], labels: dict, blanks: tuple[str, ...]
) -> ColumnType:
    positions = {key: at for at, key in enumerate(common)}
    positions = dict.fromkeys([*rare, RARE] if rare else [], len(common)) | positions
    levels = (*(labels[key] for key in common), *[RARE] * bool(rare))
    return ColumnType(kind, None, levels, positions, bool(rare), blanks)


def _keys(cells: Cells) -> tuple[list[str], Array]:
    """Return the keys of the distinct values, and each row's position among them or -1."""
    if cells.levels:
        return list(map(key_of, cells.levels)), codes_of(cells.values)
    distinct, codes = np.unique(cells.values, return_inverse=True)
    keys = list(map(key_of, distinct[~np.isnan(distinct)].tolist()))
    return keys, np.where(np.isnan(cells.values), -1, codes)


def _counts(cells: Cells, blanks: tuple[str, ...]) -> Counter[str]:
    (keys, codes), counts = _keys(cells), Counter[str]()
    rows = np.bincount(codes + 1, minlength=len(keys) + 1)[1:]
    for key, count in zip(keys, rows.tolist(), strict=True):
        if count and key not in blanks:
            counts[key] += count
    return counts


def plain_label(label: Any) -> Any:
    """Return a label that any format can store."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    return label if isinstance(label, bool | int | float) else str(label)


def _as_float(label: Any) -> float:
    return float(label) if isinstance(label, int | float) else np.inf


def _mixed(name: Any, kind: str, example: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} is ambiguous: it holds {kind}s, but also {example!r}. Replace "
        "such values, make the column categorical, or give it the weight 0."
    )
