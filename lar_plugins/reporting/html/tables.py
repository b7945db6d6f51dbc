"""Tables and values, made ready for the template."""

import math
from typing import Any, NamedTuple

from lar import text
from lar.page import Table
from lar.results import cells


class Grid(NamedTuple):
    columns: list[dict[str, Any]]
    rows: list[list[Any]]
    """A cell is its text, or that and the number to sort it by."""
    left_out: int


def lay_out(table: Table) -> Grid:
    """Return a table as the template takes it. A column without any value is dropped."""
    heads, spelt = [], []
    for column, figures, is_numeric in cells.spell_columns(table):
        known = [figure.value for figure in figures if figure.value is not None]
        sizes = (abs(float(value)) for value in known) if column.bar and is_numeric else ()
        most = max(filter(math.isfinite, sizes), default=0)
        heads.append({"title": text.printable(column.title), "isNumeric": is_numeric, "bar": most})
        heads[-1]["isList"] = column.format is None and all(isinstance(value, list) for value in known)
        spelt.append(
            [
                [w, f"{float(v):.9g}".replace("inf", "Infinity")] if is_numeric and v is not None else w
                for v, w in figures
            ]
        )
    return Grid(heads, [list(row) for row in zip(*spelt, strict=True)], cells.rows_beyond(table))


spell = cells.spell
