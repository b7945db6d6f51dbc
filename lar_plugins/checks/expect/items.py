"""Reading --expect beside a feed, where it has values for each item."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from lar import OutputStore, Run, UsageError, text
from lar.files import fingerprint
from lar.flags import HeldItems, split_pairs
from lar.flags import path as parse_path
from lar.inputs.samples import HeldSamples, Samples, open_samples
from lar.tensors import ExpectationReader, Expected, Port, Value
from lar.tensors.expected import fit_rows
from lar.tensors.formats import TABLE_SUFFIXES
from lar.tensors.read import open_arrays
from lar.tensors.stored import HeldArray, StoredArray
from lar_plugins.checks.expect.stored import ExpectedSet

FORMATS = "Give an array or a table with a row for each item, a folder of samples, or an --output_folder."


class ExpectedItems(Expected):
    """The values of one iteration's items, which are joined to a batch as the output's shape calls for."""

    def __init__(self, port: Port, items: Sequence[Expected]) -> None:
        super().__init__(port)
        self._items, self.sources = items, {(): None}

    def value(self, trips: tuple[int, ...], actual: Value) -> Value:
        # A raw file and a table's row take the shape of what they are compared with.
        likes = [actual] * len(self._items)
        if isinstance(actual, np.ndarray) and actual.ndim and len(actual) == len(self._items):
            likes = [actual[number, ...] for number in range(len(actual))]
        values: list[Any] = [item.value((), like) for item, like in zip(self._items, likes, strict=True)]
        if not all(isinstance(value, np.ndarray) for value in (*values, actual)):
            return values[0] if len(values) == 1 else [part for value in values for part in value]
        if len(values) == 1 and values[0].shape == np.shape(actual):  # type: ignore[arg-type]
            return values[0]  # type: ignore[no-any-return]
        try:
            # An item may have a batch axis of its own.
            return np.concatenate(values) if values[0].ndim == np.ndim(actual) else np.stack(values)  # type: ignore[arg-type]
        except ValueError:
            return values


class ExpectedSource(NamedTuple):
    label: str
    names: Collection[str]
    length: int
    item: Callable[[int], ExpectedSet]
    fingerprint: Callable[[], str]
    is_by_iteration: bool = False
    """Whether each of its items is a whole iteration."""


def _of_array(
    reader: ExpectationReader, name: str, array: StoredArray, is_table: bool = False
) -> ExpectedSource:
    def item(number: int) -> ExpectedSet:
        row, port = array.take([number]), reader.ports[name]
        if is_table:
            return {name: fit_rows(reader, row, port, array.label)}
        return {name: reader.fit(row[0, ...], port, array.label)}

    return ExpectedSource(array.label, [name], array.count_items(), item, array.digest)


def _of_samples(samples: Samples) -> ExpectedSource:
    names = list(samples.read(0)) if samples.names else []
    return ExpectedSource(samples.label, names, len(samples.names), samples.read, samples.fingerprint)


def _of_run(reader: ExpectationReader, name: str | None, store: OutputStore) -> ExpectedSource:
    """Return the outputs that an earlier run kept."""
    files, label, read = store.files(), str(store.path.parent), lru_cache(1)(store.read)
    length = max(span.stop for span in files.values())
    store.check(range(length))
    stored = read(next(iter(files)))[0]
    names = [name] if name else list(stored)
    for each in names:
        if each not in reader.ports:
            raise reader.unknown(each, f" (in {label})")
        if each not in stored:
            raise UsageError(f"{label} has no values of {each}")

    def item(number: int) -> ExpectedSet:
        file, span = next(pair for pair in files.items() if number in pair[1])
        outputs = read(file)[number - span.start]
        return {each: reader.fit(outputs[each], reader.ports[each], label) for each in names}

    return ExpectedSource(label, names, length, item, lambda: fingerprint(files), is_by_iteration=True)


class ExpectedFeed:
    """The expected values of each iteration of a feed."""

    def __init__(self, run: Run, reader: ExpectationReader) -> None:
        assert run.inputs.reader
        self._feed, self._reader = run.inputs.reader, reader
        pairs = split_pairs(run.flags["expect"], reader.ports)
        self._sources = [source for name, given in pairs for source in self._open(name, given)]
        self.names: dict[str, str] = {}
        """The label of each one's source."""
        items = self._feed.locate(self._feed.iterations - 1)[0].stop
        for source in self._sources:
            wanted, noun = (self._feed.iterations, "iteration") if source.is_by_iteration else (items, "item")
            if source.length != wanted:
                held = text.count(source.length, noun)
                raise UsageError(
                    f"{source.label} has values for {held}, and the feed has {wanted:,}", FORMATS
                )
            for name in source.names:
                if name in self.names:
                    raise UsageError(f"{name} is given twice: by {self.names[name]} and by {source.label}")
                self.names[name] = source.label
        self.at(0)  # So that a fault in the values shows before the run.

    def at(self, iteration: int) -> ExpectedSet:
        values: ExpectedSet = {}
        for source in self._sources:
            if source.is_by_iteration:
                values |= source.item(iteration % source.length)
                continue
            items = [source.item(number) for number in self._feed.locate(iteration)[0]]
            for name in source.names:
                values[name] = ExpectedItems(self._reader.ports[name], [item[name] for item in items])
        return values

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256("".join(source.fingerprint() for source in self._sources).encode()).hexdigest()

    def _open(self, name: str | None, given: Any) -> Iterator[ExpectedSource]:
        reader = self._reader
        if name is not None and name not in reader.ports:
            raise reader.unknown(name, "")
        if isinstance(given, HeldItems):
            yield _of_samples(HeldSamples(given, name, reader))
        elif not isinstance(given, str | os.PathLike):
            label = "the given array"
            yield _of_array(reader, reader.port(name, label).name, HeldArray(np.asarray(given), label))
        elif (path := parse_path(os.fspath(given))).is_dir() and (
            store := OutputStore(path.absolute())
        ).files():
            yield _of_run(reader, name, store)
        elif samples := open_samples(path, name, reader, "output"):
            yield _of_samples(samples)
        elif arrays := open_arrays(reader, path, name):
            for key, array in arrays.items():
                yield _of_array(reader, key, array, is_table=path.suffix.lower() in TABLE_SUFFIXES)
        else:
            raise UsageError(
                f"a feed needs values for each item, and {given} is no such file or folder", FORMATS
            )
