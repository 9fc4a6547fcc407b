"""Numbers and dates that were saved as text."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

# These say that a value is missing in any column,
BLANKS = frozenset(["", "?"])
# and these only among numbers and dates, as they could be a category's name.
MARKERS = BLANKS | {"-", "--", ".", "\u2013", "\u2014", "#n/a", "<na>", "n/a", "n.a.", "na"}
MARKERS |= {"nan", "nat", "nil", "none", "null", "\\n", "missing", "unknown"}
MARKERS |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}

_SIGNS = re.compile(r"[$€£¥₹%]")
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_NUMBER = (
    r"[+-]?(([1-9]\d{{0,2}}({0}\d{{2,3}})*{0}\d{{3}}|\d+)({1}\d*)?|{1}\d+)(e[+-]?\d+)?"
)
_NUMBERS = {
    "point": re.compile(_NUMBER.format(",", r"\.")),
    "comma": re.compile(_NUMBER.format(r"\.", ",")),
}
_DAYS = ["%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y-%m"]
_DAYS += ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_DAYS += ["%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]

Parser = Callable[[str], float | None]


def key_of(value: object) -> str:
    """Return what is left of a value without its case, its outer spaces and its type."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFKC", str(value)).strip().casefold()


def parse_number(decimal_sign: str, key: str) -> float | None:
    """Read a number with a decimal "point" or "comma", as a spreadsheet may write it."""
    key = _GROUP_SPACE.sub("", _SIGNS.sub("", key)).strip().replace("\u2212", "-")
    if key[:1] + key[-1:] == "()":
        key = f"-{key[1:-1].strip()}"
    if not _NUMBERS[decimal_sign].fullmatch(key):
        return None
    grouping = "," if decimal_sign == "point" else "."
    return float(key.replace(grouping, "").replace(",", "."))


def parse_date(form: str, key: str) -> float | None:
    """Return seconds since 1970, from "iso" or a format of `strptime`."""
    try:
        if form != "iso":
            return seconds_of(datetime.strptime(key, form))
        return seconds_of(datetime.fromisoformat(key.upper())) if key[4:5] == "-" else None
    except ValueError:
        return None


def seconds_of(moment: datetime) -> float:
    """A time without a zone is taken for UTC, so that no machine's own zone matters."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


NUMBER_FORMS: dict[str, Parser] = {sign: partial(parse_number, sign) for sign in _NUMBERS}
DATE_FORMS: dict[str, Parser] = {
    form: partial(parse_date, form)
    for form in ["iso", *(day + time for day in _DAYS for time in _TIMES)]
}


def best_form(
    forms: dict[str, Parser], keys: Sequence[str], name: object
) -> tuple[str, list[str]]:
    """Return the form that reads the most of some texts, and those that it cannot read."""
    some = keys[:: max(len(keys) // 10, 1)]
    readings = {
        form: list(map(parse, keys))
        for form, parse in forms.items()
        if any(parse(key) is not None for key in some)
    }
    if not readings:
        return next(iter(forms)), list(keys)
    best = min(readings, key=lambda form: readings[form].count(None))
    for form, values in readings.items():
        tied = values.count(None) == readings[best].count(None)
        for key, first, second in zip(keys, readings[best], values, strict=True):
            # As in every CSV reader, 1.234 is a fraction unless other values tell.
            doubtful = "," in key or forms is DATE_FORMS
            if tied and doubtful and None not in (first, second) and first != second:
                raise ValueError(
                    f"Column {name!r} is ambiguous: {key!r} can be read in two ways "
                    f"({best} or {form}). Convert it, as with read_csv's decimal, "
                    "thousands or date_format."
                )
    return best, [k for k, value in zip(keys, readings[best], strict=True) if value is None]
