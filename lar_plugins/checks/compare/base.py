"""What the comparison of tensors and that of language models have in common."""

from typing import Any

from lar import Run, StatefulCheck
from lar.judging import conclude, judge_for
from lar.judging.keys import REFERENCE
from lar.judging.rounding import for_whole_models
from lar.references.named import NamedReference
from lar_plugins.checks.compare.result import CHECK, TITLE


class ReferenceCheck(StatefulCheck):
    """A check that has the outputs judged against those of the reference that --compare names."""

    name, title = CHECK, TITLE

    def lar_configure(self, run: Run) -> None:
        run.plugins.checks_outputs = True

    def lar_before_load(self, run: Run) -> None:
        self._reference = run.stash[REFERENCE] = NamedReference(run, CHECK)

    def prepare(self, run: Run) -> None:
        self._reference.load()
        self._spec, self._judge = self._reference.spec, judge_for(run, reference=self._reference.model)
        self._judge.tolerance = for_whole_models(self._judge.tolerance, [self._reference.model])
        if self._reference.is_itself:
            itself = f"--compare {self._spec} is the model as it runs anyway, so it is compared with itself"
            run.warn_of_gap(CHECK, itself)

    @property
    def state_name(self) -> str:
        return f"--compare {self._reference.identity} {self._judge.tolerance}{self._judge.gates.scope}"

    def _warn_if_on_cpu(self, run: Run) -> None:
        if self._reference.model.ignores_device:
            on_cpu = f"{self._spec} takes none of the model's nodes, so the reference ran on the CPU"
            run.warn_of_gap(CHECK, on_cpu)

    def _conclude(self, run: Run, *, is_sound: bool = True) -> dict[str, Any]:
        """Apply the gates, and return the report's keys. `is_sound` says that nothing else has failed."""
        outputs = conclude(run, CHECK, self._judge, self._spec)
        return {
            "reference": self._spec,
            **run.tolerance.as_json(),
            "gates": self._judge.gates.bounds,
            "outputs_only": True,
            "passed": is_sound and all(output["passed"] for output in outputs) and not run.interrupted,
            "coverage": self.coverage(run).as_json(),
            "sets": self.sets_checked,
            "outputs": outputs,
            "task": self._judge.task_entry(),
            "tensors": [],
        }
