"""Working out from a table's first lines what separates its cells, and where its header and values are."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from lar import text
from lar.errors import UsageError
from lar.tensors.records import Lines, open_lines
from lar.tensors.tables.headers import judge_first_row
from lar.tensors.tables.numbers import is_formula_error, is_missing, is_text, marks_of

SAMPLE_LINES, SAMPLE_CHARACTERS = 200, 2**18
MAX_TITLE_ROWS = 10
DELIMITERS = "\t;,|"
"""The delimiters in order of preference, since the cells of a table with semicolons may all have commas."""
NO_DELIMITER = "\x1f"


class Row(NamedTuple):
    line: int
    """The number of its last line, counted from 1."""
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def is_empty(self) -> bool:
        # pandas writes a missing value of a sole column as "", and that is no empty row.
        return self.cells != [""] and not any(map(str.strip, self.cells))

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and not is_formula_error(re.split(r"[\t;,| ]", self.cells[0])[0])


class Hints(NamedTuple):
    """What the model says of the table."""

    names: Collection[str]
    """The headings that it has a use for, as `plain_name` spells them."""
    classes: Sequence[Collection[str]]
    """The keys of each output that is a map. They may be numbers, and yet be a header."""
    width: int | None
    """The number of columns, if all go to one tensor that fixes it."""
    decimal: str | None
    version: int
    """The run's `INPUTS_VERSION`."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skips_spaces: bool = False
    """Whether a space after the delimiter belongs to it."""
    skipped_lines: int = 0
    header: list[str] | None = None
    width: int = 0
    """The number of columns, without the empty ones at the end."""
    remarks: list[str] = field(default_factory=list)

    def rows(self, lines: Iterable[str], number: Callable[[], int] | None = None) -> Iterator[Row]:
        """Yield the rows, empty ones too. `number` gives the line that was read last."""
        if self.delimiter == " ":
            lines = (re.sub("^# +", "#", line.strip()) for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.skips_spaces, strict=True)
        return (Row(number() if number else reader.line_num, cells) for cells in reader)


def plain_name(name: str) -> str:
    """Return a name in the form in which it is matched.

    `Sepal Length (cm)` and `sepal_length__cm_` are one name, as converters rewrite those of columns.
    """
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "_".join(re.findall(r"[^\W_]+", folded)) or folded.strip()


def find_layout(path: Path, hints: Hints) -> Layout:
    with open_lines(path) as lines:
        sample = _sample(lines)
    if told := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', sample[0] if sample else ""):  # Excel's hint.
        layout, sample[0] = Layout(told[1]), "\n"
    else:
        layout = _choose_delimiter(sample, hints)
    rows = _parse(sample, layout)
    if rows and len(rows[0].cells) > 1 and all(cell.startswith(" ") for cell in rows[0].cells[1:] if cell):
        rows = _parse(sample, layout := replace(layout, skips_spaces=True))
    start, has_header, remarks = _find_header(path, rows, hints)
    if start >= len(rows):
        with open_lines(path) as lines:
            # Reading them may name a fault in the quotes.
            for _ in zip(sample, read_rows(layout, lines), strict=False):
                pass
        raise UsageError(f"{path} has no rows")
    if start:
        remarks.append(f"passing over {text.count(start, 'row')} above the table")
    header = [cell.strip() for cell in _uncommented(rows[start])] if has_header else None
    width = max(n + 1 for row in rows[start:] for n, cell in enumerate(row.cells) if cell.strip() or not n)
    if header:
        width = min(width, len(header))
    elif (first := len(rows[start].cells)) < width or hints.width == first:
        width = first
    elif first > width:
        remarks.append(f"passing over {text.count(first - width, 'empty column')} at the end")
    before = start + has_header - 1
    skipped = rows[before].line if before >= 0 else int(bool(told))
    return replace(
        layout, skipped_lines=skipped, header=header and header[:width], width=width, remarks=remarks
    )


def read_rows(layout: Layout, lines: Lines) -> Iterator[Row]:
    try:
        yield from layout.rows(lines, lambda: lines.number)
    except csv.Error as error:
        raise UsageError(
            f"cannot read {lines.path}, line {lines.number}: {error}",
            f"A quote may be left open. No cell may have over {csv.field_size_limit():,} characters.",
        ) from error


def _sample(lines: Lines) -> list[str]:
    sample, filled = [], 0
    for line in lines:
        sample.append(line)
        filled += bool(line.strip())
        if filled == SAMPLE_LINES or (filled > 2 and lines.characters > SAMPLE_CHARACTERS):
            break
        if len(sample) - filled > 100 * SAMPLE_LINES:
            break
    return sample


def _parse(sample: Sequence[str], layout: Layout) -> list[Row]:
    """Return the rows that are not empty, up to the first fault. The sample may end within quotes."""
    rows = []
    with suppress(csv.Error):
        for row in layout.rows(sample):
            rows.append(row)
    return [row for row in rows if not row.is_empty]


