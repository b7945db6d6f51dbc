"""Finding the items of a data set in a folder and its subfolders, and accounting for every other file."""

import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lar import text
from lar.errors import UsageError
from lar.files import MODEL_SUFFIXES, guard
from lar.files.beside import SETTINGS_FILES
from lar.files.folder import INDEX, earlier_results
from lar.outputs import OutputStore
from lar.tensors import Reader, formats, slots

Role = Literal["input", "output"]

_SET, _STRAY_SET, _IN_A_SET, _PICTURE = "a set", "a set of other tensors", "a stray file in a set", ".png"
"""Kinds of entry, beside the endings of files. A picture of an unusual ending goes by a usual one."""
_MEDIA = {*formats.IMAGE_SUFFIXES, *formats.AUDIO_SUFFIXES}
_READ_TEXT = (".json", *formats.TABLE_SUFFIXES)
_OTHER_TEXT = (".txt", ".xml", ".jsonl", ".names", ".srt", ".vtt")
_SYSTEM_ENTRY = re.compile(r"\..*|__MACOSX|__pycache__|@eaDir|Thumbs\.db|desktop\.ini", re.IGNORECASE)
_LABELS = re.compile(
    r"(.*[_-])?(labels?|targets?|classes|meta(data)?|annotations?|ground_?truth|manifest)", re.IGNORECASE
)
_NO_DATA = re.compile(
    r"(read_?me|licen[cs]e|notice|copying|changelog|citation|authors|makefile|(md5|sha\d+)sums?)(\..*)?"
    r"|.*\.(md|rst|html?|log|py|ipynb|sh|bat|ya?ml|toml|ini|cfg|flags|md5|sha\d+|url|lnk|dot)",
    re.IGNORECASE,
)


def list_samples(folder: Path, name: str | None, reader: Reader, role: Role) -> list[str]:
    """Return the paths of a folder's items within it, in order. `name` is the tensor that they are for."""
    entries = dict(_walk(folder, role))
    is_old_job = reader._preprocessing.version() == 1
    labels = set() if is_old_job else _labels(folder, entries, name, reader)
    candidates = {
        path: kind
        for path, kind in entries.items()
        if (_was_listed(path, kind) if is_old_job else path not in labels)
    }
    group = _group(candidates)
    samples = sorted((path for path, kind in candidates.items() if kind in group), key=_natural)
    for path in samples:  # The run may end before it has opened them all.
        for file in _tensors_of(folder / path) if entries[path] == _SET else [folder / path]:
            guard.protect(file)

    others = sorted(entries.keys() - set(samples), key=_natural)
    is_data = {path: path not in labels and _may_be_data(folder / path) for path in others}
    if harmless := [path for path in others if not is_data[path]]:
        reader.note(f"{folder}: passing over {text.listing(harmless, 3)}")
    known = {*formats.SUFFIXES, _STRAY_SET, _IN_A_SET}
    unfit = "which this job began without" if is_old_job else "unlike its other items"
    for is_known, reason in ((False, "of no format that lar reads"), (True, unfit)):
        left_out = [path for path in others if is_data[path] and (entries[path] in known) == is_known]
        if left_out and samples:
            reader.gap(f"{folder}: leaving out {text.listing(left_out, 3)}, {reason}")
        elif left_out:
            reader.note(f"{folder}: passing over {text.listing(left_out, 3)}, {reason}")
    return samples


def _walk(top: Path, role: Role) -> Iterator[tuple[str, str]]:
    """Yield the path and the kind of each file, and of each folder that is one set of tensors."""
    pending = [("", frozenset([os.path.realpath(top)]))]
    while pending:
        prefix, above = pending.pop()
        results = _results_in(top / prefix) if prefix else ()
        with os.scandir(top / prefix) as found:
            entries = [e for e in found if not (_SYSTEM_ENTRY.fullmatch(e.name) or e.name in results)]
        for entry in entries:
            path, relative = Path(entry.path), prefix + entry.name
            if not entry.is_dir():
                if not _is_lars_json(path):
                    yield relative, _kind_of(path)
            elif slots(path, "input", "output"):
                yield relative, _SET if slots(path, role) else _STRAY_SET
                for other in set(path.iterdir()) - _tensors_of(path):
                    if not _SYSTEM_ENTRY.fullmatch(other.name):
                        yield f"{relative}/{other.name}", _IN_A_SET
            elif (real := os.path.realpath(path)) not in above:
                pending.append((f"{relative}/", above | {real}))


