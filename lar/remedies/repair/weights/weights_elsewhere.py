"""External data that is not where the model says."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import onnx

from lar import text
from lar.errors import ModelError
from lar.files import MODEL_SUFFIXES, unwatched
from lar.graph.save import ALIGNMENT
from lar.onnxfile.diagnosis import open_onnx
from lar.onnxfile.outline import read_locations
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.tools.weight_files import ASTRAY, by_file, embed_small, end_of, place_of
from lar.remedies.working_copy import WorkingCopy

_NO_WEIGHTS = (*MODEL_SUFFIXES, ".csv", ".jpg", ".json", ".md", ".npy", ".npz", ".png", ".py", ".txt", ".wav")
_NAME_IT = "Name the right file with --model_data_file."


class WeightsElsewhere(Repair):
    name = "weights-elsewhere"
    cause = "The model's external data is under another name or path than it says."
    cure = "The repaired model has its own copy of that data."
    order = 5
    settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, files = [], by_file(model.proto)
        taken = {Path(location) for location in files}
        for location, tensors in files.items():
            if not location.startswith(ASTRAY):
                _require_whole(Path(location), tensors)
                continue
            stated = location.removeprefix(ASTRAY)
            found = _find(self.job.path, stated, tensors, taken)
            for entry in (entry for stored in tensors for entry in stored.external_data):
                if entry.key == "location":
                    entry.value = str(found.resolve())
            taken.add(found.resolve())
            changes.append(Change(detail=f"{stated} is {found}, the only file there that fits its weights."))
        embed_small(model.proto)
        return changes


def _require_whole(file: Path, tensors: Sequence[onnx.TensorProto]) -> None:
    size, needed = file.stat().st_size, max(map(end_of, tensors))
    if size >= needed:
        return
    with file.open("rb") as stream:
        if stream.read(23) == b"version https://git-lfs":
            raise Unrepairable(
                f"its weights in {file} are only a Git LFS pointer", "Fetch them: git lfs pull"
            )
    raise Unrepairable(
        f"its weights in {file} are cut short: the file has {size:,} bytes of at least {needed:,}",
        "Download or export the model again.",
    )


def _find(model: Path, stated: str, tensors: Sequence[onnx.TensorProto], taken: set[Path]) -> Path:
    """Return the one file near the model that the evidence points to. No file outside its folder is read."""
    needed, name = max(map(end_of, tensors)), stated.replace("\\", "/").rpartition("/")[2]
    checksum = place_of(tensors[0]).get("checksum")
    with unwatched():
        near = [file for file in _files_near(model) if file.resolve() not in taken]
        namesakes = [file for file in near if file.name == name and file.stat().st_size >= needed]
        # A writer may fill up the last page of a large file.
        sizes = {needed, needed + -needed % ALIGNMENT if needed > 16 * ALIGNMENT else needed}
        fitting = namesakes or [file for file in near if file.stat().st_size in sizes]
        if checksum:
            fitting = [file for file in fitting if _sha1(file) == checksum.lower()]
        owners = {} if checksum else _owners(model)
    missing = f"its weights are missing: there is no {stated} in its folder"
    if not fitting:
        raise Unrepairable(
            f"{missing}, nor another file of {needed:,} bytes",
            "Put it there, or name it with --model_data_file.",
        )
    free = [file for file in fitting if file.resolve() not in owners]
    if not free:
        owner = owners[fitting[0].resolve()]
        raise Unrepairable(missing, f"{fitting[0]} has their size, but belongs to {owner}.", _NAME_IT)
    if len({file.resolve() for file in free}) > 1 and not checksum:
        raise Unrepairable(missing, f"Each of {text.listing(list(map(str, free)))} has their size.", _NAME_IT)
    return free[0]


def _files_near(model: Path) -> Iterator[Path]:
    folders = (model.parent.resolve(), model.resolve().parent)
    for pattern in ("[!.]*", "[!.]*/[!.]*"):
        for file in sorted(model.parent.glob(pattern)):
            is_within = os.path.isfile(file) and any(map(file.resolve().is_relative_to, folders))
            if is_within and file.suffix.lower() not in _NO_WEIGHTS:
                yield file


def _owners(model: Path) -> dict[Path, Path]:
    """Return the model that each file near this one holds weights for."""
    owners: dict[Path, Path] = {}
    for other in (*model.parent.glob("*.onnx"), *model.parent.glob("[!.]*/*.onnx")):
        with suppress(ModelError, OSError), open_onnx(other) as message:
            owners |= {(other.parent / location).resolve(): other for location in read_locations(message)}
    return owners


def _sha1(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha1").hexdigest()
