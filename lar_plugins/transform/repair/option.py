"""The repair as the first step of a run, which then goes on with the repaired model."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from lar import Option, Run, UsageError, text
from lar.experiment.destination import Destination
from lar.files import writing
from lar.inputs.choice import CHOICE
from lar.remedies.repairing import Unrepairable
from lar_plugins.transform.repair.attempt import Attempt
from lar_plugins.transform.repair.files import onnx_files, unchanged_copy
from lar_plugins.transform.repair.result import CHECK, describe, section

FLAG = "repair"
REFERENCE_SECONDS = 30


class RepairFirst(Option):
    def lar_before_load(self, run: Run) -> None:
        if not onnx_files(run.model):
            raise UsageError(
                f"--repair needs an ONNX graph, which {run.model.path} is not", run.model.way_out
            )

    def lar_replace_model(self, run: Run) -> None:
        parts, target = onnx_files(run.model), run.flags[FLAG]
        destination = Destination(run, FLAG, parts)
        scratch, attempts = destination.make_scratch(), list[Attempt]()
        for number, part in enumerate(parts):
            destination.prepare(folder := scratch / str(number))
            draft = folder / destination.names[part]
            attempts.append(Attempt(run, part, draft, run.flags["free_batch"], REFERENCE_SECONDS))
            try:
                attempts[-1].make()
            except Unrepairable as refusal:
                run.report[CHECK] = section(attempts, None, [])
                raise _explained(attempts[-1]) from refusal

        files = destination.publish(_gather(run, attempts, destination, scratch / "all"))
        shutil.rmtree(scratch, ignore_errors=True)
        for attempt in attempts:
            for gap in attempt.gaps:
                run.warn_of_gap(CHECK, f"{attempt.path.name}: {gap}" if parts[1:] else gap)
        if attempts[0].sizes and not parts[1:]:
            run.stash[CHOICE] = run.stash[CHOICE] or {"sizes": dict(attempts[0].sizes)}
        entry = section(attempts, target, [file.name for file in files])
        run.add_result(describe(entry, any(attempt.gaps for attempt in attempts)))
        run.model.move_to(target / run.model.path.name if target.is_dir() else target)


def _gather(run: Run, attempts: Sequence[Attempt], destination: Destination, folder: Path) -> list[Path]:
    """Bring the drafts of all files into one folder, and return them."""
    destination.prepare(folder)
    drafts = {}
    with writing(destination.folder):
        for attempt in attempts:
            for draft in attempt.files or unchanged_copy(attempt, destination.folder) or attempt.save():
                run.claim(FLAG, destination.folder / draft.name)
                drafts[draft.name] = draft.replace(folder / draft.name)
    return list(drafts.values())


def _explained(attempt: Attempt) -> Unrepairable:
    """Return the error that ends the run: every fault that is left, and those that lar could have cured."""
    first, *others = attempt.refusals
    details = list(first.details)
    for other in others:
        details += [f"Also, {other.message}.", *(f"  {line}" for line in other.details)]
    if names := [step.remedy.name for step in attempt.steps]:
        details.append(f"What lar could cure beside that: {text.listing(list(dict.fromkeys(names)), 8)}.")
    return Unrepairable(f"cannot repair {attempt.path}: {first.message}", *details, "Nothing was written.")
