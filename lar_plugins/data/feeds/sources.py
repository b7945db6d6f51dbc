"""Where items come from: an array, or a folder of samples."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lar import UsageError, text
from lar.analysis.samples import list_samples, map_array
from lar.files import fingerprint
from lar.tensors import Array, Port, Reader, Value, conform, slots
from lar.tensors.records import stamp

REMAP_BYTES = 2**22
"""The pages of a map count as this process's memory, so it is made anew after this many."""

Note = Callable[[str], None]


class ItemSource(ABC):
    label: str
    length: int
    origins: Mapping[str, str]
    """The inputs that it feeds, each with the file that it first comes from."""

    @abstractmethod
    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        """One iteration's values. Without `is_batch` there is one item."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    def files(self, items: Sequence[int]) -> list[str]:
        """Those that the items have to themselves."""
        return []


class ArraySource(ItemSource):
    def __init__(self, source: Path | Array, port: Port, label: str, note: Note) -> None:
        self._path = source.absolute() if isinstance(source, Path) else None
        self._array = map_array(source) if isinstance(source, Path) else source
        self._port, self._note, self._touched = port, note, 0
        self._stamp = self._path and stamp(self._path)
        if not self._array.ndim:
            raise UsageError(f"{label} holds a scalar, which has no items")
        self.label, self.length, self.origins = label, len(self._array), {port.name: label}

    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        # Touching a map past the end of its file would kill the process.
        if self._path and stamp(self._path) != self._stamp:
            raise UsageError(f"{self.label} has changed during the run")
        batch, port = np.asarray(self._array).take(items, 0), self._port
        self._touched += batch.nbytes
        if self._path and self._touched > REMAP_BYTES:
            self._array, self._touched = map_array(self._path), 0
        if port.shape is None:
            batch = batch if is_batch else batch[0, ...]
        elif batch.ndim == len(port.shape) + 1:  # Each item is a whole input, with any batch axis of its own.
            batch = batch[0, ...] if len(items) == 1 or not port.shape else np.concatenate(batch)
            if is_batch and not port.shape:
                raise UsageError(f"{port.name} takes {port}, which has no batch axis for --batch_size")
        return {port.name: conform(batch, port, _origin(items, self.label), self._note)}

    def fingerprint(self) -> str:
        if self._path:
            return fingerprint([self._path])
        array = self._array.astype(str) if self._array.dtype == object else self._array
        return hashlib.sha256(f"{array.dtype} {array.shape}".encode() + array.tobytes()).hexdigest()


class FolderSource(ItemSource):
    def __init__(self, folder: Path, name: str | None, reader: "SampleReader") -> None:
        self._folder, self._name, self._reader = folder.absolute(), name, reader
        self._samples = list_samples(folder, "input", reader.tell)
        self.label, self.length = str(folder), len(self._samples)
        self.stems = [Path(name).stem for name in self._samples]
        self.origins = dict.fromkeys(self._sample(0), str(folder / self._samples[0])) if self._samples else {}

    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        samples = [self._sample(item) for item in items]
        for item, sample in zip(items, samples, strict=True):
            if sample.keys() != self.origins.keys():
                held = f"{self._samples[item]} holds {text.listing(list(sample))}"
                raise UsageError(
                    f"{self.label}: {held}, but the first sample {text.listing(list(self.origins))}"
                )
        if len(samples) == 1:
            return samples[0]
        return {name: self._join(name, [sample[name] for sample in samples], items) for name in self.origins}

    def fingerprint(self) -> str:
        paths = (self._folder / name for name in self._samples)
        return fingerprint(
            file for path in paths for file in (slots(path, "input").values() if path.is_dir() else [path])
        )

    def files(self, items: Sequence[int]) -> list[str]:
        return [str(Path(self.label, self._samples[item])) for item in items]

    def _sample(self, item: int) -> dict[str, Value]:
        path = self._folder / self._samples[item]
        if not path.exists():
            raise UsageError(f"{path} is gone, or is a broken link")
        self._reader.is_quiet = item > 0
        return self._reader.read(str(path), self._name)[0]

    def _join(self, name: str, values: Sequence[Any], items: Sequence[int]) -> Value:
        port = self._reader.ports[name]
        try:
            return conform(np.concatenate(values), port, _origin(items, self.label))
        except ValueError as error:
            shapes = {
                text.shape(np.shape(v)): self._samples[item] for v, item in zip(values, items, strict=True)
            }
            raise UsageError(
                f"{self.label}: {name} of {describe_items(items)} does not stack into a batch",
                *(f"{file} is {shape}" for shape, file in list(shapes.items())[:3]),
                "Leave out --batch_size, or pad the samples.",
            ) from error


class SampleReader(Reader):
    """A sample may lack the batch axis."""

    is_quiet = False
    """Notes name the file, so only the first sample's are shown."""

    def __init__(self, ports: Mapping[str, Port], required: Iterable[str], note: Note) -> None:
        super().__init__(ports, required, note)
        self.shaped: Mapping[str, Port] = {}
        """The inputs with the sizes that the flags give."""
        self.tell = self.note
        self.note = lambda line: None if self.is_quiet else self.tell(line)

    def sized(self, port: Port) -> Port:
        """Return the input with the sizes that the flags give to an item. The feed decides its batch."""
        shape = self.shaped.get(port.name, port).shape
        if shape and len(shape) > 1:
            shape = (port.shape[0] if port.shape else None, *shape[1:])
        return replace(port, shape=shape)

    def fit(self, value: Any, port: Port, origin: str) -> Any:
        try:
            return super().fit(value, port, origin)
        except UsageError as error:
            if not port.shape or port.containers:
                raise
            try:
                return super().fit(value, replace(port, shape=port.shape[1:]), origin)[np.newaxis]
            except UsageError:
                raise error from None


def describe_items(items: Sequence[int]) -> str:
    return f"item {items[0]}" if len(items) == 1 else f"items {items[0]} to {items[-1]}"


def _origin(items: Sequence[int], label: str) -> str:
    return f"{'the batch of ' * (len(items) > 1)}{describe_items(items)} of {label}"
