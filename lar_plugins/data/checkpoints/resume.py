"""Finding the checkpoint to go on from, and seeing that it is this run's."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from lar import Finding, OutputStore, Run, UsageError, text
from lar.experiment.reruns import spell_passes
from lar.files import fingerprint, strict_json, unwatched
from lar.flags import Trait
from lar.tensors import Archive, Value
from lar.timing import conditions
from lar_plugins.data.checkpoints.checkpoint import FILE, Checkpoint, Damaged, numbered, read_checkpoint

REWRITES, PLUGIN_FLAGS = "the model's rewrites", "the plugins' flags"


def locate(path: Path) -> tuple[Path, Path | None]:
    """Return the folder of all results, and the ckpt.json if the path names one."""
    file = path / FILE if (path / FILE).exists() else path if path.is_file() else None
    if file is None:
        return path, None
    return (file.absolute() if file.parent == Path() else file).parent.parent, file


def choose(run: Run, folder: Path, file: Path | None, *, needs_outputs: bool) -> Checkpoint | None:
    """Return the checkpoint to go on from, or None if the run was killed before its first."""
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
            warn(run, f"going on from {candidate.parent}, as {newer} cannot be used", *faults[:3])
        return checkpoint
    if faults:
        others = ["No older checkpoint is whole either."] if len(faults) > 1 else []
        raise UsageError(f"--ckpt: {faults[0]}", *others)
    return None


def identify(run: Run) -> dict[str, Any]:
    """Return what must be the same for a run to go on, each under the words that a refusal uses."""
    feed, numbers = run.inputs.reader, run.flags.given_with(Trait.NUMBERS)
    fed = feed.names if feed else ()
    # A checkpoint has its own values for the carried ones.
    fixed = [
        {n: v for n, v in sorted(values.items()) if n not in fed and n not in run.inputs.carried}
        for values in run.inputs.sets
    ]
    weight_files = sorted(run.model.data_files(), key=lambda file: file.name)
    identity = {
        "the model": fingerprint([run.model.path, *weight_files]),
        REWRITES: spell_passes(run.model.applied_passes),
        PLUGIN_FLAGS: {
            f"--{name}": str(value)
            for name, value in run.flags.given_for(run.plugins.outside).items()
            if name in numbers
        },
        **run.progress.identity,
        "the weights": _fingerprint_of([run.model.supplements.weights]),
        "--state": {
            taker: given for taker, given in run.inputs.carried.items() if taker not in run.model.internal
        },
        "the fed inputs": sorted(fed),
        **(feed.identity() if feed else {}),
        "the other inputs": _fingerprint_of(fixed),
    }
    return dict(strict_json(identity))  # As it is stored, or a plugin's tuple would differ from its own list.


def check_same(run: Run, checkpoint: Checkpoint, identity: Mapping[str, Any]) -> None:
    stored = checkpoint.facts["fingerprints"]
    unknown = {key: identity[key] for key in (REWRITES, PLUGIN_FLAGS) if key not in stored}
    stored = stored | unknown
    for key in filter(unknown.get, unknown):
        warn(run, f"the checkpoint is from a lar that did not record {key}, so those cannot be checked")
    if changed := next((key for key in {**identity, **stored} if stored.get(key) != identity.get(key)), None):
        was, now = stored.get(changed), identity.get(changed)
        raise UsageError(
            f"--ckpt: there is a change in {changed} since the checkpoint",
            *([] if isinstance(was, str) or isinstance(now, str) else [f"It was {was}, and is {now}."]),
            "To go on, repeat the first command with --ckpt. To start anew, name another --output_folder.",
        )
    # These may change the last bits of a result, but a job that moves to another machine has to go on.
    environments = checkpoint.facts["environment"], run.environment()
    if changes := conditions.differences(*(conditions.affecting(Trait.NUMBERS, e) for e in environments)):
        message = "the checkpoint is from other settings, so results may differ in their last bits"
        warn(run, message, *conditions.describe(changes))


def warn(run: Run, message: str, *details: str) -> None:
    run.add_finding(Finding("checkpoint", "warning", message, details=list(details)))


def _check_outputs(folder: Path, checkpoint: Checkpoint) -> None:
    try:
        with unwatched():  # If they are damaged, they will be written anew.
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
