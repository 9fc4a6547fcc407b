"""What a raw column holds, and how its cells become numbers or levels and back."""

import importlib
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from sksom._base.sampling import by_weight
from sksom._base.types import Array
from sksom._encoding.cells import Cells, cells_of_array, codes_of
from sksom._encoding.text import BLANKS, MARKERS, ambiguous, key_of
from sksom._encoding.text_dates import in_the_future, utc_offset
from sksom._encoding.text_numbers import NUMERAL, common_unit, is_currency, parse_number
from sksom._encoding.written import FEW_VALUES, SERIAL_DIGITS, Spelling, spelling_of
from sksom._input.containers import new_series

RARE = "(rare)"
# A level is rare below min(1% of the rows, 20 rows, a quarter of the usual level's).
_RARE_SHARE = 0.01
_AMPLE_ROWS = 20
_SHARE_OF_USUAL = 0.25
_LEAST_USUAL_ROWS = 10
# Beyond the 40 commonest it is rare below 0.1% of the rows, which bounds the features.
_PLAIN_LEVELS = 40
_LEAST_SHARE = 0.001
_TRUTH = {"no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}
_TRUTH |= {"yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0}
_LEAST_ID_ROWS = 20
_LEAST_TEXT_ID_ROWS = 5
_LAST_SECOND = 253_402_300_799  # of the year 9999
_INEXACT = 2**53
_ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$")


class ColumnType(NamedTuple):
    kind: str  # "number", "date", "duration", "ordered", "category", or else "none"
    form: str | None = None  # how numbers or dates are written, if they are text
    levels: tuple = ()  # their labels; the last one may stand for all rare ones
    positions: dict[str, int] = {}  # noqa: RUF012  (of each level's key)
    pooled: bool = False
    blanks: tuple[str, ...] = ()  # the keys of a missing value
    time_zone: str | None = None
    unfit: str | None = None  # why the column says nothing about other rows
    unit: str | None = None  # that numbers are written with, if `fit` has met any text
    size: float = 0.0  # the median magnitude of those numbers
    example: str = ""  # of their cells, or of those of dates
    known_share: float = 0.0  # of the rows in `fit` that had a value

    @property
    def has_levels(self) -> bool:
        return self.kind in ("ordered", "category")

    def read(self, cells: Cells) -> Array:
        """Return numbers, seconds or the levels' positions, with NaN for all unknown."""
        if self.has_levels:
            (keys, codes), by_number = _keys(cells), self._by_number()
            # A reader has made 1 of "01", or another system writes Y for yes.
            respelled = cells.kind == "number" or by_number.keys() == {0, 1}
            found = [
                self.positions.get(
                    key, by_number.get(_spelled(key), np.nan) if respelled else np.nan
                )
                for key in keys
            ]
            return np.array([*found, np.nan])[codes]
        if cells.kind == self.kind or np.isnan(cells.values).all():
            if np.isinf(cells.values).any():
                raise ValueError(
                    f"Column {cells.name!r} contains infinity. Use NaN for a missing value."
                )
            lost = self.time_zone not in (None, "UTC") and not cells.time_zone
            if lost and not np.isnan(cells.values).all():
                raise self._other_form(cells.name, "a time without a zone")
            return self._as_in_text(cells) if self.size else cells.values
        if not cells.levels:
            raise ValueError(
                f"Column {cells.name!r} holds {cells.kind}s, but had {self.kind}s in fit."
            )
        keys, codes = _keys(cells)
        parse = self.spelling([k for k in keys if k not in self.blanks], cells.name).parser
        numbers = [np.nan if key in self.blanks else parse(key) for key in keys]
        if None in numbers:
            raise self._other_form(cells.name, cells.levels[numbers.index(None)])
        if self.kind == "date":
            self._check_dates(cells.name, dict(zip(keys, numbers, strict=True)))
        return np.array([*numbers, np.nan])[codes]

    def _check_dates(self, name: Any, seconds: dict[str, Any]) -> None:
        seconds = {key: value for key, value in seconds.items() if key not in self.blanks}
        if seconds and (key := in_the_future(self.form or "", seconds)):
            raise ambiguous(name, f"the century of {key!r} is not clear")
        zoned = utc_offset(self.example) or self.time_zone not in (None, "UTC")
        if zoned and seconds and all(utc_offset(key) is None for key in seconds):
            raise self._other_form(name, min(seconds))

    def spelling(self, keys: list[str], name: Any) -> Spelling:
        """What `fit` has left open, the cells must settle."""
        spelling = Spelling(self.kind, self.form or "", self.unit or "")
        if not self.form:
            spelling = Spelling.of(self.kind, keys, name)
        elif self.kind == "number" and self.unit is None:
            spelling = spelling._replace(unit=common_unit(keys))
        # Numbers in `fit` had no unit, and only a currency's sign leaves them as they are.
        return (
            spelling
            if self.form or is_currency(spelling.unit)
            else spelling._replace(unit="")
        )

    def _as_in_text(self, cells: Cells) -> Array:
        """Return numbers that a reader has parsed, for a column that was text in `fit`."""
        values = cells.values
        if not len(sizes := np.abs(values[np.nan_to_num(values) != 0])):
            return values
        if self.unit == "%" and np.median(sizes) < min(self.size / 10, 1):
            raise self._other_form(cells.name, sizes[0].item())
        fractions = np.nan_to_num(values) % 1 != 0
        if (
            self.form != "comma"
            or self.unit
            or not (fractions.any() and _may_be_marked(sizes))
        ):
            return values
        smaller = self.size / np.median(abs(values[fractions]))
        if smaller < 10:
            return values
        if smaller < 100 or np.all(sizes.round(2) == sizes):
            raise self._other_form(cells.name, values[fractions][0].item())
        return np.where(fractions, np.rint(1000 * values), values)

    def _other_form(self, name: Any, example: Any) -> ValueError:
        form = " ".join(filter(None, [self.form, self.unit]))
        return ValueError(
            f"Column {name!r} had {self.kind}s in fit{f' ({form})' * bool(form)}, and "
            f"{example!r} is not of that form. Write it as it was in fit."
        )

    def _by_number(self) -> dict[float | None, int]:
        """Return the positions of the levels that spell a number, unless two spell one."""
        found: dict[float | None, set[int]] = {}
        # An f beside an m is no "false".
        is_flag = set(map(_spelled, self.positions)) == {0, 1}
        for key, at in self.positions.items():
            number = (
                _spelled(key) if is_flag or len(key) > 1 else parse_number("point", "", key)
            )
            found.setdefault(number, set()).add(at)
        return {n: min(own) for n, own in found.items() if len(own) == 1 and n is not None}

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
            steps = np.rint(1000 * values.clip(-6e10, _LAST_SECOND)).astype(
                "timedelta64[ms]"
            )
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
    columns: list[Cells],
    weights: Array | None = None,
    *,
    named: bool = True,
    blanks: Iterable[str] = (),
    brief: bool = False,
) -> list[ColumnType]:
    """Find what each column holds. Only in a frame can numbers be ``named`` as ids.

    A ``brief`` category, for people to read, has no more than its 40 commonest levels.
    """
    quantities = [_quantity(cells, named) for cells in columns]
    if any(quantity and quantity.form == "comma" for quantity in quantities):
        for cells in (cells for cells in columns if cells.kind == "number"):
            _refuse_marks_as_points(cells)
    # A file that writes NA among its numbers means the same by it among its categories.
    markers = {*BLANKS, *blanks}
    for cells, quantity in zip(columns, quantities, strict=True):
        if quantity and quantity.kind != "none":
            markers |= MARKERS.intersection(map(key_of, cells.levels)) - {"none", "unknown"}
    return [
        quantity or _categories(cells, weights, tuple(sorted(markers)), brief)
        for cells, quantity in zip(columns, quantities, strict=True)
    ]


def _may_be_marked(sizes: Array) -> bool:
    """Tell whether a reader may have taken these numbers' thousands marks for points."""
    return bool(np.all((sizes >= 1) & (sizes < 1000) & (sizes.round(3) == sizes)))


def _refuse_marks_as_points(cells: Cells) -> None:
    sizes = np.abs(cells.values[np.nan_to_num(cells.values) != 0])
    if _may_be_marked(sizes):
        for size in sizes[sizes.round(2) != sizes][:1]:
            cause = f"beside columns with decimal commas, {size} may have a thousands mark"
            raise ambiguous(cells.name, cause)


def _quantity(cells: Cells, named: bool) -> ColumnType | None:
    """Return the type of a column of numbers or dates, and None for any other."""
    if np.isnan(cells.values).all():
        return ColumnType("none", unfit="no values")
    found = ColumnType(cells.kind, blanks=tuple(sorted(MARKERS)), time_zone=cells.time_zone)
    if cells.kind in ("ordered", "category"):
        return None
    if cells.kind == "text":
        if (spelling := _spelling_of(cells)) is None:
            return None
        texts = [str(t).strip() for t in cells.levels if key_of(t) not in MARKERS]
        example = max(
            texts, key=lambda text: (not NUMERAL.fullmatch(text), len(text), text)
        )
        found = found._replace(**spelling._asdict(), example=example)
        if found.kind == "number" and (found.unit == "%" or found.form == "comma"):
            sizes = np.abs(np.nan_to_num(found.read(cells)))
            found = found._replace(
                size=float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
            )
    if found.kind == "number" and named and _is_id(cells, found.read(cells)):
        return found._replace(unfit="an id")
    return found


def _spelling_of(cells: Cells) -> Spelling | None:
    texts = {key_of(level): str(level) for level in cells.levels}
    try:
        return spelling_of(_counts(cells, tuple(MARKERS)), texts, cells.name)
    except ValueError:
        if _ID_NAME.search(str(cells.name)):
            return None
        raise


def _spelled(key: str) -> float | None:
    return _TRUTH.get(key, parse_number("point", "", key))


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
        serial = low >= 10 ** (SERIAL_DIGITS - 1) and alike
        is_key = serial or high - low < 1.2 * count
    return count >= _LEAST_ID_ROWS and (is_named or (is_key and count == len(values)))


def _count_integers(given: Iterable[Any]) -> int:
    """Count the distinct values that are written out in full, with digits alone."""
    return sum(str(value).strip().removeprefix("-").isdigit() for value in set(given))


def _categories(
    cells: Cells, weights: Array | None, blanks: tuple[str, ...], brief: bool
) -> ColumnType:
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

    n_rows, held = counts.total(), _counts(cells, blanks, weights)
    ranked = sorted(held, key=lambda key: (-held[key], key))
    sizes = np.array([held[key] for key in ranked]) * (n_rows / held.total())
    least = min(_RARE_SHARE * n_rows, _AMPLE_ROWS)
    if (usual := sizes[by_weight(sizes, 1)[0]]) >= _LEAST_USUAL_ROWS and not brief:
        least = min(least, _SHARE_OF_USUAL * usual)
    frequent = (sizes >= _LEAST_SHARE * n_rows) & (not brief)
    frequent[:_PLAIN_LEVELS] = True
    n_common = int(np.sum(frequent & (sizes >= least - 1e-9)))
    n_common += n_common == len(ranked) - 1  # a pool of one would only lose its name
    common = sorted(ranked[:n_common], key=lambda key: (_as_float(labels[key]), key))
    found = _with_levels("category", common, ranked[n_common:], labels, blanks)
    unique = len(counts) == n_rows >= _LEAST_TEXT_ID_ROWS
    if unique or len(counts) > max(n_rows / 2, FEW_VALUES):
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


def _counts(
    cells: Cells, blanks: tuple[str, ...], weights: Array | None = None
) -> Counter[str]:
    (keys, codes), counts = _keys(cells), Counter[str]()
    rows = np.bincount(codes + 1, weights, len(keys) + 1)[1:]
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
