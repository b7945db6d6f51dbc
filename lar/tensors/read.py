"""Values from files and literals, matched to the ports that they are for."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.preprocessing.settings import Preprocessing
from lar.tensors import formats
from lar.tensors.convert import Note, check_header, conform
from lar.tensors.folders import data_sets, slots
from lar.tensors.polygraphy import iteration_files, saved_iterations
from lar.tensors.raw_files import read_raw
from lar.tensors.stored import StoredArray
from lar.tensors.textual import parse_literal, read_json, unwrap_raw
from lar.tensors.types import Array, Port, Value

if TYPE_CHECKING:
    from lar.tensors.tables.table import TableArray


class Reader:
    """Reads files, folders and literals as values that fit a model's inputs.

    `required` are the ports, in order, that unnamed values stand for.
    """

    noun = "input"

    def __init__(
        self,
        ports: Mapping[str, Port],
        required: Iterable[str],
        note: Note,
        preprocessing: Preprocessing | None = None,
        *,
        gap: Note | None = None,
    ) -> None:
        """Make a reader that tells `gap`, or else `note`, of data that is left out."""
        self._preprocessing = preprocessing or Preprocessing()
        self._class_labels: Mapping[str, Sequence[Any]] = {}
        self.ports, self.required = ports, list(required)
        self.note: Note = functools.cache(note)  # Each line once, however many sets it is true of.
        self.gap: Note = functools.cache(gap or note)

    def read(self, source: str, name: str | None) -> list[dict[str, Any]]:
        """Return one or more sets of values. `name` is the port that the user gave the source for, if any."""
        path = Path(os.path.expanduser(source))
        try:
            if os.path.isdir(path) and source:
                if name is not None:
                    raise UsageError(
                        f"{path} is a folder, which holds whole {self.noun} sets: give it without a name"
                    )
                return self._read_folder(path)
            if os.path.exists(path) and source:
                return self._read_file(path, name)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or path}: {error.strerror or error}") from error
        return [self._read_literal(source, name)]

    def fit(self, value: Any, port: Port, origin: str) -> Any:
        return conform(value, port, origin, self.note)

    def read_raw(self, path: Path, port: Port) -> Array:
        return read_raw(path, port, checks_type=self._preprocessing.version() > 1)

    def read_set(self, folder: Path) -> Mapping[str, Any]:
        from lar.tensors.protos import stored_name

        files = slots(folder, "input")
        if not files and self.required:
            raise UsageError(f"{folder} holds neither input_N.pb files nor test_data_set_N folders")
        values: dict[str, Value] = {}
        for slot, path in files.items():
            stored = stored_name(path)
            if stored not in self.ports and slot.number >= len(self.required):
                inputs = text.count(len(self.required), "input")
                raise UsageError(f"{path} is numbered too high: the model has {inputs}", self.known())
            port = self.ports[stored if stored in self.ports else self.required[slot.number]]
            if port.name in values:
                raise UsageError(f"two files in {folder} are for {port.name}")
            values |= self._read_proto(path, port, stored)
        return values

    def unknown(self, name: str, where: str) -> UsageError:
        return UsageError(
            f"the model has no {self.noun} {name!r}{where}", self.known(), *text.suggestion(name, self.ports)
        )

    def known(self) -> str:
        return f"The model's {self.noun}s: {text.listing(self.required, 12) or 'none'}"

    def _read_folder(self, path: Path) -> list[dict[str, Any]]:
        if not (folders := data_sets(path)) and (files := iteration_files(path)):
            return [values for file in files for values in self._read_file(file, None)]
        return [dict(self.read_set(folder)) for folder in folders or [path]]

    def _read_file(self, path: Path, name: str | None) -> list[dict[str, Any]]:
        suffix = path.suffix.lower()
        found: Any
        if suffix in formats.ARRAY_SUFFIXES:
            found = _open_array_file(path)
        elif suffix == ".json":
            if iterations := saved_iterations(found := read_json(path), path, self.note):
                return [self.fit_item(arrays, name, path) for arrays in iterations]
        elif suffix == ".pb":
            from lar.tensors.protos import stored_name

            stored = stored_name(path)
            port = self.port(name or (stored if stored in self.ports else None), path)
            return [self._read_proto(path, port, stored)]
        elif suffix in formats.RAW_SUFFIXES:
            port = self.port(name, path)
            found = self.read_raw(path, port)
            self.note(f"{port.name}: {path} read as raw {found.dtype.name} {text.shape(found.shape)}")
        elif suffix in formats.TABLE_SUFFIXES:
            return [self._read_table(path, name)]
        elif suffix in formats.AUDIO_SUFFIXES:
            found = self._read_audio(path, self.port(name, path))
        elif formats.is_image(path):
            found = self._read_image(path, self.port(name, path))
        else:
            advice = formats.ADVICE.get(suffix, formats.FORMATS)
            raise UsageError(f"{path} is of no format that lar knows by its ending", advice)
        return [self.fit_item(found, name, path)]

    def _read_table(self, path: Path, name: str | None) -> dict[str, Any]:
        from lar.tensors.tables.table import whole_shape

        values = {}
        for key, columns in _open_table(self, path, name).items():
            shape = whole_shape(columns.shape, port := self.ports[key])
            if not port.accepts(shape):
                raise columns.misshapen()
            values[key] = self.fit(columns.load().reshape(shape), port, str(path))
        return values

    def _read_image(self, path: Path, port: Port) -> Array:
        from lar.tensors.images import read_image

        return read_image(path, port, self._preprocessing, self.note, self.gap)

    def _read_audio(self, path: Path, port: Port) -> Array:
        from lar.tensors.audio import read_audio

        return read_audio(path, port, self._preprocessing, self.note, self.gap)

    def _load(self, array: StoredArray, port: Port, origin: str) -> Any:
        check_header(array.shape, array.dtype, port, origin)
        return array.load()

    def _read_literal(self, source: str, name: str | None) -> dict[str, Value]:
        shown = source if len(source) <= 40 else source[:37] + "..."
        try:
            found = parse_literal(source)
        except ValueError as error:
            prefix, colon, _ = source.rpartition(":")
            if name is None and colon and not re.match(r"[A-Za-z]:[\\/]|[\[{\"']", source):
                raise self.unknown(prefix, "") from error
            if any(source.startswith(f"{known}=") or f",{known}:" in source for known in self.ports):
                advice = f"Write NAME:SOURCE, and put ; between {self.noun}s."
                raise UsageError(f"cannot read the {self.noun} {source!r}", advice) from error
            dtype = self.ports[name].dtype if name else None
            if source.startswith(("[", "{", "(")):
                raise UsageError(f"cannot read the literal {shown}: {error}") from error
            # A model may take the name of a recording or a table as its text.
            if source.lower().endswith(formats.SAMPLE_SUFFIXES[0]) or not (dtype and dtype.kind == "string"):
                details = [] if source.lower().endswith(formats.SUFFIXES) else [formats.FORMATS]
                raise UsageError(f"no such file: {source!r}", *details) from error
            # Bare text for a string input fills its one element, whatever the rank.
            assert name
            self.note(f"{name}: there is no file {source!r}, so that text is the value")
            found = np.full((1,) * len(self.ports[name].shape or ()), source, object)
        return self.fit_item(found, name, f"the literal {shown}")

    def _read_proto(self, path: Path, port: Port, stored_name: str) -> dict[str, Value]:
        from lar.tensors.protos import read_proto

        if stored_name and stored_name != port.name:
            self.note(f"{port.name}: taken from {path}, where it is named {stored_name}")
        return self.fit_all({port.name: read_proto(path, port)}, path)

    def by_name(self, found: Any, name: str | None, origin: object) -> dict[str, Any]:
        """Tell a lone value from a table of named ones."""
        if not isinstance(found, dict) or (_is_raw_entry(found) and "raw" not in self.ports):
            return {self.port(name, origin).name: found}
        if name is not None:
            if name in found:
                return {name: found[name]}
            if "map" in self.ports[name].containers:
                return {name: found}
            if len(found) != 1:
                raise UsageError(f"{origin} has no entry {name}; it holds {text.listing(list(found), 10)}")
            return {name: next(iter(found.values()))}
        if not found and self.required:
            raise UsageError(f"{origin} holds no values")
        positional = [f"arr_{index}" for index in range(len(self.required))]
        if list(found) == positional and not found.keys() & self.ports.keys():
            self.note(f"the unnamed arrays of {origin} are taken in order as {', '.join(self.required)}")
            return dict(zip(self.required, found.values(), strict=True))
        for key in found:
            if key not in self.ports:
                raise self.unknown(str(key), f" (in {origin})")
        return found

    def fit_item(self, found: Any, name: str | None, origin: object) -> dict[str, Value]:
        """Return a lone value, or a table of named ones, by name and fitted to the ports."""
        return self.fit_all(self.by_name(found, name, origin), origin)

    def fit_all(self, values: Mapping[str, Any], origin: object) -> dict[str, Value]:
        fitted = {}
        for name, value in values.items():
            port = self.ports[name]
            if isinstance(value, StoredArray):
                value = self._load(value, port, str(origin))
            elif isinstance(value, dict) and "map" not in port.containers:
                value = unwrap_raw(value, port, str(origin))
            fitted[name] = self.fit(value, port, str(origin))
        return fitted

    def port(self, name: str | None, origin: object) -> Port:
        if name is None and len(self.required) != 1:
            raise UsageError(f"say which {self.noun} {origin} is for, as NAME:VALUE", self.known())
        return self.ports[self.required[0] if name is None else name]


def named_values(path: Path, ports: Mapping[str, Port]) -> dict[str, Any]:
    """Return the values of a file that names them, not yet fitted to their ports.

    Any other file gives an empty dict.
    """
    found = open_named(path, ports)
    return {name: value.load() if isinstance(value, StoredArray) else value for name, value in found.items()}


def open_named(path: Path, ports: Mapping[str, Port]) -> dict[str, Any]:
    """Do as `named_values` does, but leave arrays in their file."""
    suffix = path.suffix.lower()
    if suffix == ".pb":
        from lar.tensors.protos import read_proto, stored_name

        name = stored_name(path)
        return {name: read_proto(path, ports[name])} if name in ports else {}
    is_archive = suffix in (".npz", ".safetensors")
    found = _open_array_file(path) if is_archive else read_json(path) if suffix == ".json" else None
    return found if isinstance(found, dict) and not _is_raw_entry(found) else {}


def open_arrays(reader: Reader, path: Path, name: str | None) -> Mapping[str, StoredArray]:
    """Return the arrays of a table or an array file by their ports' names. Any other file has none."""
    if path.suffix.lower() in formats.TABLE_SUFFIXES:
        return _open_table(reader, path, name)
    if path.suffix.lower() in formats.ARRAY_SUFFIXES:
        return reader.by_name(_open_array_file(path), name, path)
    return {}


