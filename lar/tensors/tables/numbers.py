"""The numbers in a table's cells, with either decimal mark."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none"})
_WORDS = {"true": "1", "false": "0"} | {
    sign + word: sign + word for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")
}
_SPACES = " \u00a0\u202f\u2009'’"
_NOT_PLAIN = re.compile(r"[^0-9.eE+\- ]")


def _pattern(mark: str, separator: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{separator}{_SPACES}])\d{{3}}(?:\1\d{{3}})*"
    return re.compile(
        rf"[+-]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,4}})?", re.ASCII
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


def is_missing(cell: str) -> bool:
    return _bare(cell) in MISSING


def marks_of(cell: str) -> str:
    """Return the decimal marks with which the cell is a number: `.`, `,`, both or neither."""
    cell = _bare(cell)
    if cell in _WORDS:
        return ".,"
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell))


def is_text(cell: str) -> bool:
    """Say whether the cell could be a heading or a title."""
    return not (marks_of(cell) or is_missing(cell) or is_formula_error(cell))


def is_formula_error(cell: str) -> bool:
    """Say whether a spreadsheet wrote the cell in place of a value, as it writes #DIV/0!."""
    return bool(re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", cell.strip()))


def plain_floats(cells: Sequence[str], mark: str) -> list[float] | None:
    """Return the cells' values quickly if all are bare numbers, as most are."""
    joined = " ".join(cells)
    if mark == ",":
        if "." in joined:
            return None
        cells, joined = [cell.replace(",", ".") for cell in cells], joined.replace(",", ".")
    if _NOT_PLAIN.search(joined):
        return None
    try:
        values = list(map(float, cells))
    except ValueError:
        return None
    return values if math.isfinite(sum(values)) else None


def to_float(cell: str, mark: str) -> float:
    """Parse a cell as a float, and raise a ValueError if it is too large."""
    value = float(spelled := _spelled(cell, mark))
    if math.isinf(value) and "inf" not in spelled:
        raise ValueError(cell)
    return value


def to_integer(cell: str, mark: str) -> int:
    """Parse a cell as an integer, and raise a ValueError if it is not whole.

    All digits are kept, which a float would not do.
    """
    try:
        value = Decimal(_spelled(cell, mark))
    except InvalidOperation as error:
        raise ValueError(cell) from error
    if not value.is_finite() or value.adjusted() > 20 or value != value.to_integral_value():
        raise ValueError(cell)
    return int(value)


def _spelled(cell: str, mark: str) -> str:
    cell = _bare(cell)
    return "nan" if cell in MISSING else _WORDS.get(cell) or cell.translate(_TO_PYTHON[mark])


def _bare(cell: str) -> str:
    return cell.strip().lower().replace("\u2212", "-")
