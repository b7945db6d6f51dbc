"""What the comparison of tensors and that of language models have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lar import EngineError, Finding, Gates, Iteration, Run, StatefulCheck
from lar.comparison.refusals import refusal_by, warn_if_only_lars_fails
from lar.judging import Judge, conclude, judge_for
from lar.judging.keys import REFERENCE
from lar.judging.rounding import for_whole_models
from lar.references.named import NamedReference
from lar.results.findings import first_error
from lar.runner.failure import EngineFailure
from lar.tensors import Tolerance
from lar_plugins.checks.compare.result import CHECK, TITLE, describe_refusal


class ReferenceCheck(StatefulCheck):
    """A check that has the outputs judged against those of a reference."""

    name, title = CHECK, TITLE

    def __init__(self, spec: str | None = None) -> None:
        """`spec` is `unoptimized` or `cpu`, for a check that lar adds. By default it is that of --compare."""
        self._is_added, self._spec = spec is not None, spec or ""
        self._refusal: Finding | None = None
        """The finding that ends the check, as another engine cannot run the model."""
        if spec:
            self.name, self.title = f"{CHECK}_{spec}", f"{TITLE} with {spec}"

    def lar_configure(self, run: Run) -> None:
        run.plugins.checks_outputs = True
        self._spec = self._spec or str(run.flags[CHECK])

    def lar_before_load(self, run: Run) -> None:
        self._reference = NamedReference(run, CHECK, self._spec if self._is_added else None)
        if not self._is_added:
            run.stash[REFERENCE] = self._reference

    def lar_add_results(self, run: Run) -> None:
        if self._refusal:
            data = {"reference": self._spec, "passed": False, "refused": self._refusal.message}
            run.add_result(describe_refusal(data | self._engines()))
        elif not self._lacks_device(run):
            super().lar_add_results(run)

    def lar_after_engine_error(self, run: Run, failure: EngineFailure | None) -> None:
        if failure:
            warn_if_only_lars_fails(run, self.name, self._reference, failure)

    def why_not(self, run: Run) -> str | None:
        if self._lacks_device(run):
            return "the model runs on the CPU"
        if self._is_added and self._spec != "cpu" and run.engine.optimization == "none":
            return "the model runs without optimisation"
        return None

    def prepare(self, run: Run) -> None:
        with self._minding_refusal(run, None):
            self._prepare(run)

    def is_active(self, run: Run) -> bool:
        return not self._refusal and super().is_active(run)

    def _prepare(self, run: Run) -> None:
        self._reference.load()
        self._judge = self._make_judge(run)
        if self._reference.is_itself:
            itself = f"--compare {self._spec} is the model as it runs anyway, so it is compared with itself"
            run.warn_of_gap(self.name, itself)

    @property
    def state_name(self) -> str:
        if self._refusal:
            return ""
        return f"--compare {self._reference.identity} {self._judge.tolerance}{self._judge.gates.scope}"

    @contextmanager
    def _minding_refusal(self, run: Run, iteration: Iteration | None) -> Iterator[None]:
        """Add a finding if only the other engine fails in the block. None stands for the first inputs."""
        try:
            yield
        except EngineError as error:
            if not self._reference.other_engine:
                raise
            iteration = iteration or Iteration(0, dict(run.inputs.sets[0]))
            self._refusal = refusal_by(run, self.name, self._reference, iteration, error)
            if not self._refusal:
                raise
            run.add_finding(self._refusal)

    def _engines(self) -> dict[str, Any]:
        """Return the report's keys that name both engines, if the reference is another."""
        other = self._reference.other_engine
        return {"engines": other.beside_own()} if other else {}

    def _lacks_device(self, run: Run) -> bool:
        """Return whether it was added for a device, which the run turns out not to have."""
        return self._is_added and self._spec == "cpu" and run.engine.device.is_cpu

    def _make_judge(self, run: Run) -> Judge:
        judge = judge_for(run, reference=self._reference.model)
        if self._is_added and run.flags[CHECK] is not None:  # The user's bounds are for the user's reference.
            outputs, gates = [port.name for port in run.model.visible.outputs], run.gates
            judge = Judge(
                Gates(ignore=gates.ignore, task=gates.task), Tolerance(), outputs=outputs, tasks=judge.tasks
            )
        judge.tolerance = for_whole_models(judge.tolerance, [run.model, self._reference.model])
        return judge

    def _warn_if_on_cpu(self, run: Run) -> None:
        if self._reference.model.ignores_device:
            on_cpu = f"{self._spec} takes none of the model's nodes, so the reference ran on the CPU"
            run.warn_of_gap(self.name, on_cpu)

    def _conclude(self, run: Run, *, is_sound: bool = True) -> dict[str, Any]:
        """Apply the gates, and return the report's keys. `is_sound` says that nothing else has failed."""
        outputs = conclude(run, self.name, self._judge, self._spec, is_required=self.is_required)
        is_sound = is_sound and not (run.interrupted or first_error(run.findings, self.name))
        return {
            "reference": self._spec,
            **self._judge.tolerance.as_json(),
            "gates": self._judge.gates.bounds,
            "outputs_only": True,
            "passed": is_sound and all(output["passed"] for output in outputs),
            "coverage": self.coverage(run).as_json(),
            "sets": self.sets_checked,
            "outputs": outputs,
            "task": self._judge.task_entry(),
            "tensors": [],
            **self._engines(),
        }
