"""Writing one file whole or not at all."""

import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson

from lar.errors import UsageError
from lar.files.guard import check_replaceable, record_written

_STANDARD = {Path("/dev/stdout"): 1, Path("/dev/stderr"): 2}


def strict_json(value: Any) -> Any:
    """Copy `value` as plain JSON data, with NaN and the infinities as strings."""
    if value is None or type(value) in (int, bool):  # The tests below are slow for a table of every tensor.
        return value
    if isinstance(value, str):
        # A path that is not UTF-8 holds lone surrogates, which JSON cannot carry.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, np.ndarray | np.generic):
        return strict_json(value.tolist())
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return "NaN" if value != value else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Mapping):
        return {strict_json(str(key)): strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return strict_json(os.fspath(value)) if isinstance(value, os.PathLike) else value


def write_json(path: Path, data: Any, *, compact: bool = False) -> None:
    """Write strict JSON. `compact` is for bulk data that is plain and finite already."""
    content = orjson.dumps(data) if compact else orjson.dumps(strict_json(data), option=orjson.OPT_INDENT_2)
    with open_whole(path) as file:
        file.write(content + b"\n")


@contextmanager
def open_whole(path: Path, *, is_durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that takes the path's place if the block ends without an error.

    A durable one is on the disk by then, and survives a loss of power. A file that the run has read is
    never replaced: that raises a UsageError.
    """
    with writing(path):
        if is_stream(path):
            # Opened anew, a redirected stdout would have two positions that write over each other.
            with open(os.dup(_STANDARD[path]) if path in _STANDARD else path, "ab") as stream:
                yield stream
            return
        target = path.resolve()
        partial = target.with_name(partial_name())
        try:
            with partial.open("wb") as file:
                yield file
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
            move_into_place(partial, target)
            if is_durable:
                _sync_folder(target.parent)
        finally:
            partial.unlink(missing_ok=True)


def move_into_place(draft: Path, target: Path) -> None:
    """Rename a finished file, unless it would replace one that the run has read."""
    check_replaceable(target)
    draft.replace(target)
    record_written(target)


@contextmanager
def make_whole(path: Path) -> Iterator[Path]:
    """Yield a hidden folder, which becomes this new one, durably, if the block ends without an error."""
    draft = path.with_name(partial_name())
    try:
        with writing(path):
            draft.mkdir()
            yield draft
            draft.rename(path)
            _sync_folder(path.parent)
    except UsageError as error:
        raise UsageError(error.message.replace(str(draft), str(path)), *error.details) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk, and the like, as a failure to write this path."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error


def _sync_folder(path: Path) -> None:
    """Put its names on the disk. Windows has no call for that."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def partial_name() -> str:
    return f".lar-{os.urandom(6).hex()}.partial"


def is_stream(path: Path) -> bool:
    """Whether it is a device, a pipe or an open descriptor, which is written into and never replaced."""
    return path.exists() and (not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/")))
