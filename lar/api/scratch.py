"""Models that are given in memory. A run reads them from files, whose folders the user is never shown."""

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

from lar import text
from lar.console import Console
from lar.errors import ModelError
from lar.files import writing
from lar.onnxfile.diagnosis import is_ort_file, open_onnx
from lar.onnxfile.outline import read_locations

MAX_BYTES = 2**31 - 1
"""protobuf reads no larger message."""


def is_model(value: object) -> bool:
    """Return whether a value is a ModelProto, or bytes. Whoever has the former has imported onnx."""
    proto = getattr(sys.modules.get("onnx"), "ModelProto", bytes)
    return isinstance(value, (proto, bytes, bytearray, memoryview))


class Scratch:
    """The files of one call's models. Each has a folder to itself, as lar looks at what is beside a model."""

    def __init__(self) -> None:
        self._folders: list[str] = []
        self._cleanup = ExitStack()

    def save(self, keyword: str, model: Any, *, has_weights_elsewhere: bool = False) -> Path:
        """Write a keyword's model, and return the path."""
        import tempfile

        content = _serialize(keyword, model)
        with writing(Path("the temporary folder")):
            made = tempfile.TemporaryDirectory(prefix="lar-", ignore_cleanup_errors=True)
            self._folders.append(folder := os.path.realpath(self._cleanup.enter_context(made)))
            path = Path(folder, f"{keyword}_in_memory.{'ort' if content[4:8] == b'ORTM' else 'onnx'}")
            path.write_bytes(content)
        if not (has_weights_elsewhere or is_ort_file(path)):
            with open_onnx(path) as message:
                locations = sorted(read_locations(message))
            if locations:
                raise ModelError(
                    f"{path.name} keeps weights in {text.listing(locations, 2)}, but has no folder",
                    f"Give {keyword} as a path, or load it with its external data.",
                )
        return path

    def hide(self, data: Any) -> Any:
        """Return plain data in whose text each model goes by its file's name alone."""
        if not self._folders:
            return data
        if isinstance(data, dict):
            return {self.hide(key): self.hide(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(self.hide, data))
        for folder in self._folders if isinstance(data, str) else ():
            data = data.replace(folder + os.sep, "").replace(folder, "memory")
        return data

    def close(self) -> None:
        self._cleanup.close()


class ScratchConsole(Console):
    """A console that names no scratch folder."""

    def __init__(self, scratch: Scratch) -> None:
        super().__init__()
        self._scratch = scratch

    def _write(self, stream: TextIO, lines: Iterable[str]) -> None:
        super()._write(stream, map(self._scratch.hide, lines))


def _serialize(keyword: str, model: Any) -> Any:
    if isinstance(model, bytes | bytearray | memoryview):
        return model

    from google.protobuf.message import EncodeError

    too_large = ModelError(
        f"{keyword} is a ModelProto of over 2 GB, which protobuf cannot write",
        "Save it with onnx.save(model, path, save_as_external_data=True), and give the path.",
    )
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise too_large from error
    if len(content) > MAX_BYTES:
        raise too_large
    return content
