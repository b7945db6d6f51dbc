"""Values from files and literals, matched to the ports that they are for."""

import functools
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.tensors.convert import Note, conform
from lar.tensors.folders import data_sets, slots
from lar.tensors.textual import parse_literal, read_json, unwrap_raw
from lar.tensors.types import Array, Port, Value

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
RAW_SUFFIXES = (".bin", ".raw")
SUFFIXES = (".npy", ".npz", ".json", ".pb", *RAW_SUFFIXES, *IMAGE_SUFFIXES)
FORMATS = "lar reads .npy, .npz, .pb, .json, .bin, images, test_data_set folders and literals like [1,2]."


class Reader:
    """Reads files, folders and literals as values that fit a model's inputs.

    `required` are the ports, in order, that unnamed values stand for.
    """

    noun = "input"

    def __init__(self, ports: Mapping[str, Port], required: Iterable[str], note: Note) -> None:
        self.ports, self.required = ports, list(required)
        self.note: Note = functools.cache(note)  # Each line once, however many sets it is true of.

    def read(self, source: str, name: str | None) -> list[dict[str, Any]]:
        """One or more sets of values. `name` is the port that the user gave the source for, if any."""
        path = Path(os.path.expanduser(source))
        try:
            if os.path.isdir(path) and source:
                if name is not None:
                    raise UsageError(
                        f"{path} is a folder, which holds whole {self.noun} sets: give it without a name"
                    )
                return [dict(self.read_set(folder)) for folder in data_sets(path) or [path]]
            if os.path.exists(path) and source:
                return [self._read_file(path, name)]
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or path}: {error.strerror or error}") from error
        return [self._read_literal(source, name)]

    def fit(self, value: Any, port: Port, origin: str) -> Any:
        return conform(value, port, origin, self.note)

    def read_raw(self, path: Path, port: Port) -> Array:
        return _read_raw(path, port)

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
                raise UsageError(f"{path} has no place: the model has {inputs}", self.known())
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

    def _read_file(self, path: Path, name: str | None) -> dict[str, Value]:
        suffix = path.suffix.lower()
        found: Any
        if suffix in (".npy", ".npz"):
            found = _read_numpy(path)
        elif suffix == ".json":
            found = read_json(path)
        elif suffix == ".pb":
            from lar.tensors.protos import stored_name

            stored = stored_name(path)
            port = self.port(name or (stored if stored in self.ports else None), path)
            return self._read_proto(path, port, stored)
        elif suffix in RAW_SUFFIXES:
            port = self.port(name, path)
            found = self.read_raw(path, port)
            self.note(f"{port.name}: {path} read as raw {found.dtype.name} {text.shape(found.shape)}")
        elif suffix in IMAGE_SUFFIXES:
            from lar.tensors.images import read_image

            found = read_image(path, self.port(name, path), self.note)
        else:
            raise UsageError(f"{path} is of no format that lar knows by its ending", FORMATS)
        return self.fit_all(self.by_name(found, name, path), path)

    def _read_literal(self, source: str, name: str | None) -> dict[str, Value]:
        looks_like_file = source.lower().endswith(SUFFIXES)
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
                raise UsageError(f"cannot read the literal {_shorten(source)}: {error}") from error
            if looks_like_file or not (dtype and dtype.kind == "string"):
                raise UsageError(
                    f"no such file: {source!r}", *([] if looks_like_file else [FORMATS])
                ) from error
            # Bare text for a string input fills its one element, whatever the rank.
            assert name
            self.note(f"{name}: there is no file {source!r}, so that text is the value")
            found = np.full((1,) * len(self.ports[name].shape or ()), source, object)
        origin = f"the literal {_shorten(source)}"
        return self.fit_all(self.by_name(found, name, origin), origin)

    def _read_proto(self, path: Path, port: Port, stored_name: str) -> dict[str, Value]:
        from lar.tensors.protos import read_proto

        if stored_name and stored_name != port.name:
            self.note(f"{port.name}: taken from {path}, where it is named {stored_name}")
        return self.fit_all({port.name: read_proto(path, port)}, path)

    def by_name(self, found: Any, name: str | None, origin: object) -> dict[str, Any]:
        """Tell a lone value from a table of named ones."""
        if not isinstance(found, dict) or ("raw" in found and "raw" not in self.ports):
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

    def fit_all(self, values: Mapping[str, Any], origin: object) -> dict[str, Value]:
        fitted = {}
        for name, value in values.items():
            port = self.ports[name]
            if isinstance(value, dict) and "map" not in port.containers:
                value = unwrap_raw(value, port, str(origin))
            fitted[name] = self.fit(value, port, str(origin))
        return fitted

    def port(self, name: str | None, origin: object) -> Port:
        if name is None and len(self.required) != 1:
            raise UsageError(f"say which {self.noun} {origin} is for, as NAME:VALUE", self.known())
        return self.ports[self.required[0] if name is None else name]


def named_values(path: Path, ports: Mapping[str, Port]) -> dict[str, Any]:
    """The values in a file that says what they are called, not yet fitted. Empty for any other file."""
    suffix = path.suffix.lower()
    if suffix == ".pb":
        from lar.tensors.protos import read_proto, stored_name

        name = stored_name(path)
        return {name: read_proto(path, ports[name])} if name in ports else {}
    found = _read_numpy(path) if suffix == ".npz" else read_json(path) if suffix == ".json" else None
    return found if isinstance(found, dict) and "raw" not in found else {}


def _shorten(literal: str) -> str:
    return literal if len(literal) <= 40 else literal[:37] + "..."


def _read_numpy(path: Path) -> Array | dict[str, Array]:
    try:
        found: Array | np.lib.npyio.NpzFile = np.load(path, allow_pickle=False)
        if isinstance(found, np.ndarray):
            return found
        with found:
            return dict(found)
    except Exception as error:  # A damaged header can fail in numpy, zipfile, zlib or tokenize.
        if "Object arrays" in str(error):
            raise UsageError(
                f"{path} holds Python objects, and lar unpickles nothing", "Save strings with dtype=str."
            ) from error
        reason = "it is not a numpy file" if "pickle" in str(error) else error
        raise UsageError(f"cannot read {path}: {reason}") from error


def _read_raw(path: Path, port: Port) -> Array:
    """Bare little-endian elements. The file's size can settle one free dimension."""
    if port.dtype is None or port.dtype.kind == "string" or port.dtype.bits < 8:
        raise UsageError(f"{port.name} takes {port}, which a raw file such as {path} cannot hold")
    dims = (None,) if port.shape is None else port.shape
    free = sum(not isinstance(dim, int) for dim in dims)
    step = math.prod(dim for dim in dims if isinstance(dim, int)) * port.dtype.bits // 8
    content = path.read_bytes()
    if free > 1 and len(content) != step:
        raise UsageError(
            f"{port.name} takes {port}, and the raw file {path} does not say its shape",
            "Give it with --input_shape.",
        )
    if len(content) != step and not (free and content and step and len(content) % step == 0):
        wanted = f"{'a multiple of ' if free else ''}{step:,} bytes"
        raise UsageError(f"{port.name} takes {port}, which is {wanted}, but {path} has {len(content):,}")
    shape = [dim if isinstance(dim, int) else len(content) // (step or 1) for dim in dims]
    return np.frombuffer(content, port.dtype.numpy).reshape(shape)
