"""Files that lar writes: checked before the work, and written whole or not at all."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from lar.errors import UsageError

MODEL_SUFFIXES = (".onnx", ".ort")


def strict_json(value: Any) -> Any:
    """Copy `value` as plain JSON data, with NaN and the infinities as strings."""
    if isinstance(value, str):
        # A path that is not UTF-8 holds lone surrogates, which JSON cannot carry.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, np.ndarray | np.generic):
        return strict_json(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Mapping):
        return {strict_json(str(key)): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return strict_json(os.fspath(value)) if isinstance(value, os.PathLike) else value


def write_json(path: Path, data: Any, *, compact: bool = False) -> None:
    """Write strict JSON. `compact` is for bulk data that is plain and finite already."""
    content = orjson.dumps(data) if compact else orjson.dumps(strict_json(data), option=orjson.OPT_INDENT_2)
    try:
        _replace(path, content + b"\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, content: bytes) -> None:
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(content)
        return
    target = path.resolve()
    partial = target.with_name(f".lar-{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A device, a pipe or an open descriptor is written into, never replaced."""
    return path.exists() and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/")))


class Destinations:
    """The files that a run will write, kept apart from each other and from those that it reads."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self._flags: dict[str, str] = {}
        self.clashed = False
        for flag, path in paths.items():
            try:
                self._claim(flag, path)
            except OSError as error:
                raise UsageError(f"--{flag}: cannot write {path}: {error.strerror}") from error

    def _claim(self, flag: str, path: Path) -> None:
        if path.is_dir():
            raise UsageError(f"--{flag}: {path} is a folder; name a file in it")
        if _is_stream(path):
            return
        if path.suffix.lower() in MODEL_SUFFIXES and path.exists():
            raise UsageError(f"--{flag} would overwrite the model {path}", "It takes the file to write.")
        target = os.path.realpath(path)
        folder = os.path.dirname(target)
        if not os.path.isdir(folder):
            raise UsageError(f"--{flag}: the folder {path.parent} does not exist")
        if not os.access(folder, os.W_OK):
            raise UsageError(f"--{flag}: the folder {path.parent} is not writable")
        if (other := self._flags.setdefault(target, flag)) != flag:
            raise UsageError(f"--{other} and --{flag} both write {path}")

    def protect(self, path: Path) -> None:
        if flag := self._flags.get(os.path.realpath(path)):
            self.clashed = True
            raise UsageError(f"--{flag} would overwrite {path}, which this run reads")
