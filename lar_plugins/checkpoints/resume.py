"""Finding the checkpoint to go on from, and seeing that it is this run's."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from lar import Finding, OutputStore, Run, UsageError, text
from lar.files import fingerprint
from lar.tensors import Archive, Value
from lar_plugins.checkpoints.checkpoint import FILE, Checkpoint, Damaged, numbered, read_checkpoint

# They may change the last bits of a result, but a job that moves to another machine has to be able to go on.
SETTINGS = (
    "onnxruntime",
    "processor",
    "device",
    "threads",
    "opt_level",
    "provider_options",
    "session_options",
)


def locate(path: Path) -> tuple[Path, Path | None]:
    """The folder of all results, and the ckpt.json if the path names one."""
    file = path / FILE if (path / FILE).exists() else path if path.is_file() else None
    return (
        (file.absolute().parent.parent if file.parent == Path() else file.parent.parent, file)
        if file
        else (path, None)
    )


def choose(run: Run, folder: Path, file: Path | None, *, needs_outputs: bool) -> Checkpoint | None:
    """None if the run was killed before its first checkpoint."""
    faults = []
    for candidate in [file] if file else [path / FILE for path in reversed(numbered(folder).values())]:
        try:
            checkpoint = read_checkpoint(candidate)
            if needs_outputs:
                _check_outputs(folder, checkpoint)
        except Damaged as error:
            faults.append(error.message)
            continue
        if faults:
            newer = text.count(len(faults), "newer checkpoint")
            message = f"going on from {candidate.parent}, as {newer} cannot be used"
            run.add_finding(Finding("checkpoint", "warning", message, details=faults[:3]))
        return checkpoint
    if faults:
        raise UsageError(
            f"--ckpt: {faults[0]}", *["No older checkpoint is whole either."] * (len(faults) > 1)
        )
    return None


def identify(run: Run) -> dict[str, Any]:
    """What must be the same to go on, under the words for it."""
    fed = run.feed.names if run.feed else ()
    # A checkpoint has its own values for the carried ones.
    fixed = [
        {n: v for n, v in sorted(values.items()) if n not in fed and n not in run.carried}
        for values in run.input_sets
    ]
    return {
        "the model": fingerprint(
            [run.model.path, *sorted(run.model.data_files(), key=lambda file: file.name)]
        ),
        **run.identity,
        "the weights": _fingerprint_of([run.model.supplements.weights]),
        "--state": {taker: given for taker, given in run.carried.items() if taker not in run.model.internal},
        "the fed inputs": sorted(fed),
        **(run.feed.identity() if run.feed else {}),
        "the other inputs": _fingerprint_of(fixed),
    }


def check_same(run: Run, checkpoint: Checkpoint, identity: Mapping[str, Any]) -> None:
    stored = checkpoint.facts["fingerprints"]
    if changed := next((key for key in {**identity, **stored} if stored.get(key) != identity.get(key)), None):
        was, now = stored.get(changed), identity.get(changed)
        raise UsageError(
            f"--ckpt: there is a change in {changed} since the checkpoint",
            *([] if isinstance(was, str) or isinstance(now, str) else [f"It was {was}, and is {now}."]),
            "To go on, repeat the first command with --ckpt. To start anew, name another --output_folder.",
        )
    environment, earlier = run.environment(), checkpoint.facts["environment"]
    if rows := [
        (key, f"{earlier.get(key)}, now {environment.get(key)}")
        for key in SETTINGS
        if earlier.get(key) != environment.get(key)
    ]:
        message = "the checkpoint is from other settings, so results may differ in their last bits"
        run.add_finding(Finding("checkpoint", "warning", message, details=text.table(rows, indent=0)))


def _check_outputs(folder: Path, checkpoint: Checkpoint) -> None:
    try:
        OutputStore(folder).check(range(checkpoint.facts["outputs_from"], checkpoint.iteration + 1))
    except UsageError as error:
        raise Damaged(error.message) from error


def _fingerprint_of(sets: Sequence[Mapping[str, Value]]) -> str:
    archive = Archive()
    digest = hashlib.sha256(orjson.dumps(archive.add(sets)))
    for array in archive.arrays.values():
        digest.update(str(array.shape).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
