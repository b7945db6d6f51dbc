"""Recognising a row of totals by its arithmetic, whatever language its label is in."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from lar.tensors.tables import numbers

MAX_COLUMNS = 8
"""So many columns settle the question, and the others are not summed."""
MIN_EVIDENCE = 4
"""A row is no total by chance if its matching digits, and the like, come to this many."""
BLOCK_ROWS = 1024
_LABEL = re.compile(r"(grand )?totals?:?|sum:?")


class ColumnSums:
    """The sums of a table's columns. A cell such as 1,250 is summed under each decimal mark."""

    def __init__(self, columns: Sequence[int]) -> None:
        self._columns, self._rows = columns[:MAX_COLUMNS], 0
        self._sums = {mark: np.zeros((3, len(self._columns))) for mark in ".,"}
        """For each column: the sum, the sum of the magnitudes, and the number of values that are not 0."""
        self._pending: dict[str, list[Sequence[float]]] = {mark: [] for mark in ".,"}

    def add(self, cells: Sequence[str], mark: str | None, values: Sequence[float] | None = None) -> None:
        """Add a row. `values` are the numbers in its columns, if the caller has read them already."""
        for each in mark or ".,":
            row = values[:MAX_COLUMNS] if values else [_value(cells[n], each) for n in self._columns]
            self._pending[each].append(row)
        self._rows += 1
        if self._rows % BLOCK_ROWS == 0:
            self._sum_pending()

    def is_total(self, cells: Sequence[str], mark: str, labels: Sequence[str]) -> bool:
        """Whether one of the rows that were added has the sums, or the means, of all the others.

        `labels` are its cells that no tensor of numbers takes.
        """
        self._sum_pending()
        others, is_labelled = self._rows - 1, any(map(numbers.is_text, labels))
        if others < (2 if is_labelled else 3):
            return False
        evidence, sums = 0.0, self._sums[mark].T.tolist()
        for column, (whole, magnitudes, terms) in zip(self._columns, sums, strict=True):
            if not (value := _value(cells[column], mark)):
                continue
            rest, digits = whole - value, min(len(Decimal(repr(value)).normalize().as_tuple().digits), 6)
            if _is_rounded(value, rest, terms):
                # Values of both signs cancel, and often reach any one of them by chance.
                stands_out = abs(value) >= 0.45 * magnitudes
                evidence += digits + (terms - 3 if stands_out else -1) if terms > 2 else 0
            elif is_labelled and _is_rounded(value, rest / others, terms):
                # Many a row lies at the mean by chance, and each row of a constant column does.
                evidence += 0 if math.isclose(rest / others, value, rel_tol=1e-12) else digits / 2
            else:
                return False
        return evidence + is_labelled >= MIN_EVIDENCE

    def _sum_pending(self) -> None:
        for mark, rows in self._pending.items():
            if rows:
                block = np.array(rows)
                with np.errstate(over="ignore", invalid="ignore"):
                    self._sums[mark] += np.sum([block, np.abs(block), block != 0], axis=1)
                rows.clear()


def is_named_total(labels: Sequence[str]) -> bool:
    """Whether a row calls itself a total, though its sums may be of other rows than the table has."""
    return any(_LABEL.fullmatch(label.strip().lower()) for label in labels)


def _is_rounded(written: float, exact: float, terms: float) -> bool:
    """Return whether a total differs from the sum only as a spreadsheet's rounding of cells would make it."""
    step = 0 if written.is_integer() else 10.0 ** int(Decimal(repr(written)).as_tuple().exponent)
    return abs(exact - written) <= min(step * math.sqrt(terms), 0.01 * abs(written)) + 1e-6 * abs(written)


def _value(cell: str, mark: str) -> float:
    """Return a cell's number, or 0 if it has no finite one."""
    try:
        value = numbers.to_float(cell, mark)
    except ValueError:
        return 0.0
    return value if math.isfinite(value) else 0.0
