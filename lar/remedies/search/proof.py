"""Holding a version to the model that it was made from: to rounding, and by the model's task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from lar.comparison.jitter import Jitter
from lar.context.gates import Gates
from lar.context.run import Run
from lar.errors import EngineError, LarError, NoRoomError, UsageError
from lar.inputs.trial import try_inputs
from lar.judging.evidence import Evidence
from lar.judging.examples import Example
from lar.judging.gates import FIGURE_OF, holds, spell_figure, spell_gates
from lar.judging.in_run import judge_for_trials
from lar.judging.judge import Judge
from lar.judging.rounding import for_whole_models
from lar.models.base import Model
from lar.models.stepped import SteppedModel, graph_files
from lar.remedies.search.exposure import SWITCH, changed_branches, with_fixed_draws, with_switches
from lar.remedies.search.loading import load
from lar.remedies.search.samples import Values, further_inputs
from lar.remedies.validity import objection
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Value

SCREENED_SETS = 2
MAX_BRANCHES, MAX_NESTING = 16, 3


class ProofCase(NamedTuple):
    """One input set, with what the model gives for it."""

    example: Example
    purpose: str = ""
    """What it covers, unless it is the run's own."""


class Prover:
    """Says whether a version gives the subject's numbers."""

    def __init__(
        self,
        run: Run,
        subject: Model,
        files: Sequence[WorkingCopy],
        examples: Sequence[Example],
        advance: Callable[[], None],
    ) -> None:
        self._run, self._subject, self._files, self._advance = run, subject, files, advance
        self._is_random = any(file.graph.is_random for file in graph_files(subject))
        self._model = self._load(files) if self._is_random else subject
        if self._model is not run.model:
            examples = [each._replace(truth=self._model.trial_outputs(each.inputs)) for each in examples]
        self._own, self._further = [ProofCase(each) for each in examples], list(self._further_trials())
        self._model.release()
        self._tolerance = for_whole_models(run.tolerance, [subject])
        self._rules = judge_for_trials(run, examples[0])
        self.entry: dict[str, Any] = {}
        """What the last proof has covered and found, for the report."""

    @cached_property
    def evidence(self) -> Evidence:
        evidence = Evidence()
        for example, _ in (*self._own, *self._further):
            evidence.add_all({n: v for n, v in example.truth.items() if not self._run.gates.ignores(n)})
        return evidence

    def fault(
        self, files: Sequence[WorkingCopy], loaded: Model | None = None, *, is_final: bool
    ) -> str | None:
        """Return the words for what is wrong with these files, which may be `loaded` already.

        Only a final proof goes through all of the run's inputs.
        """
        trials = [*self._own[: None if is_final else SCREENED_SETS], *self._further]
        for old, new in zip(self._files, files, strict=True):
            if old is not new and (lines := objection(new)) and not objection(old):
                return f"onnx's checker refuses its result: {lines[0]}"
        try:
            if loaded and not self._is_random:
                fault = self._compare(self._model, loaded, trials)
            else:
                with closing(self._load(files)) as model:
                    fault = self._compare(self._model, model, trials)
            return fault or self._fault_in_branches(files)
        except LarError as error:
            if isinstance(error, NoRoomError) or self._run.engine.is_cancelled:
                raise
            return f"its result does not run: {': '.join([error.message, *error.details[:1]])}"

    def _load(self, files: Sequence[WorkingCopy]) -> Model:
        return load(self._run, self._subject, [with_fixed_draws(f) if self._is_random else f for f in files])

    def _further_trials(self) -> Iterator[ProofCase]:
        for variant in further_inputs(self._run):
            for detail, inputs in variant.candidates:
                self._advance()
                if example := self._example(inputs):
                    yield ProofCase(example, variant.purpose + (detail and f" ({detail})"))
                    break

    def _example(self, inputs: Values) -> Example | None:
        """Return the inputs with what the original gives for them, unless it refuses them."""
        if not self._model.is_stepped:
            outputs = try_inputs(self._run, self._model, inputs)
            return Example(inputs, outputs) if isinstance(outputs, dict) else None
        try:
            return Example(*self._model.trial(inputs))
        except (EngineError, UsageError):
            if self._run.engine.is_cancelled:
                raise
            return None

    def _compare(self, original: Model, model: Model, trials: Sequence[ProofCase]) -> str | None:
        gates = Gates(ignore=self._run.gates.ignore, task=self._run.gates.task)
        judge = Judge(gates, self._tolerance, tasks=self._rules.tasks)
        is_amplified, jitter = False, Jitter(original, self._tolerance)
        for example, purpose in trials:
            self._advance()
            found = model.trial_outputs(example.inputs)
            pairs = {name: (example.truth[name], found[name]) for name in judge.judged(example.truth)}
            for name, pair in judge.add_task(example.inputs, pairs).items():
                is_close = judge._measure(name, *pair).discrepancy.passed
                is_excused = not is_close and jitter.explains(example.inputs, name, *pairs[name])
                figures, has_failed = judge.add(name, *pair, is_rounding=is_excused)
                if has_failed:
                    how = figures.discrepancy.mismatch or spell_figure("snr_db", figures.snr_db)
                    return f"it changes the output {name} beyond rounding ({how})" + (
                        purpose and f", with {purpose}"
                    )
                is_amplified |= is_excused
        if isinstance(original, SteppedModel) and original.worse_steps(model, trials[0].example.inputs):
            return "it changes the steps that read the cache"
        if fault := self._fault_of_task(judge, is_amplified=is_amplified):
            return fault
        if original is self._model:
            self.entry = {
                "input_sets": sum(not trial.purpose for trial in trials),
                "further_inputs": [trial.purpose for trial in trials if trial.purpose],
                "forced_branches": 0,
                "snr_db": judge.worst()["snr_db"],
                "tolerance": self._tolerance.words,
                "amplifies_rounding": is_amplified,
                "fixed_draws": self._is_random,
                "task": judge.task_entry(),
            }
        return None

    def _fault_of_task(self, judge: Judge, *, is_amplified: bool) -> str | None:
        """Return the bound that is missed: one of the user's, or the task's where rounding is amplified."""
        task, figures = judge.task_entry(), judge.worst()
        if task and judge.task and task["agreement"] is not None:
            figures["top1_agreement"] = task["agreement"]
            at_best = (task["interval"] or [task["agreement"]])[-1]
            if is_amplified and (task["has_collapsed"] or at_best < judge.task.default_agreement / 100):
                return f"it changes the answers: {task['summary']}"
        for gate, bound in self._run.gates.bounds.items():
            if (value := figures[FIGURE_OF[gate]]) is not None and not holds(gate, bound, value):
                return (
                    f"it misses {spell_gates({gate: bound})[0]} with {spell_figure(FIGURE_OF[gate], value)}"
                )
        return None

    def _fault_in_branches(self, files: Sequence[WorkingCopy]) -> str | None:
        """Send both models down the other branch of each If that has changed, if they can take it."""
        if self._subject.is_stepped or not (paths := changed_branches(self._files[0], files[0])):
            return None
        flips = {
            names: None
            for path in paths[:MAX_BRANCHES]
            for count in range(1, MAX_NESTING + 1)
            for names in combinations(path[-MAX_NESTING:], count)
        }
        original, model = (self._load([with_switches(each[0])]) for each in (self._files, files))
        with closing(original), closing(model):
            try:
                original.checked_inference()
            except EngineError:
                return None  # A branch that is never taken need not be valid.
            trials = [trial for names in flips if (trial := self._flipped(original, model, names))]
            self.entry["forced_branches"] = len(trials)
            return self._compare(original, model, trials) if trials else None

    def _flipped(self, original: Model, model: Model, names: Sequence[str]) -> ProofCase | None:
        switches: Mapping[str, Value] = {SWITCH + name: np.array(True) for name in names}
        for example, _ in (self._own[0], *self._further):
            inputs: Values = {**example.inputs, **switches}
            # A branch may rely on its condition, and so may a remedy.
            outputs = try_inputs(self._run, original, inputs)
            if isinstance(outputs, dict) and isinstance(try_inputs(self._run, model, inputs), dict):
                return ProofCase(Example(inputs, outputs), f"the other branch of {names[-1]}")
        return None
