"""The files that a repair reads, and the copy of one that needs none."""

import filecmp
import shutil
from pathlib import Path

from lar import Model
from lar.files import unwatched
from lar.models.onnx_file import OnnxFileModel
from lar.onnxfile.diagnosis import open_onnx
from lar.onnxfile.outline import read_locations
from lar_plugins.transform.repair.attempt import Attempt


def onnx_files(model: Model) -> list[OnnxFileModel]:
    return [part for part in model.parts if isinstance(part, OnnxFileModel)]


def unchanged_copy(attempt: Attempt, folder: Path) -> list[Path]:
    """Copy a sound model byte for byte, or return nothing if its weights cannot keep their names there."""
    source, draft = attempt.path, attempt.draft
    with open_onnx(source) as model:
        locations = sorted(read_locations(model))
    lacking = []
    for name in locations:
        own, there = source.parent / name, folder / name
        if there.exists() and there.samefile(own) and there.resolve().is_relative_to(folder):
            continue
        if name != there.name or name == draft.name or there.is_symlink() or _is_another(there, own):
            return []
        lacking.append(name)
    copies = [shutil.copyfile(source.parent / name, draft.with_name(name)) for name in lacking]
    return [*copies, shutil.copyfile(source, draft)]


def _is_another(there: Path, own: Path) -> bool:
    with unwatched():
        return there.exists() and not filecmp.cmp(there, own, shallow=False)
