"""Reading --expect beside a feed, where it has values for each item."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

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


class ExpectedSource(ABC):
    label: str
    names: Collection[str]
    length: int
    """The number of its items."""

    def __init__(self, reader: ExpectationReader) -> None:
        self._reader = reader

    @abstractmethod
    def item(self, number: int) -> ExpectedSet: ...

    @abstractmethod
    def fingerprint(self) -> str: ...

    def _fit(self, value: Any, name: str) -> Expected:
        return self._reader.fit(value, self._reader.ports[name], self.label)


class ExpectedArray(ExpectedSource):
    def __init__(
        self, reader: ExpectationReader, name: str, array: StoredArray, *, is_table: bool = False
    ) -> None:
        super().__init__(reader)
        self._name, self._array, self._is_table = name, array, is_table
        self.label, self.names, self.length = array.label, [name], array.count_items()

    def item(self, number: int) -> ExpectedSet:
        row, port = self._array.take([number]), self._reader.ports[self._name]
        if self._is_table:
            return {self._name: fit_rows(self._reader, row, port, self.label)}
        return {self._name: self._fit(row[0, ...], self._name)}

    def fingerprint(self) -> str:
        return self._array.digest()


class ExpectedSamples(ExpectedSource):
    def __init__(self, reader: ExpectationReader, samples: Samples) -> None:
        super().__init__(reader)
        self._samples, self.label, self.length = samples, samples.label, len(samples.names)
        self.names = list(samples.read(0)) if self.length else []

    def item(self, number: int) -> ExpectedSet:
        return self._samples.read(number)

    def fingerprint(self) -> str:
        return self._samples.fingerprint()


class ExpectedRun(ExpectedSource):
    """The outputs that an earlier run kept. Each of its items is a whole iteration."""

    def __init__(self, reader: ExpectationReader, name: str | None, store: OutputStore) -> None:
        super().__init__(reader)
        self._files, self.label = store.files(), str(store.path.parent)
        self.length = max(span.stop for span in self._files.values())
        store.check(range(self.length))
        self._read = lru_cache(1)(store.read)
        stored = self._read(next(iter(self._files)))[0]
        self.names = [name] if name else list(stored)
        for each in self.names:
            if each not in reader.ports:
                raise reader.unknown(each, f" (in {self.label})")
            if each not in stored:
                raise UsageError(f"{self.label} has no values of {each}")

    def item(self, number: int) -> ExpectedSet:
        file, span = next(pair for pair in self._files.items() if number in pair[1])
        outputs = self._read(file)[number - span.start]
        return {name: self._fit(outputs[name], name) for name in self.names}

    def fingerprint(self) -> str:
        return fingerprint(self._files)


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
            wanted, noun = (
                (self._feed.iterations, "iteration") if isinstance(source, ExpectedRun) else (items, "item")
            )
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
            if isinstance(source, ExpectedRun):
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
            yield ExpectedSamples(reader, HeldSamples(given, name, reader))
        elif not isinstance(given, str | os.PathLike):
            label = "the given array"
            yield ExpectedArray(reader, reader.port(name, label).name, HeldArray(np.asarray(given), label))
        elif (path := parse_path(os.fspath(given))).is_dir() and (
            store := OutputStore(path.absolute())
        ).files():
            yield ExpectedRun(reader, name, store)
        elif samples := open_samples(path, name, reader, "output"):
            yield ExpectedSamples(reader, samples)
        elif arrays := open_arrays(reader, path, name):
            for key, array in arrays.items():
                yield ExpectedArray(reader, key, array, is_table=path.suffix.lower() in TABLE_SUFFIXES)
        else:
            raise UsageError(
                f"a feed needs values for each item, and {given} is no such file or folder", FORMATS
            )
