"""Telling a header of numbers, such as years, from a first row of values."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Literal

from lar.tensors.tables.numbers import marks_of, to_float

YEARS = range(1800, 2200)
MIN_ROWS = 5
"""Fewer rows cannot show that the first is unlike them."""

Verdict = Literal["header", "values", "unclear"]


def judge_first_row(first: Sequence[str], others: Sequence[Sequence[str]]) -> Verdict:
    """Say what the numbers in a table's first row are, given the rows below it.

    Headings lie in order, as years or wavelengths do, and the rows below them do not.
    """
    columns = [number for number, cell in enumerate(first) if marks_of(cell)]
    if not (others and _is_ordered(top := _values(first, columns))):
        return "values"
    below = [_values(row, columns) for row in others]
    by_column = [[value for value in column if math.isfinite(value)] for column in zip(*below, strict=True)]
    are_years, is_even = _are_years(top), len(top) > 2 and _is_even(top)
    are_whole = all(first[n].strip().isdigit() for n in columns)
    has_fractions = all(any(not value.is_integer() for value in column) for column in by_column)
    if are_years:
        like_rows = sum(_are_years(row) and _is_ordered(row) for row in below)
        if 2 * like_rows >= len(below):
            return "values"
        if is_even:
            return "header"
        if len(top) > 1 and not like_rows and (has_fractions or abs(top[1] - top[0]) == 1):
            return "header" if has_fractions else "unclear"
        if not any(map(_are_years, below)) and (len(top) > 2 or has_fractions):
            return "unclear"
    if is_even and len(below) >= MIN_ROWS and not any(map(_is_even, below)):
        is_apart = all(
            rest and not min(rest) <= head <= max(rest) for head, rest in zip(top, by_column, strict=True)
        )
        if is_apart or (are_whole and not any(value.is_integer() for row in below for value in row)):
            return "unclear"
    return "values"


def _values(row: Sequence[str], columns: Sequence[int]) -> list[float]:
    """Return a row's numbers in these columns, with NaN for a cell that has none."""
    values = [math.nan] * len(columns)
    for place, column in enumerate(columns):
        with suppress(IndexError, ValueError):
            readings = [to_float(row[column], mark) for mark in marks_of(row[column])]
            # A spreadsheet may group a year's digits too, as in 2,019.
            values[place] = next((value for value in readings if _are_years([value])), readings[0])
    return values


def _are_years(values: Sequence[float]) -> bool:
    return all(value.is_integer() and int(value) in YEARS for value in values)


def _is_ordered(values: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _is_even(values: Sequence[float]) -> bool:
    """Whether the values go up or down in equal steps."""
    steps = [b - a for a, b in pairwise(values)]
    return bool(steps[0]) and all(abs(step - steps[0]) <= 1e-3 * abs(steps[0]) for step in steps)
