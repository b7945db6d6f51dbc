"""Tables and values, made ready for the template."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lar import text
from lar.page import Column, Table

MAX_ROWS = 10_000
MAX_CELL = 2000
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class Grid(NamedTuple):
    columns: list[dict[str, Any]]
    rows: list[list[Any]]
    """A cell is its text, or that and the number to sort it by."""
    left_out: int


def lay_out(table: Table) -> Grid:
    """Return a table as the template takes it. A column without any value is dropped."""
    columns = [Column(column) if isinstance(column, str) else column for column in table.columns]
    rows = table.rows[:MAX_ROWS]
    heads, cells = [], []
    for column, values in zip(columns, zip(*rows, strict=True), strict=bool(rows)):
        if known := [value for value in values if value not in (None, [])]:
            is_numeric = all(map(_is_number, known))
            sizes = (abs(float(value)) for value in known) if column.bar and is_numeric else ()
            most = max(filter(math.isfinite, sizes), default=0)
            heads.append({"title": text.printable(column.title), "isNumeric": is_numeric, "bar": most})
            heads[-1]["isList"] = column.format is None and all(isinstance(value, list) for value in known)
            cells.append([_cell(value, column, is_numeric) for value in values])
    return Grid(heads, [list(row) for row in zip(*cells, strict=True)], len(table.rows) - len(rows))


def spell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{spell(key)} {spell(item)}" for key, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return text.number(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ", ".join(map(spell, value))
    return "" if value is None else text.printable(str(value))


def _cell(value: Any, column: Column, is_numeric: bool) -> Any:
    if value is None:
        return ""
    words = text.shortened(
        (column.format if column.format and value not in _NOT_FINITE else spell)(value), MAX_CELL
    )
    return [words, f"{float(value):.9g}".replace("inf", "Infinity")] if is_numeric else words


def _is_number(value: Any) -> bool:
    return value in _NOT_FINITE or (isinstance(value, int | float) and not isinstance(value, bool))
