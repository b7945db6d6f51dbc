"""Ending an error or a finding with the command that cures it, if a short trial shows that it does."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from lar import EngineError, Key, LarError, ModelError, Run, UsageError, text
from lar.files import temporary_folder, unwatched
from lar.tensors import Value

SECONDS, REFERENCE_SECONDS = 15, 1
MAX_BYTES = 500 * 10**6
"""A larger model is not written to a scratch file, so it is only seen to load."""
TRIED: Key[dict[bool, set[str]]] = Key(dict)
"""The remedies of a repair that has worked, without and with --free_batch."""


def command_for_error(run: Run, error: LarError) -> list[str] | None:
    """Return the line for an error that ends the run, if that is one of the run's own model."""
    model = run.model
    if isinstance(error, UsageError):
        return command_for(run, None, True) if error.message.startswith("--batch_size") else None
    if isinstance(error, ModelError):
        is_own = any(error.message.startswith(f"{part.path} ") for part in model.parts)
        return command_for(run, None, False) if is_own else None
    cause: BaseException | None = error
    while isinstance(cause, EngineError) and not cause._model:
        cause = cause.__cause__
    if not (isinstance(cause, EngineError) and cause._model in (model, *model.parts)):
        return None
    if cause._inputs is None:
        return command_for(run, None, False)
    is_cured = not model.is_stepped and _may_repair(run, False) and _try(run, False, [cause._inputs])
    return [_command(run, False)] if is_cured else None


def command_for(run: Run, remedy: str | None, frees_batch: bool) -> list[str] | None:
    """Return the line with the command, if a repair works through this remedy, or through any."""
    if not _may_repair(run, frees_batch):
        return None
    tried = run.stash[TRIED]
    if frees_batch not in tried:
        tried[frees_batch] = _try(run, frees_batch)
    is_cured = remedy in tried[frees_batch] if remedy else bool(tried[frees_batch])
    return [_command(run, frees_batch)] if is_cured else None


def _may_repair(run: Run, frees_batch: bool) -> bool:
    if run.model.mode_flag or run.interrupted or run.progress.is_on_worker:
        return False
    has_been_tried = run.flags["repair"] and (run.flags["free_batch"] or not frees_batch)
    return not has_been_tried and all(part.path.is_file() for part in run.model.parts)


def _try(run: Run, frees_batch: bool, failing: Sequence[Mapping[str, Value]] = ()) -> set[str]:
    """Return the names of the remedies of a repair that has worked, also on the inputs that have failed."""
    from lar_plugins.transform.repair.attempt import Attempt
    from lar_plugins.transform.repair.files import onnx_files

    remedies, deadline = set[str](), time.monotonic() + SECONDS
    try:
        for part in onnx_files(run.model):
            with unwatched(), temporary_folder() as folder, _cancelled_at(run, deadline):
                attempt = Attempt(run, part, Path(folder, "model.onnx"), frees_batch, REFERENCE_SECONDS)
                attempt.deadline, attempt.further_inputs = deadline, failing
                if attempt.weight_bytes <= MAX_BYTES:
                    attempt.make()
                elif failing or frees_batch:
                    return set()
                else:
                    attempt.make_it_load()
                    if attempt.has_rivals:
                        return set()
            remedies.update(step.remedy.name for step in attempt.steps)
    except Exception as error:  # The error that the user is about to see stands as it is.
        run.console.debug(f"no repair is advised: {type(error).__name__}: {error}")
        return set()
    return remedies


@contextmanager
def _cancelled_at(run: Run, deadline: float) -> Iterator[None]:
    """Give the run an engine whose sessions stop when the trial's time is up."""
    own, run.engine = run.engine, run.engine.fork()
    timer = threading.Timer(deadline - time.monotonic(), run.engine.cancel)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        run.engine = own


def _command(run: Run, frees_batch: bool) -> str:
    from lar.experiment.drafts import numbered
    from lar_plugins.transform.repair.inner_run import OF_INPUTS

    model, plugins = run.model, ["model_data", "session", "device", "tolerance", *OF_INPUTS]
    stem, suffix = model.path.stem, ".onnx"
    if model.is_stepped:
        stem, suffix, plugins = model.path.resolve().parent.name, "", [*plugins, "generate"]
    names = (name + suffix for name in numbered(f"{stem}_repaired"))
    target = next(name for name in names if not (Path(name).exists() or Path(f"{name}.data").exists()))
    source = f"./{model.path}" if str(model.path).startswith("-") else model.path
    words = ["lar", text.shell_word(source), text.flag("repair", target), *["--free_batch"] * frees_batch]
    for name, given in run.flags.given_for(plugins).items():
        for value in given if isinstance(given, list) else [given]:
            if run.flags[name] is True:
                words.append(f"--{name}")
            elif isinstance(value, str) and run.flags[name] is not False:
                words.append(text.flag(name, value))
    return f"To repair it: {' '.join(words)}"
