"""Holding a version to the model that it was made from: to rounding, and by the model's task."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from lar import text
from lar.comparison.jitter import Jitter
from lar.context.gates import Gates
from lar.context.run import Run
from lar.errors import EngineError, LarError, NoRoomError
from lar.judging.evidence import Evidence
from lar.judging.gates import FIGURE_OF, holds, spell_figure, spell_gates
from lar.judging.in_run import judge_for_trials
from lar.judging.judge import Judge
from lar.judging.rounding import for_whole_models
from lar.models.base import Model
from lar.models.stepped import SteppedModel
from lar.remedies.search.cases import ProofCase, ProofCases
from lar.remedies.tools.validity import objection
from lar.remedies.working_copy import WorkingCopy

SCREENED_SETS = 2
LEAST_SNR_DB = 20
"""Where no task says what matters, rounding excuses no more noise than this."""
_CHAOTIC = "the model amplifies its rounding so far that the answers change"


class Refuted(Exception):
    """A version is not the same model. The argument says why, in words that follow `as`."""


class SpeedProver:
    """Says whether a version gives the subject's numbers."""

    def __init__(self, run: Run, cases: ProofCases, advance: Callable[[], None]) -> None:
        self._run, self._cases, self._advance = run, cases, advance
        self._tolerance = for_whole_models(run.tolerance, [cases.subject])
        self._tasks = judge_for_trials(run, cases.own[0].example).tasks
        self._jitter = Jitter(self._cases.original, self._tolerance, SCREENED_SETS + len(self._cases.further))
        self._is_amplified = False
        self.entry: dict[str, Any] = {}
        """What the last proof has covered and found, for the report."""

    def evidence(self) -> Evidence:
        evidence = Evidence()
        for example, _ in (*self._cases.own, *self._cases.further):
            evidence.add_all({n: v for n, v in example.truth.items() if not self._run.gates.ignores(n)})
        return evidence

    def fault(self, files: Sequence[WorkingCopy], saved: Model | None = None) -> str | None:
        """Return the words for what is wrong with these files, if anything is.

        Only the model that is `saved` of them goes through all of the run's inputs.
        """
        try:
            self._prove(files, saved)
        except Refuted as refuted:
            return str(refuted)
        except LarError as error:
            if isinstance(error, NoRoomError) or self._run.engine.is_cancelled:
                raise
            causes = error._lines if isinstance(error, EngineError) else ()
            return f"its result does not run: {text.shortened(causes[-1] if causes else error.message, 160)}"
        finally:
            self._cases.original.release()
        return None

    def _prove(self, files: Sequence[WorkingCopy], saved: Model | None) -> None:
        for old, new in zip(self._cases.files, files, strict=True):
            if old is not new and (lines := objection(new)) and not objection(old):
                raise Refuted(f"onnx's checker refuses its result: {lines[0]}")
        cases, self._is_amplified = self._cases, False
        own = cases.own if saved else cases.own[:SCREENED_SETS]
        if saved and cases.is_random:
            saved.timed_outputs_for(own[0].example.inputs)  # Its own draws cannot be judged, but it must run.
        with closing(saved if saved and not cases.is_random else cases.load(files)) as model:
            judge = self._compare(cases.original, model, [*own, *cases.further])
        self._hold_to_bounds(judge)
        is_amplified = self._is_amplified
        with cases.forced(files) as forced:
            if forced and forced[2]:
                self._compare(*forced)
        self.entry = {
            "input_sets": len(own),
            "further_inputs": [case.purpose for case in cases.further],
            "forced_branches": len(forced[2]) if forced else 0,
            "snr_db": judge.worst()["snr_db"],
            "tolerance": self._tolerance.words,
            "amplifies_rounding": is_amplified,
            "fixed_draws": cases.is_random,
            "task": judge.task_entry(),
        }

    def _compare(self, original: Model, model: Model, cases: Sequence[ProofCase]) -> Judge:
        gates = Gates(ignore=self._run.gates.ignore, task=self._run.gates.task)
        judge = Judge(gates, self._tolerance, tasks=self._tasks)
        jitter = self._jitter if original is self._cases.original else Jitter(original, self._tolerance)
        for example, purpose in cases:
            self._advance()
            found = model.trial_outputs(example.inputs)
            pairs = {name: (example.truth[name], found[name]) for name in judge.judged(example.truth)}
            for name, aligned in judge.add_task(example.inputs, pairs).items():
                is_close = judge._measure(name, *aligned).discrepancy.passed
                is_excused = not is_close and jitter.explains(example.inputs, name, *pairs[name])
                figures, has_failed = judge.add(name, *aligned, is_rounding=is_excused)
                if has_failed:
                    how = figures.discrepancy.mismatch or spell_figure("snr_db", figures.snr_db)
                    change = f"it changes the output {name} beyond {self._tolerance.words} ({how})"
                    raise Refuted(f"{change}, with {purpose}" if purpose else change)
                self._is_amplified |= is_excused
        if isinstance(original, SteppedModel) and original.worse_steps(model, cases[0].example.inputs):
            raise Refuted("it changes the steps that read the cache")
        return judge

    def _hold_to_bounds(self, judge: Judge) -> None:
        """Apply the user's bounds, and the task's own where the model amplifies rounding."""
        task, figures = judge.task_entry(), judge.worst()
        if task and judge.task and task["agreement"] is not None:
            figures["top1_agreement"] = task["agreement"]
            at_best = (task["interval"] or [task["agreement"]])[-1]
            if self._is_amplified and (task["has_collapsed"] or at_best < judge.task.default_agreement / 100):
                raise Refuted(f"{_CHAOTIC}: {task['summary']}")
        elif self._is_amplified and (snr := figures["snr_db"]) is not None and snr < LEAST_SNR_DB:
            raise Refuted(f"{_CHAOTIC}: {spell_figure('snr_db', snr)}")
        for gate, bound in self._run.gates.bounds.items():
            if (value := figures[FIGURE_OF[gate]]) is not None and not holds(gate, bound, value):
                raise Refuted(
                    f"it misses {spell_gates({gate: bound})[0]} with {spell_figure(FIGURE_OF[gate], value)}"
                )
