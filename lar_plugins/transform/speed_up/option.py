"""Gathering the inputs, searching, and writing the faster model or else the original."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from lar import Finding, Iteration, Need, Option, Result, Run, UsageError, Verdict, hookimpl
from lar.experiment.destination import Destination
from lar.judging.examples import ExamplePool
from lar.remedies.causes.diagnosis import diagnose_result
from lar.remedies.search.job import SpeedSearch
from lar.remedies.search.samples import SizeMix, Values
from lar.timing.time_limit import TimeBudget, until_interrupted
from lar_plugins.transform.speed_up.result import CHECK, TITLE, describe

MAX_EXAMPLES = 64
"""A fault of an exact rewrite shows on most inputs, so more would only take time."""


class SpeedUp(Option):
    flavours = ("mdl", "generation")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    is_resumable = False

    def __init__(self) -> None:
        self._pool, self._sizes = ExamplePool(MAX_EXAMPLES), SizeMix()
        self._search: SpeedSearch | None = None
        self._diagnosis: dict[str, Any] = {"causes": [], "bounds": None}

    def lar_before_load(self, run: Run) -> None:
        if run.model.mode_flag:
            raise UsageError(f"{run.model.mode_flag} changes what the model does, so it excludes --speed_up")
        self._budget = TimeBudget.of(run)

    def lar_after_load(self, run: Run) -> None:
        self._destination = Destination(run, CHECK)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        self._pool.add(run, iteration)
        self._sizes.add(iteration.inputs)

    # Last, so that no other job's failure wastes the search.
    @hookimpl(trylast=True)
    def lar_run_job(self, run: Run) -> None:
        if run.stopped:
            return
        examples, timed = self._pool.shuffled(), self._sizes.typical()
        search = SpeedSearch(
            run,
            run.model,
            self._destination,
            examples,
            timed,
            self._budget,
            is_portable=run.flags["portable"],
        )
        with until_interrupted(run):
            search.search()
            self._search = search
            if self._budget.spare > 0:
                self._diagnose(run, search, timed[::-1])  # The largest inputs come first.

    def _diagnose(self, run: Run, search: SpeedSearch, input_sets: Sequence[Values]) -> None:
        """Find what bounds the model that is to be written, and what else slows it."""
        with self._destination.open(search.files[0].parent) if search.files else nullcontext() as saved:
            self._diagnosis = diagnose_result(run, saved.model if saved else run.model, input_sets)

    def lar_after_run(self, run: Run) -> None:
        if (search := self._search) is None or run.has_failed:
            cause = "a check has failed" if run.has_failed else "the run was stopped"
            run.add_result(Result(CHECK, TITLE, f"{cause}, so nothing was written", verdict=Verdict.STOPPED))
            return
        files = self._destination.publish(search.files or search.save_original())
        if search.blanks and search.files:
            run.warn_of_gap(CHECK, f"{search.blanks}, so a change in what leads there could not have shown")
        elif search.blanks and not search.has_evidence:
            message = f"{search.blanks}, so no faster model could be verified"
            advice = "Give data that the model responds to, with --input or --feed."
            run.add_finding(Finding(CHECK, "warning", message, details=[advice], data={"gap": True}))
        written = {"path": run.flags[CHECK], "files": [file.name for file in files]}
        run.add_result(
            describe(written | search.entry() | self._diagnosis | {"device": run.engine.device.name})
        )
