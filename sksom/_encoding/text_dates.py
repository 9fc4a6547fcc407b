"""Dates and times that were saved as text. All texts are keys, without case.

A date's form is a format of `strptime` for its day. Any time of day may follow that.
"""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import product

from sksom._encoding.text import ambiguous, seconds_of

ISO = "%Y-%m-%d"
_TIME = re.compile(
    r"(?P<gap>^|,?\s+|(?<=\d)t)(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(:(?P<seconds>[0-5]\d([.,]\d+)?))?(?P<half>\s*[ap]m)?"
    r"(?P<zone>\s*(z|utc|gmt)?(?P<offset>[+-]\d\d(:?\d\d)?)?)$",
    re.IGNORECASE,
)
_FIELD = re.compile(r"(\d+|[^\W\d]+)")
_MOST_FIELDS = 6
_SAMPLE_CELLS = 10
_YEAR = 365.25 * 86_400


def parse_date(form: str, key: str) -> float | None:
    """Return seconds since 1970."""
    if form == ISO and key[4:5] == "-" and key[13:14] != ".":
        with suppress(ValueError):  # the fast way
            return seconds_of(datetime.fromisoformat(key.upper()))
    clock = _TIME.search(key)
    day = _parse_day(form, key[: clock.start()] if clock else key)
    if day is None and "%b" in form.lower():  # May is a short name and a long one
        other = form.replace("%b", "%B") if "%b" in form else form.replace("%B", "%b")
        day = _parse_day(other, key[: clock.start()] if clock else key)
    return day if day is None or not clock else day + _seconds(clock) - _offset(clock)


def utc_offset(key: str) -> int | None:
    """Return the seconds by which a cell's time of day is ahead, if it names its zone."""
    clock = _TIME.search(key)
    return _offset(clock) if clock and clock["zone"].strip() else None


def parse_time(form: str, key: str) -> float | None:
    """Return the seconds of a time of day or a duration, in the form "h:m" or "h:m:s"."""
    clock = _TIME.match(key)
    if not clock or clock["zone"] or form != time_form([key]):
        return None
    return _seconds(clock)


def time_form(keys: Sequence[str]) -> str:
    """Beside 1:05:00, 59:30 may be minutes and seconds, so a column has one form."""
    return "h:m:s" if 2 * sum(key.count(":") == 2 for key in keys) > len(keys) else "h:m"


def date_form(keys: Sequence[str], name: object) -> str:
    """Return the form that reads the most cells, unless another reads them otherwise."""
    some = keys[:: max(len(keys) // _SAMPLE_CELLS, 1)]
    forms = dict.fromkeys(form for key in some for form in _forms_of(_TIME.sub("", key)))
    if len(forms) <= 1 and not any("%y" in form for form in forms):
        return next(iter(forms), ISO)
    readings = {form: [parse_date(form, key) for key in keys] for form in forms}
    fewest = min(values.count(None) for values in readings.values())
    read = {
        form: {key: v for key, v in zip(keys, values, strict=True) if v is not None}
        for form, values in readings.items()
        if values.count(None) == fewest
    }
    best = min(read, key=lambda form: _span(read[form]))
    if 2 * fewest > len(keys):
        return best
    for form, values in read.items():
        # Days that are taken for years spread over decades, and into the future.
        if in_the_future(form, values) and _span(values) > 2 * _span(read[best]):
            continue
        if key := next((k for k, v in values.items() if read[best].get(k, v) != v), None):
            raise ambiguous(name, f"{key!r} can be read as {best} or as {form}")
    if key := in_the_future(best, read[best]):
        raise ambiguous(name, f"the century of {key!r} is not clear")
    return best


def write_date(seconds: float, form: str, example: str) -> str:
    """Return a date with the time of day and the zone as a cell has them."""
    clock = _TIME.search(example.strip())
    shift = timedelta(seconds=round(seconds + (_offset(clock) if clock else 0)))
    moment = datetime(1970, 1, 1, tzinfo=UTC) + shift
    if not clock:
        return moment.strftime(form)
    times = ("%I" if clock["half"] else "%H") + ":%M" + ":%S" * bool(clock["seconds"])
    times += " %p" * bool(clock["half"])
    return moment.strftime(form + clock["gap"] + times) + clock["zone"]


def write_time(seconds: float, form: str) -> str:
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + f":{rest:02}" * (form == "h:m:s")


def _forms_of(day: str) -> Iterator[str]:
    """Yield the formats that read a day, with its fields in a customary order."""
    if len(parts := _FIELD.split(day.replace("%", "%%"))) > 2 * _MOST_FIELDS + 1:
        return
    for choice in product(*map(_codes_of, parts)):
        form = "".join(choice)
        order = "".join(re.findall("%([dmbBYy])", form)).replace("B", "b")
        named = {"dby", "dbY", "bdy", "bdY", "Ybd", "bY", "Yb", "by", "bd", "db", "yb"}
        numeric = {"Ymd", "dmY", "dmy", "Ym", "mY"}
        if "." not in form:  # those who write dots put the day first
            numeric |= {"mdY", "mdy", "ymd"}
        if len(order) < 3 and re.search(r"(?<!%)[^\W\d]", form):  # Q1 2022 is no January
            continue
        if order in named | numeric and _parse_day(form, day) is not None:
            yield form


def _codes_of(part: str) -> list[str]:
    if part.isdigit():
        return ["%Y"] if len(part) == 4 else ["%d", "%m", "%y"]
    names = [
        code for code in ("%b", "%B", "%a", "%A") if _parse_day(code, part) is not None
    ]
    return names or [part]


@lru_cache(maxsize=2**14)
def _parse_day(form: str, day: str) -> float | None:
    try:
        # A day without a year lies in a leap year.
        dated = "%y" in form.lower()
        return seconds_of(
            datetime.strptime(day + "2000" * (not dated), form + "%Y" * (not dated))
        )
    except ValueError:
        return None


def _seconds(clock: re.Match) -> float:
    hours = int(clock["hours"])
    if clock["half"]:
        hours = hours % 12 + 12 * ("p" in clock["half"].lower())
    seconds = float((clock["seconds"] or "0").replace(",", "."))
    return 3600 * hours + 60 * int(clock["minutes"]) + seconds


def _offset(clock: re.Match) -> int:
    digits = (clock["offset"] or "+00").replace(":", "").ljust(5, "0")
    return int(digits[0] + "60") * (60 * int(digits[1:3]) + int(digits[3:]))


def _span(values: dict[str, float]) -> float:
    return max(values.values()) - min(values.values())


def in_the_future(form: str, values: dict[str, float]) -> str | None:
    """Return a cell whose two-digit year may as well lie in the last century."""
    latest = max(values, key=values.__getitem__)
    return latest if "%y" in form and values[latest] > time.time() + _YEAR else None