def _choose_delimiter(sample: Sequence[str], hints: Hints) -> Layout:
    def score(layout: Layout) -> int:
        """Count the rows that have the commonest number of cells, if that is more than one."""
        widths = Counter(len(row.cells) for row in _parse(sample, layout) if not row.is_comment)
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
        return count if width > 1 else 0

    sole, spaced = Layout(NO_DELIMITER), Layout(" ", skips_spaces=True)
    delimited = max((Layout(each) for each in DELIMITERS), key=score)
    if not score(delimited):  # A space may stand between a delimiter and a quote.
        delimited = max((Layout(each, skips_spaces=True) for each in DELIMITERS), key=score)
    lines = [row.cells[0] for row in _parse(sample, sole) if not row.is_comment]
    if not lines:
        return delimited
    # A sole column may have decimal commas, or text with commas, and no quotes.
    starts_alone = not re.search(f"[{DELIMITERS}]", lines[0])
    if starts_alone and plain_name(lines[0]) in hints.names and hints.width in (1, None):
        return sole
    are_numbers = not any(map(is_text, lines[1:]))
    if are_numbers and hints.width != 2 and (starts_alone or hints.decimal == ",") and not score(spaced):
        return sole
    if score(delimited):
        return delimited
    if score(spaced) and not any(map(is_text, _parse(sample, spaced)[-1].cells)):
        return sole if are_numbers and hints.width == 1 else spaced
    # Without a delimiter in most rows, one in the first still shows that the others are too short.
    return next((Layout(each) for each in DELIMITERS if _splits(sample, each)), sole)


def _splits(sample: Sequence[str], delimiter: str) -> bool:
    """Whether the delimiter cuts the first row into cells."""
    return any(len(row.cells) > 1 for row in _parse(sample, Layout(delimiter))[:1])


def _find_header(path: Path, rows: Sequence[Row], hints: Hints) -> tuple[int, bool, list[str]]:
    """Return which row the table starts with, whether that is a header, and what the user should know."""
    width = max((len(row.filled) for row in rows if not row.is_comment), default=0)
    start = 0
    for start, row in enumerate(rows):
        cells, following = _uncommented(row), rows[start + 1 : start + 2]
        is_title = len(row.filled) == 1 < width and is_text(row.filled[0])
        if row.is_comment:
            # numpy writes its header as a comment.
            fits = any(not each.is_comment and len(each.cells) == len(cells) for each in following)
            if fits and (_names_a_column(cells, hints) or not all(map(is_text, following[0].filled))):
                return start, True, []
        elif _names_a_column(cells, hints) and not (is_title and len(cells) == 1):
            return start, True, []
        elif not is_title or start == MAX_TITLE_ROWS:
            break
    else:
        return len(rows), False, []
    # A title may have several cells, but then the header must show itself by its names.
    for number, row in enumerate(rows[start:MAX_TITLE_ROWS], start):
        if _names_a_column(row.cells, hints):
            return number, True, []
        if not all(map(is_text, row.filled)):
            break
    return start, *_is_header(path, rows[start], rows[start + 1 :], hints)


def _is_header(path: Path, first: Row, others: Sequence[Row], hints: Hints) -> tuple[bool, list[str]]:
    cells = [cell.strip() for cell in first.cells]
    numbers = [cell for cell in cells if marks_of(cell)]
    if not numbers:
        return any(map(is_text, cells)), []
    if any(set(keys) <= set(cells) for keys in hints.classes) and set(numbers) != {"0", "1"}:
        return True, []
    if numbers != [str(number) for number in range(len(numbers))] or not others:
        verdict = judge_first_row(cells, [row.cells for row in others]) if hints.version > 1 else "values"
        spelled = f"line {first.line}, which has {text.listing(numbers, 3)},"
        if verdict == "unclear":
            raise UsageError(
                f"{path}, {spelled} may be a header or a row of values",
                "If it is the header, put # before it. If it is not, add a header above it.",
            )
        return (True, [f"taking {spelled} for the header"]) if verdict == "header" else (False, [])
    # pandas numbers the columns that have no names, and gives its index an empty heading.
    pairs = [pair for row in others for pair in zip(cells, row.cells, strict=False)]
    if any(is_text(above) and marks_of(below) for above, below in pairs):
        return True, []
    has_index = not cells[0] and all(row.cells[0].strip() for row in others)
    below_numbers = [below for above, below in pairs if marks_of(above) and not is_missing(below)]
    spelled = f"line {first.line}, which counts {text.listing(numbers, 3)},"
    if has_index or all(re.search(r"[.,eE]|inf|nan", cell) for cell in below_numbers):
        return True, [f"taking {spelled} for pandas' header; if it is values, add a header"]
    return False, [f"taking {spelled} for values; if it is pandas' header, save with header=False"]


def _names_a_column(cells: Sequence[str], hints: Hints) -> bool:
    return any(is_text(cell) and plain_name(cell) in hints.names for cell in cells)


def _uncommented(row: Row) -> list[str]:
    if not row.is_comment:
        return row.cells
    first, *others = row.cells
    return [first.removeprefix("#").strip() or first, *others]  # By itself, it heads the rows' numbers.
