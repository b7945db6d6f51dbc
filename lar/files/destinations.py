"""The places that a run will write to, checked before any work."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lar.errors import UsageError
from lar.files.folder import earlier_results
from lar.files.guard import FileGuard
from lar.files.write import is_stream

MODEL_SUFFIXES = (".onnx", ".ort")

Kind = Literal["file", "model", "folder", "results", "export"]
"""A folder gets files of fixed names. Results are an `OutputFolder`, which replaces its earlier content.
An export is a model if its name ends as a model's does, and else a folder."""


class Destinations:
    """Keeps a run's outputs apart from each other and, through its guard, from what the run reads."""

    def __init__(self) -> None:
        self.guard = FileGuard()
        self._flags: dict[Path, str] = {}

    def add_flags(self, paths: Mapping[str, tuple[Path, Kind]]) -> None:
        for flag, (path, kind) in paths.items():
            try:
                self._check(flag, path, kind)
            except OSError as error:
                raise UsageError(f"--{flag}: cannot write {path}: {error.strerror}") from error

    def add(self, flag: str, path: Path) -> None:
        """Record a file or a folder that a flag writes."""
        if (other := self._flags.setdefault(_one_spelling(Path(os.path.realpath(path))), flag)) != flag:
            raise UsageError(f"--{other} and --{flag} both write {path}")
        self.guard.add_output(flag, path)

    def _check(self, flag: str, path: Path, kind: Kind) -> None:
        is_model, target = path.suffix.lower() in MODEL_SUFFIXES, Path(os.path.realpath(path))
        is_folder = kind in ("folder", "results") or (kind == "export" and not is_model)
        if is_folder:
            if path.exists() and not path.is_dir():
                raise UsageError(f"--{flag}: {path} is a file; name a folder")
            for entry in earlier_results(target) if kind == "results" else ():
                for file in (entry, *entry.glob("*")):
                    self.guard.add_output(flag, file)
        elif path.is_dir():
            raise UsageError(f"--{flag}: {path} is a folder; name a file in it")
        elif is_stream(path):
            return
        elif kind == "file" and is_model and path.exists():
            raise UsageError(f"--{flag} would overwrite the model {path}", "It takes the file to write.")
        # A folder is made with its parents. A file's folder must exist.
        folder = next(p for p in (target, *target.parents) if p.exists()) if is_folder else target.parent
        if not folder.is_dir():
            raise UsageError(f"--{flag}: the folder {path.parent} does not exist")
        if not os.access(folder, os.W_OK):
            raise UsageError(
                f"--{flag}: the folder {path if folder == target else path.parent} is not writable"
            )
        self.add(flag, path)


def _one_spelling(path: Path) -> Path:
    """Return the path in lower case, if that names the same file.

    macOS ignores case, but its realpath keeps it.
    """
    lower = Path(str(path).lower())
    with suppress(OSError):
        if lower.samefile(path):
            return lower
    return path
