"""--binaries: sorting files into the model, its weights, inputs and feeds."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lar import Run, UsageError, text
from lar.files import MODEL_SUFFIXES, unwatched
from lar.flags import path as parse_path
from lar.inputs.readers import input_reader
from lar.tensors import SUFFIXES, Array, Port, Value
from lar.tensors.formats import SAMPLE_SUFFIXES
from lar.tensors.read import open_arrays, open_named
from lar.tensors.stored import StoredArray


def list_binaries(entries: Sequence[str]) -> dict[Path, bool]:
    """Return each file, and each entry of a folder, with whether the user named it."""
    found: dict[Path, bool] = {}
    for entry in entries:
        for word in [entry] if os.path.exists(entry) else filter(None, map(str.strip, entry.split(","))):
            if not (path := parse_path(word)).exists():
                raise UsageError(f"--binaries: no such file: {path}")
            inner = sorted(path.glob("[!.]*")) if path.is_dir() else []
            found |= {file: False for file in inner if file not in found} | {path: True}
    return found


def find_model(entries: Sequence[str]) -> Path:
    models = [path for path in list_binaries(entries) if path.suffix.lower() in MODEL_SUFFIXES]
    if len(models) != 1:
        held = f"{len(models)} models: {text.listing(list(map(str, models)))}" if models else "no model"
        raise UsageError(f"--binaries holds {held}", "Name one as MODEL.")
    return models[0]


class Sorter:
    """Sorts files into `inputs`, `weights` and `feeds`, and keeps the `origins` of all."""

    def __init__(self, run: Run, paths: Mapping[Path, bool]) -> None:
        self.inputs: dict[str, Value] = {}
        self.weights: dict[str, Array] = {}
        self.feeds: dict[str, Path | Array | StoredArray] = {}
        self.origins: dict[str, str] = {}
        self._run, self._paths = run, paths
        self._settable = run.model.signature.settable
        self._ports = {port.name: port for port in run.model.weights()} | self._settable
        self._by_stem = {_stem(name): name for name in self._ports} | {name: name for name in self._ports}
        self._reader = input_reader(run, self._ports)

    def sort(self) -> None:
        strays = []
        weight_files = {file.resolve() for file in self._run.model.data_files()}
        for file in weight_files:
            self._run.console.debug(f"external weights from {file}")
        # What is in an input's folder are its samples.
        samples = {path for path in self._paths if path.is_dir() and path.name in self._by_stem}
        for path, is_named in sorted(self._paths.items(), key=lambda pair: _may_be_a_source(*pair)):
            is_other = path.suffix.lower() in MODEL_SUFFIXES or path.resolve() in weight_files
            if is_other or path.parent in samples or (is_named and path.is_dir() and path not in samples):
                continue
            values = list(self._read(path))
            unknown = [name for name, _ in values if name not in self._ports]
            if is_named and len(unknown) == len(values):
                guess = text.suggestion(path.stem, self._ports)
                raise UsageError(
                    f"--binaries: {path} matches no input or weight by name", self._reader.known(), *guess
                )
            strays += [f"{name} in {path}" for name in unknown] if len(unknown) < len(values) else [str(path)]
            for name, value in values:
                if name in self.origins and _may_be_a_source(path, is_named):
                    self._run.note(f"--binaries: passing over {path}, as {self.origins[name]} gives {name}")
                elif name in self._ports:
                    self._place(self._ports[name], value, path)
        if strays:
            self._run.note(f"--binaries: nothing in the model is named like {text.listing(strays)}")

    def _read(self, path: Path) -> Iterator[tuple[str, Any]]:
        """Yield the names and the values in a file. One that is yet to be read stands for its value."""
        name = self._by_stem.get(path.name if path.is_dir() else path.stem)
        # A model's folder often holds the checkpoint that it was exported from.
        is_checkpoint = path.suffix.lower() == ".safetensors" and not self._paths[path]
        with unwatched():  # The file is protected once it has matched.
            table = open_named(path, self._ports) if path.is_file() and not is_checkpoint else {}
        if table:
            yield from table.items()
        elif name and (path.is_dir() or path.suffix.lower() in SUFFIXES):
            yield name, path

    def _place(self, port: Port, value: Any, path: Path) -> None:
        if other := self.origins.get(port.name):
            raise UsageError(f"--binaries: {port.name} is in both {other} and {path}")
        self.origins[port.name] = str(path)
        is_npy = value is path and path.suffix.lower() == ".npy"
        array = open_arrays(self._reader, path, port.name)[port.name] if is_npy else value
        if port.name in self._settable and (path.is_dir() or self._is_feed(port, array)):
            self.feeds[port.name] = value
            return
        if value is path:
            fitted = self._reader.read(str(path), port.name)[0][port.name]
        else:
            fitted = self._reader.fit_all({port.name: value}, path)[port.name]
        if port.name in self._settable:
            self.inputs[port.name] = fitted
            is_free = port.shape and not (isinstance(port.shape[0], int) or self._run.inputs.batch_size)
            if is_free and isinstance(fitted, np.ndarray) and len(fitted) > 1:
                self._run.note(
                    f"{path} fits {port.name} whole, so it is one input; --batch_size makes it a feed"
                )
        else:
            self.weights[port.name] = np.asarray(fitted)
            self._run.console.debug(f"weight {port.name} from {path}")

    def _is_feed(self, port: Port, value: Any) -> bool:
        """Whether it has an axis more than the input takes, or more rows than a batch."""
        is_array = isinstance(value, np.ndarray | StoredArray) and value.shape
        if not is_array or port.shape is None or port.containers:
            return False
        if len(value.shape) != len(port.shape):
            return len(value.shape) == len(port.shape) + 1
        rows = port.shape[0] if isinstance(port.shape[0], int) else self._run.inputs.batch_size
        is_weight = port in self._run.model.signature.defaults
        return not is_weight and rows == (self._run.inputs.batch_size or 1) and value.shape[0] > rows


def _may_be_a_source(path: Path, is_named: bool) -> bool:
    """Return whether a file in a folder may be what an array was made from.

    A folder may hold audio.wav beside the audio.npy that was made of it, and then the array counts.
    """
    return not is_named and path.is_file() and path.suffix.lower() in set(SUFFIXES) - set(SAMPLE_SUFFIXES[0])


def _stem(name: str) -> str:
    """Return a tensor's name without the characters that a file's name cannot have."""
    return re.sub(r'[\\/:*?"<>|]', "_", name)
