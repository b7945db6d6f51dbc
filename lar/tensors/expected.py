"""Reading values to hold a model's results to. Unlike inputs, they keep their own shape and type."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.preprocessing.settings import Preprocessing
from lar.tensors.convert import Note
from lar.tensors.folders import slots
from lar.tensors.read import Reader, open_arrays
from lar.tensors.stored import SURELY_FITS, StoredArray
from lar.tensors.types import DTYPES, Array, Port, Value

_LONGEST_LIST = 2**16
"""So many elements are read whatever the output has, as a list of detections may rightly be longer."""


class Expected:
    """One tensor's stored values. Files of a folder are read when they are needed, as a dump can be huge."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self.sources: dict[tuple[int, ...], Value | Path | StoredArray] = {}
        """The values, by the trips that they are from, where that is known."""

    def value(self, trips: tuple[int, ...], actual: Value) -> Value:
        source = self.sources[trips]
        if isinstance(source, Path):
            from lar.tensors.protos import read_proto

            return read_proto(source, self._port)  # type: ignore[no-any-return]
        if isinstance(source, StoredArray):
            # One that is too large to be right only needs to show its shape.
            is_larger = isinstance(actual, np.ndarray) and source.size > max(actual.size, _LONGEST_LIST)
            return np.broadcast_to(np.nan, source.shape) if is_larger else source.load()
        if isinstance(source, _Rows):
            fits = isinstance(actual, np.ndarray) and _has_rows_of(source.shape, actual.shape)
            return np.asarray(source).reshape(np.shape(actual) if fits else source.shape)  # type: ignore[arg-type]
        if isinstance(source, _Shapeless):
            fits = isinstance(actual, np.ndarray) and actual.size == source.size
            return np.asarray(source).reshape(np.shape(actual) if fits else -1)  # type: ignore[arg-type]
        return source


def is_shape_only(value: Value) -> bool:
    """Return whether a value stands for a stored one that was too large to be right, and was not read."""
    return isinstance(value, np.ndarray) and value.size > _LONGEST_LIST and not any(value.strides)


class _Shapeless(np.ndarray[Any, Any]):
    """The elements of a raw file, which take the shape of whatever they are compared with."""


class _Rows(np.ndarray[Any, Any]):
    """The rows of a table, or the channels of a recording. They say nothing of the shape within a row."""


