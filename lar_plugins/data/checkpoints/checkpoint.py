"""One checkpoint on disk: a folder that appears whole, or not at all."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from lar import UsageError
from lar.files import fingerprint, make_whole, open_whole, strict_json, writing
from lar.tensors import DTYPES, Archive, Value, unpack

SCHEMA = 1
FILE, STATE, PARAMETERS, OUTPUTS = "ckpt.json", "state.npz", "parameters.npz", "outputs.json"
MAX_BYTES = 10**9


@dataclass
class Checkpoint:
    facts: dict[str, Any]
    """Plain data, with the `iteration` that had just ended."""
    states: Mapping[str, Any]

    @property
    def iteration(self) -> int:
        return int(self.facts["iteration"])

    def has_gathered(self, name: str) -> bool:
        """Return whether the state of this name holds anything that would be lost with it."""
        state = self.states[name]
        if name == "--output_shape" and "inputs_version" not in self.facts:
            # In version 0.1, --expect saved [iterations, wrong shapes] under this name, even without shapes.
            return bool(state[1]) or not any(other.startswith("--expect ") for other in self.states)
        return bool(state) if isinstance(state, dict | list) else state is not None


class Draft:
    """A checkpoint's content, taken at once so that the run can go on while it is written."""

    def __init__(self, checkpoint: Checkpoint, outputs: Mapping[str, Value]) -> None:
        self.iteration, self._outputs, self._archive = checkpoint.iteration, outputs, Archive()
        trees = {
            name: self._archive.add(state, "" if name == "state" else name)
            for name, state in checkpoint.states.items()
        }
        self._archive.arrays = {key: array.copy() for key, array in self._archive.arrays.items()}
        self._facts = {
            "schema": SCHEMA,
            **strict_json(checkpoint.facts),
            "states": orjson.loads(orjson.dumps(trees)),
        }

    def write(self, folder: Path, parameters: Mapping[str, Value]) -> None:
        stored = Archive()
        stored.add(parameters)
        with make_whole(folder / str(self.iteration)) as draft:
            for name, archive in ((STATE, self._archive), (PARAMETERS, stored)):
                with open_whole(draft / name, is_durable=True) as file:
                    archive.write(file)
            with open_whole(draft / OUTPUTS, is_durable=True) as file:
                file.write(_as_json(self._outputs))
            sums = {name: fingerprint([draft / name]) for name in (STATE, PARAMETERS, OUTPUTS)}
            facts = self._facts | {"files": sums}
            with open_whole(draft / FILE, is_durable=True) as file:
                file.write(orjson.dumps(facts | {"checksum": _checksum(facts)}, option=orjson.OPT_INDENT_2))


class Damaged(UsageError):
    """A checkpoint that an older one can stand in for."""


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, given the path of its ckpt.json."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError
        facts = orjson.loads(path.read_text("utf-8-sig"))
        if facts["schema"] > SCHEMA:
            raise UsageError(f"{path} is a checkpoint of version {facts['schema']}, which needs a newer lar")
        is_intact = facts.pop("checksum") == _checksum(facts)
    except OSError as error:
        raise Damaged(f"cannot read {path}: {error.strerror}") from error
    except (LookupError, TypeError, ValueError) as error:
        raise Damaged(f"{path} is damaged, or is not a checkpoint of lar's") from error
    if not is_intact:
        raise Damaged(f"{path} is damaged: its checksum does not match")
    for name in (STATE, PARAMETERS, OUTPUTS):
        file = path.with_name(name)
        if not file.is_file() or fingerprint([file]) != facts["files"][name]:
            raise Damaged(f"the checkpoint {path.parent} is damaged: {name} is missing or has changed")
    with np.load(path.with_name(STATE), allow_pickle=False) as arrays:
        return Checkpoint(facts, {name: unpack(tree, arrays) for name, tree in facts.pop("states").items()})


def remove(path: Path) -> None:
    """Delete a checkpoint. It is hidden first, so that no half of it is ever seen."""
    with writing(path):
        shutil.rmtree(path.rename(path.with_name(f".lar-{os.urandom(6).hex()}.partial")))


def numbered(folder: Path) -> dict[int, Path]:
    """Return the folder's checkpoints, oldest first."""
    numbers = sorted(int(name) for name in os.listdir(folder) if re.fullmatch("0|[1-9][0-9]*", name))
    found = {number: folder / str(number) for number in numbers}
    return {n: path for n, path in found.items() if (path / FILE).exists() or (path / STATE).exists()}


def _checksum(facts: Mapping[str, Any]) -> str:
    return hashlib.sha256(orjson.dumps(facts, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _as_json(outputs: Mapping[str, Value]) -> bytes:
    """Return the outputs as JSON that --expect reads.

    orjson takes a finite array of a usual type directly, which is far quicker.
    """

    def ready(value: Any) -> Any:
        is_plain = isinstance(value, np.ndarray) and value.ndim and value.size and value.dtype.kind in "biuf"
        if is_plain and DTYPES[value.dtype.name].is_native and np.isfinite(value).all():
            return np.ascontiguousarray(value)
        return strict_json(value)

    values = {name: ready(value) for name, value in outputs.items()}
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
