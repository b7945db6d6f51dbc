"""A table's columns as arrays. The file is checked once, and then read a block of rows at a time."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.files import fingerprint
from lar.preprocessing.settings import Preprocessing
from lar.tensors.convert import Note
from lar.tensors.records import Lines, Records
from lar.tensors.stored import StoredArray
from lar.tensors.tables import numbers
from lar.tensors.tables.columns import ColumnMatcher, Targets, columns_flag
from lar.tensors.tables.layout import SAMPLE_LINES, Row, find_layout, plain_name, read_rows
from lar.tensors.tables.totals import ColumnSums, is_named_total
from lar.tensors.types import DTYPES, Array, DType, Port

_MARKS = {".": "point", ",": "comma"}


class TableFile:
    def __init__(self, path: Path, targets: Targets, settings: Preprocessing, note: Note, gap: Note) -> None:
        """Check the whole file, and tell `gap` of values that it may hold and that no check will see."""
        self.path, self._absolute, self.targets = path, path.absolute(), targets
        decimal, self._version = settings.decimal, settings.version()
        self._layout = layout = find_layout(path, targets.hints(decimal, self._version))
        self._matcher = ColumnMatcher(path, layout, targets, settings.input_headings)
        self._columns = self._matcher.match()
        if dropped := self._matcher.dropped_values(self._columns):
            gap(f"no output takes {text.listing(dropped, 8)} in {path}, so those values are not checked")
        if not targets.are_outputs:
            taken = (number for columns in self._columns.values() for number in columns)
            settings.input_headings.update(plain_name(self._matcher.heading(number)) for number in taken)
        texts = {name for name in self._columns if _dtype(targets.ports[name]).kind == "string"}
        self._numeric = sorted({n for name in self._columns.keys() - texts for n in self._columns[name]})
        self._textual = sorted({n for name in texts for n in self._columns[name]})
        self._mark, self._mark_reason = decimal, f"--decimal says {_MARKS[decimal]}" if decimal else ""
        self._first_seen: dict[str, tuple[Row, int]] = {}
        """The first place of each thing that the user should know of."""
        self._missing = self._empty_rows = 0
        self._last = Row(layout.skipped_lines, [""])
        self._sums = ColumnSums(self._numeric)
        kinds = {_dtype(targets.ports[name]).kind for name in self._columns}
        self._takes_blanks = self._version > 1 and kinds <= {"float", "string"}
        """Whether a row of empty cells can be an item. pandas writes a row of NaN in that way."""
        self._blanks = array("q")
        """The lines of such rows."""
        self._blank_lines = array("q")
        self.rows = Records(path, self._parse, layout.skipped_lines, self._check)
        self.length = len(self.rows)
        self._settle_blanks(note, gap)
        self._check_whole()
        self.mark = self._mark or "."
        self._tell(note)

    def arrays(self) -> dict[str, "TableArray"]:
        ports = self.targets.ports
        return {name: TableArray(self, ports[name], columns) for name, columns in self._columns.items()}

    def place(self, row: Row, column: int) -> str:
        cell = text.shortened(row.cells[column], 40)
        return f"{self.path}, line {row.line}, has '{cell}' in {self._matcher.heading(column)}"

    @cached_property
    def fingerprint(self) -> str:
        layout = self._layout
        return f"{fingerprint([self._absolute])} {layout.skipped_lines} {layout.delimiter} {self.mark}"

    def _parse(self, lines: Lines) -> Iterator[Row]:
        for row in read_rows(self._layout, lines):
            if not row.is_empty:
                yield row
            elif self._layout.width == 1 and len(row.cells) < 2:
                # A spreadsheet saves an empty cell in a single column as a blank line.
                if self._version > 1 and (not self._blank_lines or row.line > self._blank_lines[-1]):
                    self._blank_lines.append(row.line)
            elif len(row.cells) >= self._layout.width:
                if not self._blanks or row.line > self._blanks[-1]:  # A block may be read again.
                    self._blanks.append(row.line)
                if self._takes_blanks:
                    yield row

    def _settle_blanks(self, note: Note, gap: Note) -> None:
        """Decide whether rows of empty cells at the end are items, and say what became of all such rows."""
        inner = [line for line in self._blanks if line < self._last.line]
        at_end = self._blanks[len(inner) :]
        if self._takes_blanks:
            self.length -= len(at_end)
            self._empty_rows -= len(inner)
        # A spreadsheet saves rows that were only formatted. Unlike pandas, it writes 3 for a float.
        first_rows = (self.rows[number].cells for number in range(min(self.length, SAMPLE_LINES)))
        if at_end and any(cells[n].strip().isdigit() for cells in first_rows for n in self._numeric):
            at_end = at_end[:0]
        elif len(at_end) == 1 and self._takes_blanks and self._numeric and self.length:
            self.length += 1
            inner, at_end = [*inner, *at_end], at_end[:0]
        if inner and self._takes_blanks:
            rows = text.count(len(inner), "row")
            note(
                f"{self.path}: taking {rows} of empty cells for missing values, the first in line {inner[0]}"
            )
        start = self.rows[0].line if self.length else 0
        left_out = [line for line in self._blank_lines if start < line < self._last.line]
        if left_out := [*left_out, *(() if self._takes_blanks else inner), *at_end]:
            gap(
                f"{self.path}, line {left_out[0]}, has only empty cells and is left out, "
                "though it may be an item whose values are missing"
            )

    def _check(self, row: Row) -> None:
        cells, width = row.cells, self._layout.width
        if self._blanks and row.line == self._blanks[-1]:
            return
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            first = "its header" if self._layout.header else "the first rows"
            advice = ["A cell with the delimiter in it needs quotes."] if len(cells) > width else []
            if row.is_comment:
                advice = ["A comment may stand only above the table."]
            found = text.count(len(cells), "cell")
            raise UsageError(f"{self.path}, line {row.line}, has {found}, but {first} {width:,}", *advice)
        if (gap := row.line - self._last.line - 1) and (gap := gap - _line_breaks(cells)):
            self._empty_rows += gap
        self._last = row
        for column in self._textual:
            if cells[column] != cells[column].strip():
                self._first_seen.setdefault("spaces", (row, column))
        values = self._mark and numbers.plain_floats([cells[column] for column in self._numeric], self._mark)
        for column in () if values else self._numeric:
            self._check_number(row, column)
        self._sums.add(cells, self._mark, values or None)

    def _check_number(self, row: Row, column: int) -> None:
        cell = row.cells[column]
        if cell.isascii() and cell.isdigit():
            return
        marks = numbers.marks_of(cell)
        if not marks:
            if not numbers.is_missing(cell):
                has_choice = len(self._numeric) > len(self._columns)
                advice = ["--columns chooses the columns to read."] if has_choice else []
                raise UsageError(f"{self.place(row, column)}, which is not a number", *advice)
            self._missing += 1
            self._first_seen.setdefault("missing", (row, column))
        elif len(marks) == 2:
            # 1.234 is a little over one, or over a thousand.
            for mark in marks:
                if mark in cell:
                    self._first_seen.setdefault(mark, (row, column))
        elif not self._mark:
            self._mark, self._mark_reason = marks, f"line {row.line} has '{cell.strip()}'"
        elif marks != self._mark:
            raise UsageError(
                f"{self.place(row, column)}, with a decimal {_MARKS[marks]}, but {self._mark_reason}"
            )

    def _check_whole(self) -> None:
        if not self.length:
            raise UsageError(f"{self.path} has a header, and no rows")
        for row in filter(self._is_total, (self._last, self.rows[0])):
            raise UsageError(
                f"{self.path}, line {row.line}, looks like a row of totals",
                "Remove it. If it is an item, move it to the middle of the table.",
            )
        # Semicolons are what spreadsheets write where the decimal mark is a comma.
        for mark in ",." if self._layout.delimiter == ";" else ",":
            if not self._mark and mark in self._first_seen:
                place = self.place(*self._first_seen[mark])
                raise UsageError(
                    f"{place}, whose {_MARKS[mark]} may mark decimals or thousands",
                    "Say which with --decimal point or --decimal comma.",
                )

    def _is_total(self, row: Row) -> bool:
        spare = [cell for number, cell in enumerate(row.cells[:2]) if number not in self._textual]
        if row is self._last and is_named_total(spare):
            return True
        numeric = set(self._numeric)
        labels = [cell for number, cell in enumerate(row.cells) if number not in numeric]
        return self._version > 1 and self._sums.is_total(row.cells, self._mark or ".", labels)

    def _tell(self, note: Note) -> None:
        heading, seen = self._matcher.heading, self._first_seen

        def source(name: str, columns: Sequence[int]) -> str:
            if len(columns) == 1 and heading(columns[0]) == name:
                return name
            span = " to ".join(heading(column) for column in dict.fromkeys([columns[0], columns[-1]]))
            return f"{name} from {span}" + (f" ({len(columns):,} columns)" if len(columns) > 2 else "")

        sources = text.listing([source(*pair) for pair in self._columns.items()], 8)
        commas = ", with decimal commas" if self.mark == "," else ""
        note(f"{self.path}: {text.count(self.length, 'row')} of {sources}{commas}")
        used = {*self._numeric, *self._textual}
        remarks = list(self._layout.remarks)
        if spare := [heading(number) for number in range(self._layout.width) if number not in used]:
            remarks.append(f"passing over {text.listing(spare, 8)}")
        if self._empty_rows:
            remarks.append(f"passing over {text.count(self._empty_rows, 'empty row')}")
        if self._missing:
            first = f"the first in line {seen['missing'][0].line}"
            remarks.append(f"taking {text.count(self._missing, 'missing value')} for NaN, {first}")
        for remark in remarks:
            note(f"{self.path}: {remark}")
        if (separator := ".,".replace(self.mark, "")) in seen:
            note(f"{self.place(*seen[separator])}, whose {_MARKS[separator]} is taken to mark thousands")
        if "spaces" in seen:
            note(f"{self.place(*seen['spaces'])}, and such spaces round a text are kept")


class TableArray(StoredArray):
    """Some columns in a port's type, with a row for each item."""

    def __init__(self, table: TableFile, port: Port, columns: Sequence[int]) -> None:
        self._table, self._port, self._columns, self._type = table, port, columns, _dtype(port)
        if port.containers and not (table.targets.are_outputs and port.containers == ("sequence", "map")):
            raise UsageError(f"{port.name} takes {port}, which a table such as {table.path} cannot hold")
        self.label, self.dtype = str(table.path), self._type.numpy
        self.shape = (table.length, *_row_shape(port, len(columns)))
        self.advice = [f"{columns_flag(port.name)} chooses columns, by their names or by numbers like 2-5."]
        if len(columns) == 2:
            self.advice = [*self.advice, "If its commas are decimal marks, say --decimal comma."]

    def take(self, items: Sequence[int]) -> Array:
        rows = [self._table.rows[item] for item in items]
        values = [self._values(row) for row in rows]
        if self._type.kind != "float":
            return np.array(values, self.dtype).reshape(len(rows), *self.shape[1:])
        wide = np.array(values, np.float64).reshape(len(rows), -1)
        with np.errstate(all="ignore"):
            rounded = wide.astype(self.dtype)
            overflows = np.isfinite(wide) != np.isfinite(rounded)
        if overflows.any():
            number, position = np.argwhere(overflows)[0]
            raise self._misfit(rows[number], self._columns[position])
        return rounded.reshape(len(rows), *self.shape[1:])

    def place(self, items: Sequence[int]) -> str:
        first, last = (self._table.rows[item].line for item in (items[0], items[-1]))
        return f"{self.label}, " + (f"line {first}" if len(items) == 1 else f"lines {first} to {last}")

    def _read_whole(self) -> Array:
        whole, step = np.empty(self.shape, self.dtype), max(1, 2**14 // max(1, len(self._columns)))
        for start in range(0, len(whole), step):
            whole[start : start + step] = self.take(range(start, min(start + step, len(whole))))
        return whole

    def misshapen(self) -> UsageError:
        held = f"{text.count(self.shape[0], 'row')} and {text.count(len(self._columns), 'column')}"
        port = self._port
        fits_a_row = port.accepts((1, *self.shape[1:])) or port.accepts(self.shape[1:])
        advice = ["--feed gives the rows one after another."] if fits_a_row else self.advice
        return UsageError(f"{port.name} takes {port}, but {self.label} has {held} for it", *advice)

    def content(self) -> Iterator[bytes]:
        yield f"{self._table.fingerprint} {list(self._columns)}".encode()

    def _values(self, row: Row) -> Sequence[Any]:
        cells = [row.cells[column] for column in self._columns]
        if self._type.kind == "string":
            return cells
        if self._type.kind == "float" and (values := numbers.plain_floats(cells, self._table.mark)):
            return values
        return [self._number(row, column) for column in self._columns]

    def _number(self, row: Row, column: int) -> float:
        try:
            if self._type.kind == "float":
                return numbers.to_float(row.cells[column], self._table.mark)
            value = numbers.to_integer(row.cells[column], self._table.mark)
        except ValueError as error:
            raise self._misfit(row, column) from error
        least, greatest = self._type.limits
        if not least <= value <= greatest:
            raise self._misfit(row, column)
        return value

    def _misfit(self, row: Row, column: int) -> UsageError:
        return UsageError(
            f"{self._table.place(row, column)}, which does not fit the {self._type.name} of {self._port.name}"
        )


def whole_shape(shape: tuple[int, ...], port: Port) -> tuple[int, ...]:
    """Return the shape of all rows as one value. A row or a column fits a vector, and a matrix an image."""
    if port.shape is None or port.accepts(shape):
        return shape
    sizes = [size for size in shape if size != 1]
    padded = (1,) * (len(port.shape) - len(sizes)) + tuple(sizes)
    # A column is not turned into one item of a batch: its rows were meant as the items.
    is_batch = len(sizes) == 1 and shape[0] > 1 and len(port.shape) > 1 and port.shape[0] != 1
    return padded if port.accepts(padded) and not is_batch else shape


def _row_shape(port: Port, width: int) -> tuple[int, ...]:
    if port.shape is None or port.containers:
        return (width,)
    dims = port.shape[1:]
    if not dims:
        return () if width == 1 else (width,)
    fixed = math.prod(dim for dim in dims if isinstance(dim, int))
    free = sum(not isinstance(dim, int) for dim in dims)
    if width == fixed or (free == 1 and fixed and width % fixed == 0):
        return tuple(dim if isinstance(dim, int) else width // fixed for dim in dims)
    return (width,)


def _dtype(port: Port) -> DType:
    if port.dtype and port.dtype.kind == "complex":
        raise UsageError(f"{port.name} takes {port}, which a table cannot hold")
    return port.dtype or DTYPES["float64"]


def _line_breaks(cells: Sequence[str]) -> int:
    return sum(len(re.findall(r"\r\n?|\n", cell)) for cell in cells)
