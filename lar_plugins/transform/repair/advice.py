"""Ending an error or a finding with the command that cures it, if a short trial shows that it does."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lar import Run, text
from lar.files import temporary_folder, unwatched
from lar.onnxfile.diagnosis import is_ort_file
from lar.stash import Key

SECONDS, REFERENCE_SECONDS = 20, 1
MAX_BYTES = 10**9
"""A larger model is not written to a scratch file, so it is only seen to load."""
TRIED: Key[dict[bool, set[str]]] = Key(dict)
"""The remedies of a repair that has worked, without and with --free_batch."""


def command_that_cures(run: Run, remedy: str | None, frees_batch: bool) -> list[str] | None:
    model = run.model
    is_plain_file = model.flavour in ("mdl", "lite") and model.path.is_file() and not is_ort_file(model.path)
    if not is_plain_file or model.mode_flag or run.interrupted or run.progress.is_on_worker:
        return None
    if run.flags["repair"] and (run.flags["free_batch"] or not frees_batch):
        return None
    tried = run.stash[TRIED]
    if frees_batch not in tried:
        tried[frees_batch] = _try(run, frees_batch)
    if not tried[frees_batch] or (remedy and remedy not in tried[frees_batch]):
        return None
    words = ["lar", text.shell_word(model.path), text.flag("repair", _free_name(model.path))]
    words += ["--free_batch"] * frees_batch
    return [f"To repair it: {' '.join([*words, *_flags_that_matter(run)])}"]


def _try(run: Run, frees_batch: bool) -> set[str]:
    """Return the names of the remedies with which a repair has worked."""
    from lar_plugins.transform.repair.attempt import Attempt

    try:
        with unwatched(), temporary_folder() as folder, _cancelled_in_time(run):
            draft, deadline = Path(folder, "model.onnx"), time.monotonic() + SECONDS
            attempt = Attempt(run, draft, frees_batch, REFERENCE_SECONDS, deadline)
            if attempt.weight_bytes <= MAX_BYTES:
                attempt.make()
            else:
                attempt.make_it_load()
                if attempt.has_rivals:
                    return set()
    except Exception as error:  # The error that the user is about to see stands as it is.
        run.console.debug(f"no repair is advised: {type(error).__name__}: {error}")
        return set()
    return {step.remedy.name for step in attempt.steps}


@contextmanager
def _cancelled_in_time(run: Run) -> Iterator[None]:
    """Give the run an engine whose sessions stop when the trial's time is up."""
    own, run.engine = run.engine, run.engine.fork()
    timer = threading.Timer(SECONDS, run.engine.cancel)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        run.engine = own


def _free_name(model: Path) -> str:
    """Return the name of a file in the working folder that does not exist yet."""
    from lar.experiment.drafts import numbered

    names = (f"{stem}.onnx" for stem in numbered(f"{model.stem}_repaired"))
    return next(name for name in names if not Path(name).exists())


def _flags_that_matter(run: Run) -> Iterator[str]:
    """Yield the flags of the trial that the command needs to do the same."""
    from lar_plugins.transform.repair.inner_run import OF_INPUTS

    for name, given in run.flags.given_for((*OF_INPUTS, "model_data", "session", "device")).items():
        for value in given if isinstance(given, list) else [given]:
            if run.flags[name] is True:
                yield f"--{name}"
            elif isinstance(value, str) and run.flags[name] is not False:
                yield text.flag(name, value)