def _open_array_file(path: Path) -> StoredArray | dict[str, StoredArray]:
    if path.suffix.lower() == ".safetensors":
        from lar.tensors.safetensors_files import open_safetensors

        return open_safetensors(path)
    from lar.tensors.numpy_files import open_numpy

    return open_numpy(path)


def _open_table(reader: Reader, path: Path, name: str | None) -> "Mapping[str, TableArray]":
    from lar.tensors.tables.columns import Targets, chosen_columns
    from lar.tensors.tables.table import TableFile

    settings, are_outputs = reader._preprocessing, reader.noun != "input"
    required = reader.required if name is None else [name]
    ports = {key: reader.ports[key] for key in (required if name or are_outputs else reader.ports)}
    sole_input = reader.required[0] if len(reader.required) == 1 and not are_outputs else None
    chosen = chosen_columns(settings.columns, ports, sole_input or (None if are_outputs else name))
    settings.used_flags |= {"decimal", *(f"columns {key}" for key in chosen)}
    targets = Targets(ports, required, are_outputs, chosen, reader._class_labels, name is not None)
    return TableFile(path, targets, settings, reader.note, reader.gap).arrays()


def _is_raw_entry(found: dict[str, Any]) -> bool:
    return "raw" in found and not isinstance(found["raw"], StoredArray)
