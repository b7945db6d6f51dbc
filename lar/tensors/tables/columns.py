"""Deciding which of a table's columns go to which input or output."""

import csv
import difflib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lar import text
from lar.errors import UsageError
from lar.flags import split_pairs
from lar.tensors.tables.layout import Hints, Layout, plain_name
from lar.tensors.types import Port

_IDENTIFIER = re.compile(
    r"(?!.*(class|label|pred|target|categ|out|token|top|max))"  # A class_id is a result.
    r"(.*_)?(id|index|idx|key|name|file|filename|path|row)"
)
_SCORE = re.compile(r"p|y|(prob|score|class|logit|pred|conf|out).*")


@dataclass(frozen=True)
class Targets:
    """The inputs or outputs that a table may be for."""

    ports: Mapping[str, Port]
    required: Sequence[str]
    """The ports that need a value. If there is just one, it takes the columns that name no port."""
    are_outputs: bool
    chosen: Mapping[str, Sequence[str]]
    """The columns that --columns gives for each."""
    class_labels: Mapping[str, Sequence[Any]]
    """The keys of each ZipMap output, in the model's order."""
    is_named: bool = False
    """Whether the user gave the table for one tensor, as NAME:FILE."""

    def width(self, name: str) -> int | None:
        """Return the number of values in one row of this tensor, if that is fixed."""
        shape = self.ports[name].shape
        if self.ports[name].containers:
            return len(self.class_labels.get(name, ())) or None
        if shape is None or (len(shape) == 1 and shape != (1,)):
            return None
        sizes = [dim for dim in shape[1:] if isinstance(dim, int)]
        return math.prod(sizes) if len(sizes) == len(shape[1:]) else None

    def hints(self, decimal: str | None, version: int) -> Hints:
        classes = [[str(label) for label in self.class_labels.get(name, ())] for name in self.ports]
        names = [*self.ports, *(word for words in (*self.chosen.values(), *classes) for word in words)]
        is_whole = len(self.required) == 1 and self.required[0] not in self.chosen
        width = self.width(self.required[0]) if is_whole else None
        return Hints(set(map(plain_name, names)), list(filter(None, classes)), width, decimal, version)


def chosen_columns(
    entries: Sequence[str | Mapping[str, Any]], names: Collection[str], unnamed: str | None
) -> dict[str, list[str]]:
    """Return what --columns says of these tensors. Columns without a tensor's name are for `unnamed`."""
    chosen = {}
    for name, value in split_pairs(entries, names):
        owner = name or (None if ":" in str(value) else unnamed)
        if owner and owner in names:
            words = next(csv.reader([value], skipinitialspace=True), []) if isinstance(value, str) else value
            if not (listed := [str(word).strip() for word in words]):
                raise UsageError(f"--columns names no column for {owner}")
            chosen[owner] = listed
    return chosen


def columns_flag(name: str, columns: str = "A,B") -> str:
    """Return the flag that gives a tensor its columns, for a line of advice."""
    return text.flag("columns", f"{name}:{columns}")


