"""A data set whose items are each a whole set of values: a folder of files, or Polygraphy's iterations."""

import hashlib
import pickle
import re
from abc import ABC, abstractmethod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lar import text
from lar.errors import UsageError
from lar.files import fingerprint
from lar.flags.pairs import HeldItems
from lar.inputs.sample_folders import Role, list_samples
from lar.tensors import Reader, slots
from lar.tensors.convert import Note
from lar.tensors.polygraphy import saved_iterations
from lar.tensors.stored import reading
from lar.tensors.textual import read_json


class FirstOfKind:
    """Passes on a note about a sample, unless that of an earlier one differed only in its file and sizes."""

    def __init__(self, note: Note) -> None:
        self._note, self.file = note, ""
        self._seen: dict[str, str] = {}

    def __call__(self, line: str) -> None:
        # The numbers in a type's name and in a rate make another kind.
        kind = re.sub(r"\b\d[\d.,x]*+(?! Hz)", "", line.replace(self.file, ""))
        if self._seen.setdefault(kind, self.file) == self.file:
            self._note(line)


class Samples(ABC):
    label: str
    names: list[str]
    """What each item is called."""

    def __init__(self, path: Path, name: str | None, reader: Reader) -> None:
        self.label, self._path, self._name, self._reader = str(path), path.absolute(), name, reader
        self._note, self._keys = FirstOfKind(reader.note), list[str]()

    def read(self, item: int) -> dict[str, Any]:
        """Return an item's fitted values. The first item must be read first."""
        reader = self._reader
        own_note, reader.note = reader.note, self._note
        try:
            values = self._read(item)
        finally:
            reader.note = own_note
        self._keys = self._keys or list(values)
        if values.keys() != set(self._keys):
            held = f"{self.names[item]} holds {text.listing(list(values))}"
            raise UsageError(f"{self.label}: {held}, but the first sample {text.listing(self._keys)}")
        return values

    def file(self, item: int) -> Path:
        return self._path

    @abstractmethod
    def _read(self, item: int) -> dict[str, Any]: ...

    @abstractmethod
    def place(self, item: int) -> str: ...

    @abstractmethod
    def fingerprint(self) -> str: ...


class FolderSamples(Samples):
    def __init__(self, folder: Path, name: str | None, reader: Reader, role: Role) -> None:
        super().__init__(folder, name, reader)
        self._role, self.names = role, list_samples(folder, name, reader, role)

    def file(self, item: int) -> Path:
        return self._path / self.names[item]

    def place(self, item: int) -> str:
        return str(Path(self.label, self.names[item]))

    def fingerprint(self) -> str:
        def files(path: Path) -> list[Path]:
            if not path.is_dir():
                return [path]
            return list(slots(path, "input").values()) if self._role == "input" else sorted(path.iterdir())

        return fingerprint(file for name in self.names for file in files(self._path / name))

    def _read(self, item: int) -> dict[str, Any]:
        if not (path := self.file(item)).exists():
            raise UsageError(f"{path} is gone, or is a broken link")
        self._note.file = str(path)
        first, *others = self._reader.read(str(path), self._name)
        if others:
            raise UsageError(f"{path} holds {len(others) + 1} sets of values, and a sample is one")
        return first


class SavedIterations(Samples):
    """The iterations in one file of Polygraphy's, which is held in memory."""

    def __init__(
        self, path: Path, name: str | None, reader: Reader, iterations: list[dict[str, Any]]
    ) -> None:
        super().__init__(path, name, reader)
        self._iterations, self.names = iterations, [f"iteration {n}" for n in range(len(iterations))]

    def place(self, item: int) -> str:
        return f"{self.label}, {self.names[item]}"

    def fingerprint(self) -> str:
        return fingerprint([self._path])

    def _read(self, item: int) -> dict[str, Any]:
        return self._reader.fit_item(self._iterations[item], self._name, self.label)


class HeldSamples(Samples):
    """The items that were given to `lar.run` in a list or by a generator."""

    def __init__(self, items: HeldItems, name: str | None, reader: Reader) -> None:
        super().__init__(Path("the given items"), name, reader)
        self._items, self.names = items, [f"item {n}" for n in range(len(items))]

    def place(self, item: int) -> str:
        return self.label

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=4)
        pickler.fast = True  # Or equal items would differ by which of their parts are one object.
        pickler.dump(self._items)
        return digest.hexdigest()

    def _read(self, item: int) -> dict[str, Any]:
        self._note.file = origin = f"the given item {item}"
        return self._reader.fit_item(self._items[item], self._name, origin)


def open_samples(path: Path, name: str | None, reader: Reader, role: Role) -> Samples | None:
    """Return the samples of a folder or of a file of Polygraphy's, and None for any other path."""
    with reading(path):
        if path.is_dir():
            return FolderSamples(path, name, reader, role)
        if path.suffix.lower() == ".json" and (found := saved_iterations(read_json(path), path, reader.note)):
            return SavedIterations(path, name, reader, found)
    return None
