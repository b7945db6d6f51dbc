"""Saving the failing step of a generation, with its cache, as inputs for the file that ran it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lar import Run
from lar.files import OutputFolder
from lar.models.stepped import Call
from lar.tensors import Slot, encode_value
from lar_plugins.checks.repro.trials import Trial

FOLDER = "step"


def write(folder: OutputFolder, call: Call) -> None:
    for number, port in enumerate(call.model.signature.inputs):
        with folder.adding(Path(FOLDER, Slot("input", number).path(0).name), name=port.name) as path:
            path.write_bytes(encode_value(call.inputs[port.name], port))


def describe(path: Path, call: Call, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys for the report. `flags` turn the check on."""
    words = ["lar", str(call.model.path.absolute()), f"--input={path / FOLDER}", *Trial({}).words(flags)]
    return {"step": {"path": path / FOLDER, "call": call.label, **call.data, "command": shlex.join(words)}}


def save_alone(run: Run, call: Call) -> dict[str, Any]:
    """Write the step, and return its data. This is for a fault that no smaller case shows."""
    path = run.flags["repro"]
    with OutputFolder(path) as folder:
        write(folder, call)
        _, size = folder.commit(kind="repro")
    reason = "only the step is saved, as no part of the model shows the fault alone"
    return {"path": path, "confirmed": False, "reason": reason, "bytes": size, **describe(path, call, {})}
