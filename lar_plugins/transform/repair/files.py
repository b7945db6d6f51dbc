"""Putting the repaired files in place."""

import filecmp
import shutil
from pathlib import Path

from lar import Run
from lar.files import move_into_place, unwatched, writing
from lar.graph.load import locations, parse_skeleton
from lar_plugins.transform.repair.attempt import Attempt

FLAG = "repair"


def publish(run: Run, attempt: Attempt, target: Path) -> list[Path]:
    """Move the files into place, the model last, so that it never refers to missing weights."""
    folder, scratch = target.resolve().parent, attempt.draft.parent
    with writing(target):
        drafts = attempt.files or _copy_unchanged(attempt, folder) or attempt.save()
        files = [folder / draft.relative_to(scratch) for draft in drafts]
        for file in files:
            run.claim(FLAG, file)
        for draft, file in zip(drafts, files, strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            move_into_place(draft, file)
    return [*(target.parent / file.relative_to(folder) for file in files[:-1]), target]


def _copy_unchanged(attempt: Attempt, folder: Path) -> list[Path]:
    """Copy a sound model byte for byte, or return nothing if other files have the names of its weights."""
    source, scratch = attempt.path, attempt.draft.parent
    lacking = []
    for name in {entry.value for entry in locations(parse_skeleton(source))}:
        if "\0" in name:  # These weights are in the model's own file.
            continue
        there = folder / name
        if ".." in Path(name).parts or name == attempt.draft.name:
            return []
        if not (there.exists() or there.is_symlink()):
            lacking.append(name)
        elif not (there.resolve().is_relative_to(folder) and _are_equal(there, source.parent / name)):
            return []
    for name in lacking:
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.parent / name, scratch / name)
    shutil.copyfile(source, attempt.draft)
    return [*(scratch / name for name in lacking), attempt.draft]


def _are_equal(one: Path, other: Path) -> bool:
    with unwatched():
        return one.is_file() and (one.samefile(other) or filecmp.cmp(one, other, shallow=False))
