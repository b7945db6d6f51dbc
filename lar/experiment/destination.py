"""Where a rewritten model goes: one .onnx file, or a folder like that of the original."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import orjson

from lar import text
from lar.context.run import Run
from lar.engine import Engine
from lar.errors import UsageError
from lar.files import (
    MODEL_SUFFIXES,
    check_replaceable,
    fingerprint,
    move_into_place,
    unwatched,
    write_json,
    writing,
)
from lar.files.beside import SETTINGS_FILES, settings_beside
from lar.models.base import Model
from lar.models.stepped import graph_files
from lar.references.model import ReferenceModel

RECORD = ".lar-converted.json"
"""This file has the hash of each other file that lar wrote into its folder."""
SCHEMA = 1


class Destination:
    """The files of the model that a flag writes. They are made in a scratch folder, and then published.

    It claims every file that it may write, so that none of them is one that the run reads.
    """

    def __init__(self, run: Run, flag: str, parts: Sequence[Model] = ()) -> None:
        """`parts` are the model's files, if not only those with a graph are written."""
        self._run, self._flag = run, flag
        given: Path = run.flags[flag]
        path, files = given.resolve(), list(parts or graph_files(run.model))
        self._is_file = is_file = given.suffix.lower() == ".onnx"
        if given.suffix.lower() == ".ort" or (is_file and path.exists() and not path.is_file()):
            raise UsageError(f"--{flag} must name an .onnx file")
        if is_file and len(files) > 1:
            names = text.listing([file.path.name for file in files])
            raise UsageError(f"--{flag} must name a folder, as the model has several files: {names}")
        if not is_file and files == [run.model]:
            raise UsageError(f"--{flag} must name an .onnx file", "Only a language model goes into a folder.")
        self.folder = path.parent if is_file else path
        self.names: dict[Model, str] = {file: path.name if is_file else file.path.name for file in files}
        self._settings = settings_beside(run.model.path)
        self._written = [each for name in self.names.values() for each in (name, f"{name}.data")]
        self._written += () if is_file else (file.name for file in self._settings)
        for name in self._written:
            run.claim(flag, self.folder / name)
        for file in self._earlier_files():
            run.claim(flag, file)

    def make_scratch(self) -> Path:
        """Return a new hidden folder on the same drive, which lasts until the run ends."""
        parent = next(folder for folder in (self.folder, *self.folder.parents) if folder.is_dir())
        with writing(self.folder):
            scratch = tempfile.TemporaryDirectory(prefix=".lar-", dir=parent, ignore_cleanup_errors=True)
        return Path(self._run.cleanup.enter_context(scratch))

    def prepare(self, folder: Path) -> None:
        """Make a folder within the scratch one, with what a saved language model needs to be loaded."""
        with writing(self.folder):
            folder.mkdir()
            for file in self._settings if self._run.model.is_stepped else ():
                shutil.copyfile(file, folder / file.name)

    def open(self, folder: Path, engine: Engine | None = None) -> ReferenceModel:
        """Return the model that is saved in such a folder, to be loaded as a user would load it."""
        main = next(name for file, name in reversed(self.names.items()) if file.path == self._run.model.path)
        return ReferenceModel(self._run, folder / main, engine)

    def publish(self, files: Sequence[Path]) -> list[Path]:
        """Move the files into place in their order, so that no model refers to missing weights."""
        settings = () if self._is_file else self._settings
        drafts = [*(files[0].with_name(file.name) for file in settings), *files]
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            for file in self._earlier_files():
                check_replaceable(file)
                file.unlink()
            if not self._is_file:
                hashes = {draft.name: fingerprint([draft]) for draft in drafts}
                write_json(self.folder / RECORD, {"schema": SCHEMA, "files": hashes})
            for draft in drafts:
                move_into_place(draft, self.folder / draft.name)
        return [self.folder / file.name for file in files]

    def _earlier_files(self) -> list[Path]:
        """Return what an earlier run left in the folder, and refuse one with another model's files."""
        if self._is_file or not self.folder.is_dir():
            return []
        hashes: dict[str, str] = {}
        with unwatched():
            with suppress(OSError, ValueError, LookupError, TypeError):
                hashes = dict(orjson.loads((self.folder / RECORD).read_bytes())["files"])
            names = {*hashes, *self._written, *SETTINGS_FILES}
            found = [
                file
                for file in sorted(self.folder.iterdir())
                if file.name in names or file.suffix.lower() in MODEL_SUFFIXES
            ]
            for file in found:
                if not (file.name in hashes and file.is_file() and hashes[file.name] == fingerprint([file])):
                    whose = "has changed since lar wrote it" if file.name in hashes else "lar did not write"
                    raise UsageError(
                        f"--{self._flag}: {self.folder} holds {file.name}, which {whose}",
                        "lar replaces only its own files there. Name another folder.",
                    )
        return found
