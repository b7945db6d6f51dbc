"""Reading values to hold a model's results to. Unlike inputs, they keep their own shape and type."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.tensors.folders import slots
from lar.tensors.read import Reader
from lar.tensors.types import DTYPES, Array, Port, Value


class Expected:
    """One tensor's stored values. Files of a folder are read when they are needed, as a dump can be huge."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self.sources: dict[tuple[int, ...], Value | Path] = {}
        """By the trips that they are from, where that is known."""

    def value(self, trips: tuple[int, ...], actual: Value) -> Value:
        source = self.sources[trips]
        if isinstance(source, Path):
            from lar.tensors.protos import read_proto

            return read_proto(source, self._port)  # type: ignore[no-any-return]
        if isinstance(source, _Shapeless):
            fits = isinstance(actual, np.ndarray) and actual.size == source.size
            return np.asarray(source).reshape(np.shape(actual) if fits else -1)  # type: ignore[arg-type]
        return source


class _Shapeless(np.ndarray[Any, Any]):
    """The elements of a raw file, which take the shape of whatever they are compared with."""


class ExpectationReader(Reader):
    """Its sets hold an `Expected` for each name. `required` are the model's outputs."""

    noun = "output"

    def fit(self, value: Any, port: Port, origin: str) -> Expected:
        expected = Expected(port)
        is_numeric = not (port.containers or (port.dtype and port.dtype.kind == "string"))
        if is_numeric and isinstance(value, np.ndarray) and value.dtype.name in DTYPES:
            expected.sources[()] = value
        else:
            expected.sources[()] = super().fit(value, port if port.containers else _any_shape(port), origin)
        return expected

    def read_raw(self, path: Path, port: Port) -> Array:
        return super().read_raw(path, _any_shape(port)).view(_Shapeless)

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
                    raise UsageError(f"{path} has no place: the model has {outputs}", self.known())
                name = self.required[number]
            if values.setdefault(name, Expected(self.ports[name])).sources.setdefault(trips, path) != path:
                raise UsageError(f"two files in {folder} are for {name}")
        return values

    def unknown(self, name: str, where: str) -> UsageError:
        error = super().unknown(name, where)
        return UsageError(error.message.replace("no output", "no output or tensor", 1), *error.details)


def _any_shape(port: Port) -> Port:
    return replace(port, shape=None)