class ExpectationReader(Reader):
    """A reader whose sets hold an `Expected` for each name. `required` are the model's outputs."""

    noun = "output"

    def __init__(
        self,
        ports: Mapping[str, Port],
        required: Iterable[str],
        note: Note,
        preprocessing: Preprocessing | None = None,
        class_labels: Mapping[str, Sequence[Any]] | None = None,
        *,
        gap: Note | None = None,
    ) -> None:
        """Make a reader. `class_labels` has the keys of each ZipMap output, in the model's order."""
        super().__init__(ports, required, note, preprocessing, gap=gap)
        self._class_labels = class_labels or {}

    def fit(self, value: Any, port: Port, origin: str) -> Expected:
        expected = Expected(port)
        if port.containers == ("sequence", "map") and (matrix := _as_matrix(value)) is not None:
            value = self._as_maps(matrix, port, origin)
        is_numeric = not (port.containers or (port.dtype and port.dtype.kind == "string"))
        if is_numeric and isinstance(value, np.ndarray | StoredArray) and value.dtype.name in DTYPES:
            expected.sources[()] = value
        else:
            loose = port if port.containers else replace(port, shape=None)
            expected.sources[()] = super().fit(value, loose, origin)
        return expected

    def read_raw(self, path: Path, port: Port) -> Array:
        return super().read_raw(path, replace(port, shape=None)).view(_Shapeless)

    def read_set(self, folder: Path) -> Mapping[str, Expected]:
        from lar.tensors.protos import stored_name

        files = slots(folder, "output", "tensor")
        if not files:
            raise UsageError(f"{folder} holds neither output_N.pb files nor test_data_set_N folders")
        values: dict[str, Expected] = {}
        for (role, number, trips), path in files.items():
            name = stored_name(path)
            if name not in self.ports and role == "tensor":
                raise self.unknown(name, f" (in {path})")
            if role == "output" and name not in self.required:
                if number >= len(self.required):
                    outputs = text.count(len(self.required), "output")
                    raise UsageError(f"{path} is numbered too high: the model has {outputs}", self.known())
                name = self.required[number]
            if values.setdefault(name, Expected(self.ports[name])).sources.setdefault(trips, path) != path:
                raise UsageError(f"two files in {folder} are for {name}")
        return values

    def unknown(self, name: str, where: str) -> UsageError:
        error = super().unknown(name, where)
        return UsageError(error.message.replace("no output", "no output or tensor", 1), *error.details)

    def _as_maps(self, matrix: Array, port: Port, origin: str) -> list[dict[Any, Any]]:
        if not (labels := self._class_labels.get(port.name)):
            raise UsageError(
                f"{port.name} takes {port}, and lar cannot see the classes for the columns of {origin}",
                "It reads them from the ZipMap node of an ONNX file. Give a list of objects as JSON.",
            )
        classes = text.listing([str(label) for label in labels])
        if matrix.shape[1] != len(labels):
            columns = text.count(matrix.shape[1], "column")
            raise UsageError(f"{port.name} has the classes {classes}, but {origin} has {columns}")
        self.note(f"{port.name}: the values of {origin} are taken for the classes {classes}")
        return [dict(zip(labels, row, strict=True)) for row in matrix.tolist()]

    def _load(self, array: StoredArray, port: Port, origin: str) -> Any:
        is_numeric = not port.containers and port.dtype and port.dtype.kind != "string"
        return (
            array
            if is_numeric and array.dtype.name in DTYPES and array.nbytes > SURELY_FITS
            else array.load()
        )

    def _read_table(self, path: Path, name: str | None) -> dict[str, Any]:
        arrays = open_arrays(self, path, name)
        return {
            key: fit_rows(self, columns.load(), self.ports[key], str(path)) for key, columns in arrays.items()
        }

    def _read_image(self, path: Path, port: Port) -> Array:
        from lar.tensors.images import read_image

        # The run's preprocessing is for what goes in.
        return read_image(path, port, Preprocessing(), self.note, self.gap)

    def _read_audio(self, path: Path, port: Port) -> Array:
        from lar.tensors.audio import read_recording

        samples, rate, _ = read_recording(path)
        self.note(f"{port.name}: {path} as it is, with {text.count(len(samples), 'sample')} at {rate:,} Hz")
        if port.dtype and port.dtype.name == "int16":
            samples = samples * 2**15
        is_last = port.shape and port.shape[-1] == samples.shape[1]
        return (samples if is_last else samples.T).view(_Rows)


def fit_rows(reader: ExpectationReader, rows: Array, port: Port, origin: str) -> Expected:
    """Return what a table's rows expect. Their type is the port's already."""
    if port.containers:
        return reader.fit(rows, port, origin)
    expected = Expected(port)
    expected.sources[()] = rows.view(_Rows)
    return expected


def _has_rows_of(stored: tuple[int, ...], actual: tuple[int, ...]) -> bool:
    """Whether the shapes differ only in axes of 1, or in how each row is folded."""
    ours, theirs = ([size for size in shape if size != 1] for shape in (stored, actual))
    is_flat = len(stored) == 2 and stored[:1] == actual[:1] and math.prod(stored) == math.prod(actual)
    return ours == theirs or is_flat


def _as_matrix(value: Any) -> Array | None:
    """Return numbers with a row for each item as a matrix, and None for anything else."""
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return np.atleast_2d(array) if array.size and array.ndim in (1, 2) and array.dtype.kind in "fiu" else None
