"""A table's cell has the SQL type that DuckDB gives to a column of such cells.

DuckDB guesses from a file's first rows. Here each cell speaks for itself, so that the result for a
record does not depend on which others come with it.
"""

import re
from collections.abc import Sequence, Set

TEXT = "VARCHAR"
STARTS_AS_DATE = re.compile(r"\d{4}-\d\d")

_DAY = r"\d{4}[-/](?:0?[1-9]|1[0-2])[-/](?:0?[1-9]|[12]\d|3[01])"
_TIME = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_WHOLE, _FRACTION = r"(?:0|[1-9]\d*)", r"(?:\.\d*)?(?:e[+-]?\d+)?"
_SPELLINGS = {
    "integer": (r"-?(?:0|[1-9]\d{0,17})", "BIGINT"),
    "long": (r"-?[1-9]\d{18,}", "HUGEINT"),
    "padded": (r"[+-]?\d{1,18}", "BIGINT"),
    "padded_long": (r"[+-]?\d+", "HUGEINT"),
    "fraction": (rf"-?(?:{_WHOLE}|(?=\.\d)){_FRACTION}", "DOUBLE"),
    "padded_fraction": (rf"[+-]?(?:\d+|(?=\.\d)){_FRACTION}|[+-]?inf(?:inity)?", "DOUBLE"),
    "nan": ("nan", "NULL"),
    "date": (_DAY, "DATE"),
    "timestamp": (rf"{_DAY}[ T]{_TIME}", "TIMESTAMP"),
    "zoned": (rf"{_DAY}[ T]{_TIME}(?:Z| UTC|[+-]\d\d(?::?\d\d)?)", "TIMESTAMPTZ"),
    "time": (_TIME, "TIME"),
    "flag": ("true|false", "BOOLEAN"),
    "word_flag": ("yes|no|t|f", "BOOLEAN"),
}
"""Each kind of spelling has a pattern and a type. The first that matches counts."""
_PATTERN = re.compile(
    r"\s*(?=[-+.\d]|[a-z]{1,8}\s*$)(?:"  # Most text fails at once here.
    + "|".join(f"(?P<{kind}>{s})" for kind, (s, _) in _SPELLINGS.items())
    + r")\s*",
    re.ASCII | re.IGNORECASE,
)

ALL = frozenset(_SPELLINGS)
DATES = frozenset(("date", "timestamp", "zoned"))
TIMES = DATES | {"time"}
_NUMBERS = frozenset(("integer", "long", "fraction"))
_PADDED = frozenset(("padded", "padded_long", "padded_fraction"))
AS_DOUBLES = "as doubles"
_FAMILIES = {
    **dict.fromkeys(("BIGINT", "HUGEINT", "BIGNUM", "DOUBLE"), "number"),
    **dict.fromkeys(("DATE", "TIMESTAMP", "TIMESTAMPTZ"), "date"),
}


def types_of(cell: str, first: Set[str], second: Set[str]) -> tuple[str, str]:
    """Returns the cell's type, and another to try if the condition fails on that.

    One is text. The type that the cell spells is first or second if its kind is in that set.
    """
    if not (match := _PATTERN.fullmatch(cell)) or (kind := str(match.lastgroup)) not in second:
        return TEXT, TEXT
    name = _SPELLINGS[kind][1]
    if name == "HUGEINT":
        name = type_of_integer(int(cell[:1000]))
    if kind not in first:
        return TEXT, name
    return "DOUBLE" if name == "BIGINT" and AS_DOUBLES in first else name, TEXT


def type_of_integer(number: int) -> str:
    bits = (~number if number < 0 else number).bit_length()
    return "BIGINT" if bits < 64 else "HUGEINT" if bits < 128 else "BIGNUM"


def family_of(name: str) -> str:
    """Values can be compared if their types are of one family."""
    return _FAMILIES.get(name, name)


def kinds_beside(texts: Sequence[str], is_ordered: bool) -> frozenset[str]:
    """Returns the spellings that are values, and not text, in a column beside these quoted texts.

    A quoted number is text, as in `id = '7'`, unless the two are compared by order.
    """
    spelt = {match.lastgroup if (match := _PATTERN.fullmatch(text)) else None for text in texts}
    if not spelt:
        return _NUMBERS | TIMES | {"flag"}
    if is_ordered and spelt <= _NUMBERS:  # Beside an integer, DuckDB would round '2.4'.
        return _NUMBERS | _PADDED | ({AS_DOUBLES} if "fraction" in spelt else set())
    alike = (DATES, frozenset(["time"]), frozenset(["flag"]))
    return next((kinds for kinds in alike if spelt <= kinds), frozenset())