class ColumnMatcher:
    def __init__(self, path: Path, layout: Layout, targets: Targets, of_inputs: Collection[str]) -> None:
        """Index the header. `of_inputs` has the plain names of the inputs, and of their columns."""
        self._path, self._layout, self._targets, self._of_inputs = path, layout, targets, of_inputs
        self._header = layout.header or []
        self._by_name: dict[str, list[int]] = {}
        for number, heading in enumerate(self._header):
            self._by_name.setdefault(plain_name(heading), []).append(number)
        # pandas leaves the heading of its index empty, and calls it so when it reads that back.
        self._values = [
            number
            for number in range(layout.width)
            if not (self._header and re.fullmatch(r"(Unnamed: \d+)?", self._header[number]))
        ]

    def match(self) -> dict[str, list[int]]:
        """Return the columns of each tensor that the table has values for."""
        found = {name: columns for name in self._targets.ports if (columns := self._columns_of(name))}
        if self._targets.are_outputs:
            for name in (name for name in self._targets.required if name not in found):
                if columns := self._headed_by_classes(name, self._unplaced(found)):
                    found[name] = columns
        if not found:
            return self._match_whole()
        used = {number for columns in found.values() for number in columns}
        spare = [self.heading(number) for number in self._values if number not in used]
        for name in (name for name in self._targets.required if name not in found and spare):
            # An input would be generated, or an output go unchecked, for a slip in the header.
            alike = difflib.get_close_matches(plain_name(name), list(map(plain_name, spare)), 1, 0.8)
            if alike or not self._targets.are_outputs:
                raise self._no_column(
                    name,
                    spare,
                    f"Pair them with {columns_flag(name, 'COLUMN')}, "
                    f"or give each column that counts as {text.shell_word(f'NAME:{self._path}')}.",
                )
        return found

    def dropped_values(self, found: Mapping[str, Sequence[int]]) -> list[str]:
        """Return the headings of the columns that may hold expected values, but that no output takes.

        If they are enough to fill an output that has no values, raise a UsageError instead.
        """
        targets = self._targets
        lacking = [name for name in targets.required if name not in found]
        if not targets.are_outputs or targets.is_named or (targets.chosen and not lacking):
            return []
        headings = list(map(self.heading, self._unplaced(found)))
        for name in () if targets.chosen else lacking:
            if len(headings) >= (targets.width(name) or 1):
                raise self._no_column(
                    name,
                    headings,
                    f"Pair them with {columns_flag(name)}, "
                    f"or name each output that counts: {text.shell_word(f'{min(found)}:{self._path}')}",
                )
        return headings

    def _no_column(self, name: str, spare: Sequence[str], advice: str) -> UsageError:
        return UsageError(
            f"{self._path} has no column for {name}, and nothing takes {text.listing(spare)}", advice
        )

    def _unplaced(self, found: Mapping[str, Sequence[int]]) -> list[int]:
        """Return the columns that are left, but for those of inputs and those that only name a row."""
        used = {number for columns in found.values() for number in columns}
        names = {number: plain_name(self.heading(number)) for number in self._values if number not in used}
        return [
            number
            for number, name in names.items()
            if not _IDENTIFIER.fullmatch(name)
            and name not in self._of_inputs
            and re.sub(r"_?\d+$", "", name) not in self._of_inputs
        ]

    def _headed_by_classes(self, name: str, among: Sequence[int]) -> list[int]:
        """Return the columns of an output's classes in their order, if they are headed like p_0 and p_1."""
        width = self._targets.width(name) or 0
        labels = [plain_name(str(label)) for label in self._targets.class_labels.get(name, range(width))]
        if not (self._header and 1 < width <= len(among)):
            return []
        by_name = {plain_name(self._header[number]): number for number in among}
        stems = (heading.removesuffix(labels[0]) for heading in by_name if heading.endswith(labels[0]))
        groups = [
            [by_name[stem + label] for label in labels]
            for stem in stems
            if _SCORE.fullmatch(stem.rstrip("_")) and all(stem + label in by_name for label in labels)
        ]
        return groups[0] if len(groups) == 1 else []

    def heading(self, number: int) -> str:
        return (self._header and self._header[number]) or f"column {number + 1}"

    def _match_whole(self) -> dict[str, list[int]]:
        targets, noun = self._targets, "output" if self._targets.are_outputs else "input"
        if len(targets.required) != 1:
            raise UsageError(
                f"no column of {self._path} is named like an {noun}",
                self._listed(),
                f"The model's {noun}s: {text.listing(list(targets.required), 12) or 'none'}",
                f"Give it as {text.shell_word(f'NAME:{self._path}')} to fill one {noun}, "
                "or choose with --columns NAME:A,B.",
            )
        port = targets.ports[targets.required[0]]
        if port.dtype and port.dtype.kind == "string":
            raise UsageError(
                f"{port.name} takes text, so only its name can show the header of {self._path}",
                f"Head a column with {port.name}, or choose with {columns_flag(port.name)}.",
            )
        return {port.name: self._in_class_order(port.name) or self._values}

    def _in_class_order(self, name: str) -> list[int]:
        """Return all columns in the order of an output's classes, if each heading ends in one, like p_cat."""
        endings = [f"_{plain_name(str(label))}" for label in self._targets.class_labels.get(name, ())]
        headings = {number: plain_name(self._header[number]) for number in self._values if self._header}
        found = [n for ending in endings for n, heading in headings.items() if heading.endswith(ending)]
        return found if len(found) == len(endings) and sorted(found) == self._values else []

    def _columns_of(self, name: str) -> list[int]:
        if name in self._targets.chosen:
            return [number for word in self._targets.chosen[name] for number in self._chosen(word)]
        if classes := self._columns_of_classes(name):
            return classes
        own = self._find(name) if self._targets.width(name) in (1, None) else None
        # Of inputs that differ only in case, each needs its exact name.
        if own is not None and (self._header[own] == name or self._header[own] not in self._targets.ports):
            return [own]
        # The parts of a wide tensor are headed x0, x_0 or x[0], counting from 0 or 1.
        pattern = re.compile(rf"{re.escape(plain_name(name))}_?(\d{{1,9}})")
        parts = sorted(
            (int(match[1]), number)
            for heading, numbers in self._by_name.items()
            if (match := pattern.fullmatch(heading))
            for number in numbers
            if self._header[number] not in self._targets.ports
        )
        indices = [index for index, _ in parts]
        is_whole = indices in (list(range(len(parts))), list(range(1, len(parts) + 1)))
        fits = self._targets.width(name) in (len(parts), None)
        return [number for _, number in parts] if is_whole and fits else []

    def _columns_of_classes(self, name: str) -> list[int]:
        labels = [str(label) for label in self._targets.class_labels.get(name, ())]
        columns = [self._find(label) for label in labels]
        found = [number for number in columns if number is not None]
        if found and len(set(found)) < len(labels):
            # Taking the columns by their order would pass a model whose classes are not the table's.
            lacking = [label for label, n in zip(labels, columns, strict=True) if n is None] or labels
            raise UsageError(
                f"{self._path} has no column for the class {text.listing(lacking)} of {name}",
                self._listed(),
                f"{columns_flag(name)} chooses them, in the order {text.listing(labels, 12)}.",
            )
        return found

    def _find(self, name: str) -> int | None:
        alike = self._by_name.get(plain_name(name), [])
        numbers = [number for number in alike if self._header[number] == name] or alike
        if len(numbers) > 1:
            places = text.listing([str(number + 1) for number in numbers])
            raise UsageError(f"{self._path} has several columns named like {name}: numbers {places}")
        return numbers[0] if numbers else None

    def _chosen(self, word: str) -> Sequence[int]:
        if (number := self._find(word)) is not None:
            return [number]
        if span := re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word):
            first, last = int(span[1]), int(span[2] or span[1])
            if 1 <= first <= last <= self._layout.width:
                return range(first - 1, last)
        raise UsageError(
            f"--columns: {self._path} has no column {word!r}",
            self._listed(),
            *text.suggestion(word, self._header),
        )

    def _listed(self) -> str:
        if not self._header:
            return f"It has no header, and {text.count(self._layout.width, 'column')}, counted from 1."
        return f"Its columns: {text.listing([self.heading(n) for n in range(self._layout.width)], 12)}"
