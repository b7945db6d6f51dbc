"""Where items come from: an array, or samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lar import Run, UsageError, text
from lar.inputs.samples import Samples
from lar.tensors import Array, Port, Reader, Value, conform
from lar.tensors.convert import Note, check_header
from lar.tensors.stored import StoredArray


class ItemSource(ABC):
    label: str
    length: int
    origins: Mapping[str, str]
    """The inputs that it feeds, each with the file that it first comes from."""

    @abstractmethod
    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        """Return one iteration's values. Without `is_batch`, there is one item."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def places(self, items: Sequence[int]) -> list[str]:
        """Return the files, or the lines of one, that these items are from."""


class ArraySource(ItemSource):
    def __init__(self, array: StoredArray, port: Port, label: str, note: Note) -> None:
        self._array, self._port, self._note = array, port, note
        self.label, self.length, self.origins = label, array.count_items(), {port.name: label}
        if self.length and port.shape and not port.containers:
            # Only the batch is still unknown. A compressed array is not inflated for a wrong shape.
            item = array.shape[1:] if len(array.shape) == len(port.shape) + 1 else (1, *array.shape[1:])
            if not replace(port, shape=(None, *port.shape[1:])).accepts(item):
                held = f"{array.dtype.name} {text.shape(item)}"
                raise UsageError(
                    f"{port.name} takes {port}, but {_origin([0], label)} holds {held}", *array.advice
                )

    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        batch, port = self._array.take(items), self._port
        if port.shape is None:
            batch = batch if is_batch else batch[0, ...]
        elif batch.ndim == len(port.shape) + 1:  # Each item is a whole input, with any batch axis of its own.
            batch = batch[0, ...] if len(items) == 1 or not port.shape else np.concatenate(batch)
            if is_batch and not port.shape:
                raise UsageError(f"{port.name} takes {port}, which has no batch axis for --batch_size")
        return {port.name: conform(batch, port, _origin(items, self.label), self._note)}

    def fingerprint(self) -> str:
        return self._array.fingerprint()

    def places(self, items: Sequence[int]) -> list[str]:
        return [self._array.place(items)]


class SampleSource(ItemSource):
    def __init__(self, samples: Samples, reader: "SampleReader") -> None:
        self._samples, self._reader = samples, reader
        self.label, self.length = samples.label, len(samples.names)
        self.origins = dict.fromkeys(samples.read(0), samples.place(0)) if self.length else {}

    @property
    def stems(self) -> list[str]:
        return [str(Path(name).with_suffix("")) for name in self._samples.names]

    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        samples = [self._samples.read(item) for item in items]
        if len(samples) == 1:
            return samples[0]
        return {name: self._join(name, [sample[name] for sample in samples], items) for name in self.origins}

    def fingerprint(self) -> str:
        return " ".join([self._samples.fingerprint(), *self._reader.treatments(self.origins, self._samples)])

    def places(self, items: Sequence[int]) -> list[str]:
        return [self._samples.place(item) for item in items]

    def _join(self, name: str, values: Sequence[Any], items: Sequence[int]) -> Value:
        port = self._reader.ports[name]
        if self._reader.keeps_whole_recordings:  # The model takes frames of zeros for padding.
            frames = max(value.shape[-1] for value in values)
            values = [np.pad(value, [(0, 0), (0, 0), (0, frames - value.shape[-1])]) for value in values]
        try:
            return conform(np.concatenate(values), port, _origin(items, self.label))
        except ValueError as error:
            shapes = {
                text.shape(np.shape(v)): self._samples.names[item]
                for v, item in zip(values, items, strict=True)
            }
            raise UsageError(
                f"{self.label}: {name} of {describe_items(items)} does not stack into a batch",
                *(f"{file} is {shape}" for shape, file in list(shapes.items())[:3]),
                "Leave out --batch_size, or pad the samples.",
            ) from error


class SampleReader(Reader):
    """A reader of a feed's samples, which may lack the batch axis."""

    def __init__(self, run: Run) -> None:
        signature = run.model.signature
        required, gap = [port.name for port in signature.inputs], partial(run.warn_of_gap, "data")
        super().__init__(signature.settable, required, run.note, run.inputs.preprocessing, gap=gap)
        self._shaped = {port.name: port for port in run.inputs.ports}
        self._is_batched = (run.inputs.batch_size or 1) > 1
        self._resized: dict[str, Port] = {}

    @property
    def keeps_whole_recordings(self) -> bool:
        return self._preprocessing.keeps_whole()

    def treatments(self, names: Collection[str], samples: Samples) -> list[str]:
        """Return what flags and configurations have done to the pictures and sound of these inputs."""
        recipes = self._preprocessing.recipes
        found = [recipes[name] for name in sorted(recipes.keys() & names)]
        for name in sorted(self._resized.keys() & names):
            from lar.tensors.images import has_sizes_already

            # Sizes that change nothing are left out, as they are from the checkpoints of earlier releases.
            sized, paths = self._resized[name], map(samples.file, range(len(samples.names)))
            if name in recipes or not all(has_sizes_already(path, self.ports[name], sized) for path in paths):
                found.append(text.shape(sized.shape))
        return found

    def sized(self, port: Port) -> Port:
        """Return the input with the sizes that the flags give to an item. The feed decides its batch."""
        shape = self._shaped.get(port.name, port).shape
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

    def _load(self, array: StoredArray, port: Port, origin: str) -> Any:
        lacks_batch = port.shape and replace(port, shape=port.shape[1:]).accepts(array.shape)
        check_header(array.shape, array.dtype, replace(port, shape=None) if lacks_batch else port, origin)
        return array.load()

    def _read_image(self, path: Path, port: Port) -> Array:
        return self._read_one(super()._read_image, path, port, batched_rank=4)

    def _read_audio(self, path: Path, port: Port) -> Array:
        return self._read_one(super()._read_audio, path, port, batched_rank=2)

    def _read_one(
        self, read: Callable[[Path, Port], Array], path: Path, port: Port, batched_rank: int
    ) -> Array:
        """Return one item of the size that the flags give. Other items fill a fixed batch, and not copies."""
        if (sized := self.sized(port)) != port:
            self._resized[port.name] = sized
        shape = sized.shape or ()
        if self._is_batched and len(shape) >= batched_rank and isinstance(shape[0], int):
            item: Array = read(path, replace(sized, shape=(1, *shape[1:])))[0]
            return item
        return read(path, sized)


def describe_items(items: Sequence[int]) -> str:
    return f"item {items[0]}" if len(items) == 1 else f"items {items[0]} to {items[-1]}"


def _origin(items: Sequence[int], label: str) -> str:
    origin = f"{describe_items(items)} of {label}"
    return f"the batch of {origin}" if len(items) > 1 else origin
