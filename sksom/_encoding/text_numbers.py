"""Numbers that were saved as text: their decimal sign, and the unit that goes with them.

All texts are keys, without case.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

from sksom._encoding.text import ambiguous

NUMERAL = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # of which a float loses nothing
_CELL = re.compile(
    r"(?P<open>\()?\s*(?P<sign>[-+])?\s*(?P<before>[^\d\s.,()+-]+(\.(?=\s))?)?\s*"
    r"(?P<inner>[-+(])?\s*(?P<digits>[.,]?\d([\d.,]|[\s'\u2019](?=\d{3}(?!\d)))*(e[+-]?\d+)?)"
    r"(?P<minus>(?<=\d)-)?\s*(?P<after>[^\d\s.,()+:-][^\d()]*?[23]?)?\s*(?P<close>\))?"
)
_DIGITS = r"(([1-9]\d{{0,2}}({0}\d{{2,3}})*{0}\d{{3}}|\d+)({1}\d*)?|{1}\d+)(e[+-]?\d+)?"
_LOOSE_SIGN = re.compile(r"(?<![^\W\d])[-+\u2212]|[-+\u2212](?![^\W\d])|[()]")
_SIGNS = {"point": ".", "comma": ","}
_GROUPS = {"point": ",", "comma": "."}
_WELL_FORMED = {
    form: re.compile(_DIGITS.format(re.escape(_GROUPS[form]), re.escape(sign)))
    for form, sign in _SIGNS.items()
}


class Written(NamedTuple):
    """The parts of a cell."""

    before: str
    digits: str
    after: str
    negative: bool

    @classmethod
    def of(cls, key: str) -> Self | None:
        if not (found := _CELL.fullmatch(key.replace("\u2212", "-"))):
            return None
        signs = [s for s in found.group("open", "sign", "inner", "minus") if s]
        if len(signs) > 1 or bool(found["close"]) != ("(" in signs):
            return None
        digits = re.sub(r"[\s'\u2019]", "", found["digits"])
        return cls(
            found["before"] or "", digits, found["after"] or "", signs not in ([], ["+"])
        )

    @property
    def unit(self) -> str:
        return self.before + self.after

    def value(self, form: str) -> float | None:
        """``form`` names the decimal sign."""
        if not _WELL_FORMED[form].fullmatch(self.digits):
            return None
        size = float(self.digits.replace(_GROUPS[form], "").replace(",", "."))
        return -size if self.negative else size


def is_currency(unit: str) -> bool:
    return any(unicodedata.category(letter) == "Sc" for letter in unit)


def parse_number(form: str, unit: str, key: str) -> float | None:
    """Only a currency's sign, or the unit of a zero, may be left out."""
    if (written := Written.of(key)) is None or (value := written.value(form)) is None:
        return None
    bare = not written.unit and ((is_currency(unit) and len(unit) == 1) or value == 0)
    return value if bare or written.unit == unit else None


def common_unit(keys: Sequence[str]) -> str:
    units = Counter(written.unit for written in map(Written.of, keys) if written)
    return max(units, key=lambda unit: (is_currency(unit), units[unit]), default="")


def decimal_form(keys: Sequence[str], name: object) -> str:
    """Return the form that reads the most cells, unless the other reads them otherwise."""
    cells = {key: written for key in keys if (written := Written.of(key))}
    readings = {form: [c.value(form) for c in cells.values()] for form in _SIGNS}
    point, comma = (values.count(None) for values in readings.values())
    pairs = zip(cells, *readings.values(), strict=True)
    doubtful = [key for key, a, b in pairs if None not in (a, b) and a != b]
    if point != comma or not doubtful:
        return "point" if point <= comma else "comma"
    # Decimals are padded or they are not. With 12.500 and 950, the mark is for thousands.
    marks = {mark for key in doubtful for mark in ".," if mark in cells[key].digits}
    padded = any(cells[key].digits.endswith("0") for key in doubtful)
    whole = [float(c.digits) for c in cells.values() if c.digits.isdigit()]
    least = min(float(cells[key].digits.replace(",", ".")) for key in doubtful)
    # The whole numbers must lie nearer to the thousands than to the decimals.
    if not (padded and max(whole, default=0) > 1000**0.5 * least and len(marks) == 1):
        raise ambiguous(name, f"{doubtful[0]!r} may have decimals or a thousands mark")
    return "point" if marks == {","} else "comma"


def write_number(value: float, form: str, example: str) -> str:
    """Return a number with the unit and the decimals of a cell."""
    digits = re.search(r"[.,]?\d([\d.,\s'\u2019]*\d)?([eE][+-]?\d+)?", example)
    assert digits
    decimals, padded = (
        len(digits[0].partition(_SIGNS[form])[2]),
        re.match(r"0\d", digits[0]),
    )
    layout = f"0{len(digits[0]) if padded else 1}.{decimals}{'e' if digits[2] else 'f'}"
    text = format(abs(value), layout).replace(".", _SIGNS[form])
    before, after = (_LOOSE_SIGN.sub("", part) for part in example.split(digits[0], 1))
    return "-" * (round(value, decimals) < 0) + (before + text + after).strip()
