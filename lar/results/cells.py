"""Spelling the values of blocks, so that every format has the same words for the same number."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from lar import text
from lar.results.blocks import Column, Facts, Figure, Table

MAX_ROWS = 10_000
MAX_CELL = 2000
NOT_FINITE = ("NaN", "Infinity", "-Infinity")
"""A report holds these numbers as strings."""


class SpeltColumn(NamedTuple):
    """A column with its cells. An empty cell has the value None."""

    column: Column
    cells: list[Figure]
    is_numeric: bool


def spell(value: Any) -> str:
    """Return the words for a value that has no format of its own."""
    if isinstance(value, str):
        return value
    if isinstance(value, Figure):
        return value.words
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        return text.number(float(value))
    if isinstance(value, Mapping):
        return ", ".join(f"{spell(key)} {spell(item)}" for key, item in value.items())
    if isinstance(value, Sequence):
        return ", ".join(map(spell, value))
    return "" if value is None else str(value)


def spell_shape(dims: Any) -> str:
    """Return the words for a shape in a report, which has a description for a value that is no tensor."""
    return dims if isinstance(dims, str) else text.shape(dims)


def is_number(value: Any) -> bool:
    if isinstance(value, str):
        return value in NOT_FINITE
    return isinstance(value, Real) and not isinstance(value, bool)


def spell_facts(facts: Facts) -> dict[str, str]:
    return {label: spell(value) for label, value in facts.values.items() if value is not None}


def spell_columns(table: Table, most_rows: int = MAX_ROWS) -> list[SpeltColumn]:
    """Return the columns of a table's first rows, without those that have no value."""
    rows, spelt = table.rows[:most_rows], []
    for given, values in zip(table.columns, zip(*rows, strict=True), strict=bool(rows)):
        column = Column(given) if isinstance(given, str) else given
        cells = [_cell(value, column) for value in values]
        if known := [cell.value for cell in cells if cell.value is not None]:
            spelt.append(SpeltColumn(column, cells, all(map(is_number, known))))
    return spelt


def named_first(columns: Sequence[SpeltColumn]) -> list[SpeltColumn]:
    """Return the columns with the one that names the rows in front.

    A table for the terminal has its long names last, so that its figures line up.
    """
    last = next((one for one in reversed(columns) if not one.column.is_detail), None)
    if last and columns[0].is_numeric and not last.is_numeric and all(cell.words for cell in last.cells):
        return [last, *(one for one in columns if one is not last)]
    return list(columns)


def rows_beyond(table: Table, most_rows: int = MAX_ROWS) -> int:
    """Return the number of rows that `spell_columns` leaves out."""
    return max(0, len(table.rows) - most_rows) + table.left_out


def _cell(value: Any, column: Column) -> Figure:
    if isinstance(value, Figure):
        value, words = value
    elif value is None or (isinstance(value, list) and not value):
        return Figure(None, "")
    elif column.format:
        words = column.format(float(value) if isinstance(value, str) and value in NOT_FINITE else value)
    else:
        words = spell(value)
    return Figure(value, text.shortened(words, MAX_CELL))
