"""What a column of text spells: numbers, dates or times, or else names."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sksom._encoding.text import ambiguous
from sksom._encoding.text_dates import date_form, parse_date, parse_time, time_form
from sksom._encoding.text_numbers import (
    Written,
    common_unit,
    decimal_form,
    is_currency,
    parse_number,
)

# Text with a few numbers, such as 1, 2 and "3+" or some age bands, has levels.
FEW_VALUES = 10
FEW_BANDS = 20
_DOUBTFUL_SHARE = 0.8
_LEAST_DIGIT_SHARE = 0.25  # of the letters and digits; a sentence has fewer
SERIAL_DIGITS = 9
_NUMBER = re.compile(r"\d+")


class Spelling(NamedTuple):
    kind: str  # "number", "date" or "duration"
    form: str
    unit: str = ""

    @classmethod
    def of(cls, kind: str, keys: Sequence[str], name: object) -> "Spelling":
        """Return the one that reads the most of some distinct cells."""
        if kind == "number":
            return cls(kind, decimal_form(keys, name), common_unit(keys))
        return cls(kind, date_form(keys, name) if kind == "date" else time_form(keys))

    @property
    def parser(self) -> Callable[[str], float | None]:
        if self.kind == "number":
            return partial(parse_number, self.form, self.unit)
        return partial(parse_date if self.kind == "date" else parse_time, self.form)


def spelling_of(
    counts: Counter[str], cells: dict[str, str], name: object
) -> Spelling | None:
    """``counts`` has each key's rows, and ``cells`` its text. None stands for names."""
    keys = [key for key in counts if _NUMBER.search(key)]
    if 2 * sum(counts[key] for key in keys) <= counts.total():
        return None
    many = len(keys) > np.clip(counts.total() / 2, 2, FEW_VALUES)
    for kind in ("date", "duration", "number"):
        if kind == "number" and not _may_be_amounts(keys, cells, many):
            continue
        parse = (spelling := Spelling.of(kind, keys, name)).parser
        if not (unread := [key for key in counts if parse(key) is None]):
            _check_case(spelling.unit, cells.values(), name)
            return spelling
        share = 1 - sum(counts[key] for key in unread) / counts.total()
        few = np.clip(counts.total() / 2, 3, FEW_VALUES)
        if len(counts) - len(unread) > few and share >= _DOUBTFUL_SHARE:
            raise ambiguous(name, f"it holds {kind}s, but also {cells[unread[0]]!r}")
    if len(keys) > np.clip(counts.total() / 2, 3, FEW_BANDS) and _are_quantities(keys):
        parse = Spelling("number", "point", common_unit(keys)).parser
        odd = next((key for key in counts if parse(key) is None), keys[0])
        raise ambiguous(name, f"{cells[odd]!r} is no number or date that can be read")
    return None


def _check_case(unit: str, texts: Iterable[str], name: object) -> None:
    """Keys have no case, which alone tells mW from MW, and Mb from MB."""
    if re.fullmatch(r"m[wvajb]h?|[kgt]b", unit):
        units = {match[0] for text in texts if (match := re.search(r"[A-Za-z]+$", text))}
        if len(units) > 1:
            raise ambiguous(name, f"it has the units {sorted(units)}")


def are_numbered(keys: Sequence[str]) -> bool:
    """Tell whether cells are one name with a serial number, as "shop 17" or "S-0420"."""
    found = [re.fullmatch(r"((?:#|[^\W\d])\D*)(\d+)", key) for key in keys]
    if None in found or len({match[1] for match in found if match}) > 1:
        return False
    digits = [match[2] for match in found if match]
    dense = np.ptp(np.array(digits, float)) < 2 * len(digits)
    return dense or len(set(map(len, digits))) == 1 or " " not in keys[0]


def _may_be_amounts(keys: list[str], cells: dict[str, str], many: bool) -> bool:
    """Tell a unit from a part of a name, such as "4G" or "shop 17"."""
    unit = common_unit(keys)
    if is_currency(unit) or unit in ("", "%"):
        return True
    written = {k: w for k in keys if (w := Written.of(k)) and w.unit == unit}
    if not any(own.before for own in written.values()):
        return many
    coded = all(re.search(r"\b[A-Z]{3}\s", cells[key]) for key in written)  # as ISO 4217
    fractions = not all(own.digits.isdigit() for own in written.values())
    # One letter before the digits makes a code, as E11.9 or v1.88.
    attached = len(unit) == 1 and not any(" " in key for key in written)
    return many and unit[0].isalpha() and not attached and (coded or fractions)


def _are_quantities(keys: list[str]) -> bool:
    """Codes and sentences differ in their letters too, or are words that begin with one."""
    shapes = {_NUMBER.sub("", key) for key in keys}
    digits = [sum(map(str.isdigit, key)) for key in keys]
    words = sum(key[0].isalpha() and " " not in key for key in keys)
    serial = min(digits) >= SERIAL_DIGITS and set("".join(shapes)) <= set("+-() ")
    return not (
        2 * len(shapes) > len(keys)
        or 2 * words > len(keys)
        or sum(digits) < _LEAST_DIGIT_SHARE * sum(sum(map(str.isalnum, k)) for k in keys)
        or serial
        or are_numbered(keys)
    )
