"""The repair as the first step of a run, which then goes on with the repaired file."""

import tempfile
from pathlib import Path

from lar import Option, Run, UsageError, text
from lar.files import writing
from lar.onnxfile.diagnosis import is_ort_file
from lar.remedies.repairing import Unrepairable
from lar_plugins.transform.repair.attempt import Attempt
from lar_plugins.transform.repair.files import publish
from lar_plugins.transform.repair.result import CHECK, describe, section

REFERENCE_SECONDS = 30


class RepairFirst(Option):
    def lar_before_load(self, run: Run) -> None:
        model = run.model
        if model.is_stepped:
            raise UsageError(
                "--repair takes one file, and does not generate",
                "Repair each file by itself, and put the results beside the model's settings:",
                *(f"  {_command(part.path)}" for part in model.parts),
            )
        if model.flavour not in ("mdl", "lite") or is_ort_file(model.path):
            raise UsageError(f"--repair needs an ONNX graph, which {model.path} is not", model.way_out)

    def lar_replace_model(self, run: Run) -> None:
        target: Path = run.flags["repair"]
        with writing(target):
            scratch = tempfile.TemporaryDirectory(
                prefix=".lar-", dir=target.resolve().parent, ignore_cleanup_errors=True
            )
        with scratch as folder:
            draft = Path(folder, target.resolve().name)
            attempt = Attempt(run, draft, run.flags["free_batch"], REFERENCE_SECONDS)
            try:
                attempt.make()
            except Unrepairable as refusal:
                run.report[CHECK] = section(attempt, [])
                raise _explained(attempt, refusal) from refusal
            files = publish(run, attempt, target)
        for gap in attempt.gaps:
            run.warn_of_gap(CHECK, gap)
        run.add_result(describe(section(attempt, files)))
        run.model.move_to(target)


def _command(path: Path) -> str:
    return f"lar {text.shell_word(path)} {text.flag('repair', f'repaired/{path.name}')}"


def _explained(attempt: Attempt, first: Unrepairable) -> Unrepairable:
    """Return the error that ends the run: every fault that is left, and those that lar could have cured."""
    details = list(first.details)
    for other in attempt.refusals[1:]:
        details += [f"Also, {other.message}.", *(f"  {line}" for line in other.details)]
    if names := [step.remedy.name for step in attempt.steps]:
        details.append(f"What lar could cure beside that: {text.listing(list(dict.fromkeys(names)), 8)}.")
    return Unrepairable(f"cannot repair {attempt.path}: {first.message}", *details, "Nothing was written.")
