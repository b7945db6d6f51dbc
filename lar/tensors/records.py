"""Reaching any record of a text file, such as a line or a row, without holding the file in memory."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Generic, TextIO, TypeVar

from lar import text
from lar.errors import UsageError
from lar.files.digest import stamp
from lar.tensors.stored import reading

T = TypeVar("T")

BLOCK_RECORDS, BLOCK_CHARACTERS = 1024, 2**18
"""A block ends at whichever comes first. Only the start of each block is remembered."""
MAX_LINE = 2**26


class Lines(Iterator[str]):
    """The lines of an open file, with their ends. Unlike the file's own iterator, it lets the file `tell`."""

    def __init__(self, path: Path, file: TextIO, number: int = 0) -> None:
        self.path, self.file = path, file
        self.number = number
        """The number of the last line, counted from 1."""
        self.characters = 0

    def __next__(self) -> str:
        if not (line := self.file.readline(MAX_LINE)):
            raise StopIteration
        self.number, self.characters = self.number + 1, self.characters + len(line)
        if len(line) == MAX_LINE:
            raise UsageError(f"{self.path}, line {self.number}, is over the limit of {text.size(MAX_LINE)}")
        if "\0" in line:
            raise _not_text(self.path)
        return line


@contextmanager
def open_lines(path: Path) -> Iterator[Lines]:
    try:
        with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
            yield Lines(path, file)
    except UnicodeDecodeError as error:
        raise _not_text(path) from error


class Records(Generic[T]):
    """The records that `parse` makes of a file's lines after the first `skip`. It must not read ahead.

    The file is read once to count them, and `check` sees each. Then one block at a time is in memory.
    """

    def __init__(
        self,
        path: Path,
        parse: Callable[[Lines], Iterator[T]],
        skip: int = 0,
        check: Callable[[T], object] = lambda record: None,
    ) -> None:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a plain file, which lar needs to read it more than once")
        self._path, self._label, self._parse = path.absolute(), path, parse
        self._offsets: list[int] = []
        self._line_numbers, self._firsts = array("q"), array("q", [0])
        with open_lines(path) as lines:
            self._stamp = stamp(path)
            for _ in islice(lines, skip):
                pass
            records, count = parse(lines), 1
            while count:
                self._offsets.append(lines.file.tell())
                self._line_numbers.append(lines.number)
                count = lines.characters = 0
                for record in records:
                    check(record)
                    count += 1
                    if count == BLOCK_RECORDS or lines.characters > BLOCK_CHARACTERS:
                        break
                self._firsts.append(self._firsts[-1] + count)
        self._block: tuple[range, list[T]] = range(0), []

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, number: int) -> T:
        span, records = self._block  # One read, as a feed's thread and the run's may both be here.
        if number not in span:
            span, records = self._block = self._read_block(number)
        return records[number - span.start]

    def _read_block(self, number: int) -> tuple[range, list[T]]:
        if stamp(self._path) != self._stamp:
            raise UsageError(f"{self._label} has changed during the run")
        block = bisect_right(self._firsts, number) - 1
        span = range(self._firsts[block], self._firsts[block + 1])
        with open_lines(self._path) as lines:
            lines.file.seek(self._offsets[block])
            lines.number = self._line_numbers[block]
            return span, list(islice(self._parse(lines), len(span)))


def _not_text(path: Path) -> UsageError:
    return UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.")
