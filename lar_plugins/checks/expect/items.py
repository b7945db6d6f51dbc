"""Reading --expect beside a feed, where it has values for each item."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lar import OutputStore, Run, UsageError, text
from lar.analysis.samples import list_samples, map_array
from lar.files import fingerprint
from lar.flags import path as parse_path
from lar.flags import split_pairs
from lar.tensors import Array, ExpectationReader, Expected, Port, Value, named_values
from lar_plugins.checks.expect.stored import ExpectedSet

FORMATS = "Give a .npy or .npz with the items along axis 0, a folder of samples, or an --output_folder."


class ExpectedItems(Expected):
    """The values of one iteration's items, which are joined to a batch as the output's shape calls for."""

    def __init__(self, port: Port, items: Sequence[Expected]) -> None:
        super().__init__(port)
        self._items, self.sources = items, {(): None}

    def value(self, trips: tuple[int, ...], actual: Value) -> Value:
        is_batch = isinstance(actual, np.ndarray) and actual.ndim and len(actual) == len(self._items)
        # A raw file takes the shape of what it is compared with.
        likes: Any = actual if is_batch else [actual] * len(self._items)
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
    def __init__(self, reader: ExpectationReader, name: str, array: Array, label: str) -> None:
        super().__init__(reader)
        if not array.ndim:
            raise UsageError(f"{label} holds a scalar, which has no items")
        self._name, self._array = name, array
        self.label, self.names, self.length = label, [name], len(array)

    def item(self, number: int) -> ExpectedSet:
        return {self._name: self._fit(np.array(self._array[number, ...]), self._name)}

    def fingerprint(self) -> str:
        array = self._array.astype(str) if self._array.dtype == object else self._array
        return hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()


class ExpectedFolder(ExpectedSource):
    def __init__(self, reader: ExpectationReader, name: str | None, folder: Path) -> None:
        super().__init__(reader)
        self._name, self.label = name, str(folder)
        self._files = [folder.absolute() / file for file in list_samples(folder, "output", reader.note)]
        self.length = len(self._files)
        self.names = list(reader.read(str(self._files[0]), name)[0]) if self._files else []

    def item(self, number: int) -> ExpectedSet:
        if not (file := self._files[number]).exists():
            raise UsageError(f"{file} is gone, or is a broken link")
        values = self._reader.read(str(file), self._name)[0]
        if values.keys() != set(self.names):
            held = f"{file.name} holds {text.listing(list(values))}"
            raise UsageError(f"{self.label}: {held}, but the first sample {text.listing(list(self.names))}")
        return values

    def fingerprint(self) -> str:
        return fingerprint(
            f for path in self._files for f in (sorted(path.iterdir()) if path.is_dir() else [path])
        )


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
        # Notes name the file, so only the first item's are shown.
        self.at(0)
        reader.note = lambda _: None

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
        if not isinstance(given, str | os.PathLike):
            label = "the given array"
            yield ExpectedArray(reader, reader.port(name, label).name, np.asarray(given), label)
        elif (path := parse_path(os.fspath(given))).is_dir():
            store = OutputStore(path.absolute())
            yield ExpectedRun(reader, name, store) if store.files() else ExpectedFolder(reader, name, path)
        elif path.suffix.lower() == ".npy":
            yield ExpectedArray(reader, reader.port(name, path).name, map_array(path), str(path))
        elif path.suffix.lower() == ".npz" and path.exists():
            for key, array in reader.by_name(named_values(path, reader.ports), name, path).items():
                yield ExpectedArray(reader, key, array, f"{key} in {path}")
        else:
            raise UsageError(
                f"a feed needs values for each item, and {given} is no such file or folder", FORMATS
            )
