"""The places that a run will write to, kept apart from each other and from what it reads."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lar.errors import UsageError
from lar.files.folder import earlier_results
from lar.files.write import is_stream

MODEL_SUFFIXES = (".onnx", ".ort")

Kind = Literal["file", "model", "folder", "results", "export"]
"""A folder gets files of fixed names. Results are an `OutputFolder`, which replaces its earlier content.
An export is a model if its name ends as a model's does, and else a folder."""


class Destinations:
    def __init__(self, paths: Mapping[str, tuple[Path, Kind]]) -> None:
        self._flags: dict[Path, str] = {}
        self._replaced: dict[Path, str] = {}
        """Earlier results in the folders to write."""
        self._read: set[Path] = set()
        self.clashed = False
        for flag, (path, kind) in paths.items():
            try:
                self._claim(flag, path, kind)
            except OSError as error:
                raise UsageError(f"--{flag}: cannot write {path}: {error.strerror}") from error

    def protect(self, path: Path) -> None:
        real = Path(os.path.realpath(path))
        file, folder = _one_spelling(real), _one_spelling(real.parent)
        self._read.add(file)
        if flag := self._flags.get(file) or self._replaced.get(file) or self._replaced.get(folder):
            self.clashed = True
            raise UsageError(f"--{flag} would overwrite {path}, which this run reads")

    def is_read(self, path: Path) -> bool:
        return _one_spelling(Path(os.path.realpath(path))) in self._read

    def add(self, flag: str, path: Path) -> None:
        """A further file, whose name follows from the flag's value."""
        file = _one_spelling(Path(os.path.realpath(path)))
        if file in self._read:
            raise UsageError(f"--{flag} would overwrite {path}, which this run reads")
        self._take(flag, file, path)

    def _claim(self, flag: str, path: Path, kind: Kind) -> None:
        is_model = path.suffix.lower() in MODEL_SUFFIXES
        is_folder = kind in ("folder", "results") or (kind == "export" and not is_model)
        if is_folder:
            if path.exists() and not path.is_dir():
                raise UsageError(f"--{flag}: {path} is a file; name a folder")
            if kind == "results":
                earlier = earlier_results(Path(os.path.realpath(path)))
                self._replaced |= dict.fromkeys(map(_one_spelling, earlier), flag)
        elif path.is_dir():
            raise UsageError(f"--{flag}: {path} is a folder; name a file in it")
        elif is_stream(path):
            return
        elif kind == "file" and is_model and path.exists():
            raise UsageError(f"--{flag} would overwrite the model {path}", "It takes the file to write.")
        target = Path(os.path.realpath(path))
        # A folder is made with its parents. A file's folder must exist.
        folder = next(p for p in (target, *target.parents) if p.exists()) if is_folder else target.parent
        if not folder.is_dir():
            raise UsageError(f"--{flag}: the folder {path.parent} does not exist")
        if not os.access(folder, os.W_OK):
            raise UsageError(
                f"--{flag}: the folder {path if folder == target else path.parent} is not writable"
            )
        self._take(flag, _one_spelling(target), path)

    def _take(self, flag: str, target: Path, path: Path) -> None:
        if (other := self._flags.setdefault(target, flag)) != flag:
            raise UsageError(f"--{other} and --{flag} both write {path}")


def _one_spelling(path: Path) -> Path:
    """Return the path in lower case, if that names the same file.

    macOS ignores case, but its realpath keeps it.
    """
    lower = Path(str(path).lower())
    with suppress(OSError):
        if lower.samefile(path):
            return lower
    return path
