"""What all text cells share: their keys, and the words for a missing value."""

import unicodedata
from datetime import UTC, datetime

# These say that a value is missing in any column,
BLANKS = frozenset(["", "?"])
# and these only among numbers and dates, as they could be a category's name.
MARKERS = BLANKS | {"-", "--", ".", "\u2013", "\u2014", "#n/a", "<na>", "n/a", "n.a.", "na"}
MARKERS |= {"nan", "nat", "nil", "none", "null", "\\n", "missing", "unknown"}
MARKERS |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}


def key_of(value: object) -> str:
    """Return what is left of a value without its case, its outer spaces and its type."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFKC", str(value)).strip().casefold()


def seconds_of(moment: datetime) -> float:
    """A time without a zone is taken for UTC, so that no machine's own zone matters."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def ambiguous(name: object, cause: str) -> ValueError:
    return ValueError(
        f"Column {name!r} is ambiguous: {cause}. Convert it, as with read_csv's decimal, "
        "thousands or date_format, make it categorical, or give it the weight 0."
    )
