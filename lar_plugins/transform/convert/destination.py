"""Where the converted files go: one .onnx file, or a folder like that of the original."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from lar import GraphModel, Run, UsageError, text
from lar.backends.stepped import graph_files
from lar.files import writing

FLAG = "convert_output"
SETTINGS = (".json", ".jinja", ".model", ".txt", ".spm", ".tiktoken")
"""The endings of the files in which exporters keep configurations and tokenizers."""
MAX_SETTINGS_BYTES = 10**8


class Destination:
    """The files that a conversion writes.

    It claims every file that it may write, so that none of them is one that the run reads.
    """

    def __init__(self, run: Run) -> None:
        given: Path = run.flags[FLAG]
        path, files = given.resolve(), graph_files(run.model)
        is_file = given.suffix.lower() == ".onnx"
        if given.suffix.lower() == ".ort" or (is_file and path.exists() and not path.is_file()):
            raise UsageError(f"--{FLAG} must name an .onnx file")
        if is_file and len(files) > 1:
            names = text.listing([file.path.name for file in files])
            raise UsageError(f"--{FLAG} must name a folder, as the model has several files: {names}")
        if not is_file and files == [run.model]:
            raise UsageError(f"--{FLAG} must name an .onnx file", "Only a language model goes into a folder.")
        self.folder = path.parent if is_file else path
        self.names: dict[GraphModel, str] = {file: path.name if is_file else file.path.name for file in files}
        self._settings = [] if is_file else _settings_beside(run.model.path)
        for name in self.names.values():
            for written in (name, f"{name}.data"):
                run.claim(FLAG, self.folder / written)
        for file in self._settings:
            run.protect(file)
            run.claim(FLAG, self.folder / file.name)

    @property
    def scratch_parent(self) -> Path:
        """A folder that exists, on the same drive."""
        return next(folder for folder in (self.folder, *self.folder.parents) if folder.is_dir())

    def lend_settings(self, model: Path, folder: Path) -> None:
        """Give a saved language model what it needs to be loaded."""
        for file in self._settings or _settings_beside(model):
            shutil.copyfile(file, folder / file.name)

    def publish(self, files: Sequence[Path]) -> list[Path]:
        """Move the files into place in their order, so that no model refers to missing weights."""
        places = [self.folder / file.name for file in files]
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            for file in self._settings:
                (files[0].parent / file.name).replace(self.folder / file.name)
            for file, place in zip(files, places, strict=True):
                file.replace(place)
        return places


def _settings_beside(model: Path) -> list[Path]:
    """Return the small files of settings that go with a model.

    Repositories for transformers.js keep them above a folder named onnx.
    """
    folder = model.absolute().parent
    found = (
        file for place in [folder.parent] * (folder.name == "onnx") + [folder] for file in place.iterdir()
    )
    small = (
        f for f in found if f.suffix in SETTINGS and f.is_file() and f.stat().st_size < MAX_SETTINGS_BYTES
    )
    return sorted({file.name: file for file in small if _is_setting(file.name)}.values())


def _is_setting(name: str) -> bool:
    """A folder may hold the user's data and reports too."""
    return any(
        word in name for word in ("config", "token", "vocab", "merges", "template", "spiece", "normalizer")
    )