def _tensors_of(data_set: Path) -> set[Path]:
    return set(slots(data_set, "input", "output", "tensor").values())


def _kind_of(file: Path) -> str:
    if (suffix := file.suffix.lower()) in (*formats.SUFFIXES, *_OTHER_TEXT):
        return suffix
    return _PICTURE if file.is_file() and formats.is_image(file) else suffix


def _results_in(folder: Path) -> set[str]:
    """Return the names of what a dump, a reproduction or a job has left in a folder."""
    names: set[str] = set()
    if _is_lars_json(folder / INDEX):
        with suppress(UsageError):
            names.update(path.name for path in earlier_results(folder))
    if (store := OutputStore(folder)).files() or (folder / ".lar.lock").exists():
        names.update([store.path.name, *(file.parent.name for file in folder.glob("*/ckpt.json"))])
    return names


def _is_lars_json(path: Path) -> bool:
    """Whether a file is a report, a profile or the like. Each of those begins with its schema."""
    if path.suffix != ".json" or not path.is_file():
        return False
    with guard.unwatched(), suppress(OSError), path.open("rb") as file:
        return bool(re.match(rb'\{\s*"schema": ?\d+,', file.read(32)))
    return False


def _labels(folder: Path, entries: Mapping[str, str], name: str | None, reader: Reader) -> set[str]:
    """Return the files of text that the model cannot take, and that describe the folder's items."""
    if _MEDIA.isdisjoint(entries.values()):
        # Beside tensors, only its name tells such a file from an item with a fault.
        named = {path: kind for path, kind in entries.items() if _LABELS.fullmatch(Path(path).stem)}
        entries = named if len(named) < len(entries) else {}
    silent = copy.copy(reader)
    silent.note = silent.gap = lambda line: None

    def is_item(path: str) -> bool:
        try:
            with guard.unwatched():
                return bool(silent.read(str(folder / path), name))
        except UsageError:
            return False

    return {
        p for p, kind in entries.items() if kind in _OTHER_TEXT or (kind in _READ_TEXT and not is_item(p))
    }


def _group(entries: Mapping[str, str]) -> set[str]:
    """Return the kinds of the items: the first group that the folder itself has, or else any subfolder."""
    groups = [{*formats.SAMPLE_SUFFIXES[0], _SET}, *map(set, formats.SAMPLE_SUFFIXES[1:])]
    own = {kind for path, kind in entries.items() if "/" not in path and kind not in formats.TABLE_SUFFIXES}
    return next((group for kinds in (own, set(entries.values())) for group in groups if group & kinds), set())


def _may_be_data(path: Path) -> bool:
    """Whether a file may be an item. One that the run reads for another purpose, or writes, is none."""
    is_of_a_model = path.name in SETTINGS_FILES or any(end in path.suffixes for end in MODEL_SUFFIXES)
    is_drawn = path.suffix == ".svg" and guard.is_output_of_run(path.parent)
    is_of_the_run = guard.is_read_by_run(path) or guard.is_output_of_run(path) or is_drawn
    return not (_NO_DATA.fullmatch(path.name) or is_of_a_model or is_of_the_run)


def _was_listed(path: str, kind: str) -> bool:
    """Whether an entry counts for a job whose inputs are of version 1."""
    was_picture = path.lower().endswith(formats.FIRST_IMAGE_SUFFIXES)
    return "/" not in path and (was_picture or kind not in formats.IMAGE_SUFFIXES)


def _natural(name: str) -> tuple[list[int | str], str]:
    """Return a sort key that puts a2 before a10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if n % 2 else part.casefold() for n, part in enumerate(parts)], name
