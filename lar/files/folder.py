"""A folder of results. It replaces what lar wrote there before, and nothing else."""

import os
import re
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from lar.errors import UsageError
from lar.files.guard import check_replaceable, record_written, unwatched
from lar.files.write import partial_name, write_json, writing

INDEX = "lar.json"
SCHEMA = 1

_LARS_NAMES = re.compile(r"lar\.json|test_data_set_\d+|step|(model|reference)\.onnx(\.data)?")


class OutputFolder:
    """Files wait in a hidden subfolder until `commit`. As a context manager, it clears that away."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.draft = path / partial_name()
        """The folder that holds the files until they are committed."""
        self._facts: dict[Path, dict[str, Any]] = {}
        self._is_new = not path.exists()

    def __enter__(self) -> "OutputFolder":
        with writing(self.path):
            self.draft.mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)
        if self._is_new:
            with suppress(OSError):  # It has files after a commit.
                self.path.rmdir()

    @contextmanager
    def adding(self, name: Path | str, /, **facts: Any) -> Iterator[Path]:
        """Yield the path to write a file to. `facts` go into the index."""
        path = self.draft / name
        with writing(self.path / name):
            path.parent.mkdir(exist_ok=True)
            yield path
        self._facts[path] = facts

    def commit(self, **facts: Any) -> tuple[int, int]:
        """Put the files in place, and return their number and their bytes."""
        paths = dict.fromkeys([*self._facts, *filter(Path.is_file, self.draft.rglob("*"))])
        size = sum(path.stat().st_size for path in paths)
        for path in (*paths, *self.draft.iterdir()):
            record_written(path)
        files = [
            {"file": path.relative_to(self.draft).as_posix(), **self._facts.get(path, {})} for path in paths
        ]
        write_json(self.draft / INDEX, {"schema": SCHEMA, **facts, "files": files})
        with writing(self.path):
            earlier = earlier_results(self.path, os.listdir(self.draft))
            for path in (file for entry in earlier for file in (entry, *entry.glob("*"))):
                check_replaceable(path)
            for path in earlier:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            for path in sorted(self.draft.iterdir(), key=lambda path: path.name != INDEX):
                path.replace(self.path / path.name)
        return len(files), size


def earlier_results(folder: Path, adding: Container[str] = ()) -> list[Path]:
    """Return what a commit of these names would replace, the index last. Raises if any is not from lar."""
    listed = {INDEX}
    try:
        with unwatched():
            listed |= {entry["file"] for entry in orjson.loads((folder / INDEX).read_bytes())["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        listed.clear()
    found = [
        path
        for path in (folder.iterdir() if folder.is_dir() else ())
        if _LARS_NAMES.fullmatch(path.name) or path.name in adding or path.name in listed
    ]
    for path in found:
        for name in [f"{path.name}/{inner}" for inner in os.listdir(path)] if path.is_dir() else [path.name]:
            if name not in listed:
                raise UsageError(
                    f"{folder} holds {name}, which lar did not write and will not replace",
                    "Name another folder.",
                )
    return sorted(found, key=lambda path: path.name == INDEX)
