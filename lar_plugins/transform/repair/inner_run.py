"""The quiet run that gives a repair its inputs, as soon as the model loads."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from lar import Flags, Run
from lar.experiment.reruns import run_again
from lar.flags import Trait
from lar.tensors import Value

MAX_SETS = 8
OF_INPUTS = ("inputs", "feeds", "preprocessing", "state")
_OF_JUDGING = ("tolerance", "gates")


class _Repairing:
    """A plugin that does the repair's work in the place of the iterations."""

    def __init__(self, draft: Path | None, work: Callable[[Run], None]) -> None:
        self._draft, self._work = draft, work

    def lar_add_flags(self, flags: Flags) -> None:
        flags.add_switch("for_repair", "Generate inputs that can show a fault.", traits=Trait.JUDGES_VALUES)

    # Only now, so that the settings of a tokenizer or a preprocessor are those beside the user's file.
    def lar_replace_model(self, run: Run) -> None:
        if self._draft:
            run.model.move_to(self._draft)

    def lar_execute(self, run: Run) -> bool:
        run.model.release()
        self._work(run)
        return True


def with_inner_run(run: Run, file: Path, draft: Path | None, work: Callable[[Run], None]) -> None:
    """Call `work` with a run of the draft, or else of the file itself, whose inputs are ready."""

    def take_settings(inner: Run) -> None:
        inner.engine = replace(run.engine, seed=inner.engine.seed)
        inner.model.supplements = replace(run.model.supplements)
        inner.pace.iterations = run.pace.iterations

    # The data for training or for a generation is not what the file takes.
    is_plain = not (run.model.mode_flag or run.model.is_stepped)
    flags = run.flags.given_for((*_OF_JUDGING, *OF_INPUTS) if is_plain else _OF_JUDGING)
    flags |= {"for_repair": True, "no_plugin": [*run.flags["no_plugin"], "repair"]}
    run_again(file, flags, [_Repairing(draft, work)], take_settings)


def gather_inputs(inner: Run, sizes: Mapping[str, int]) -> list[Mapping[str, Value]]:
    """Return the first of the user's input sets, or the generated one, with any of these sizes."""
    if sizes and (maker := inner.inputs.maker):
        return [maker.at({dim.name: sizes.get(dim.name, dim.size) for dim in maker.dims})]
    count = inner.iterations if inner.feed else len(inner.inputs.sets)
    return [inner.begin_iteration(index).inputs for index in range(min(count, MAX_SETS))]
