"""Making a case of the first finding, and confirming it by running lar on it."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lar import Finding, LarError, Need, Option, ReproCase, Run, hookimpl, text
from lar.experiment.searches import ancestors, connected, shrink
from lar.files import OutputFolder
from lar.graph import Node, Tensor
from lar.judging.keys import REFERENCE
from lar.results.findings import first_error
from lar.runner.failure import EngineFailure
from lar_plugins.checks.repro import bug_report, engine_error, step
from lar_plugins.checks.repro.case import TWIN, CutModel, Cutter, write
from lar_plugins.checks.repro.result import confirmed, describe, give_up
from lar_plugins.checks.repro.trials import Trial, as_argument, trials_for


class Reproduction(Option):
    flavours = ("mdl", "generation")
    executor_needs = (Need.ONE_PROCESS,)

    # Around the other plugins, as any of them may still add a finding.
    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        run.add_result(describe(_reproduce(run)))
        return results

    def lar_after_engine_error(self, run: Run, failure: EngineFailure | None) -> None:
        call = run.progress.failed_call
        run.add_result(describe(step.save_alone(run, call) if call else engine_error.reproduce(run, failure)))


def _reproduce(run: Run) -> dict[str, Any]:
    """Write a case of the first failure that has one, and return the data for the report."""
    if run.interrupted:
        return give_up(run, "the run was interrupted")
    failures = [finding for finding in run.findings if finding.severity == "error"]
    finding = next((finding for finding in failures if finding.repro_case), None)
    if not failures:
        reason = "no --range, --check_var_value or --compare check failed"
    elif finding is None or finding.repro_case is None:
        reason = f"it cannot cut out a case of this {failures[0].check} finding"
    elif finding.repro_case.tensor.producer is None:
        reason = f"{finding.tensor} is an input of the model, so no node is to blame"
    elif data := CaseSearch(run, finding, finding.repro_case).run():
        return data
    else:
        reason = f"no part of the model shows the {finding.check} finding again"
    call = run.progress.failed_call
    return step.save_alone(run, call) if call else give_up(run, reason)


class CaseSearch:
    def __init__(self, run: Run, finding: Finding, repro_case: ReproCase) -> None:
        self._run, self._model, self._finding, self._repro_case = run, run.graph_model, finding, repro_case
        self._path: Path = run.flags["repro"]
        self._verdicts: dict[tuple[Node, ...], bool] = {}
        self._smallest: Sequence[Node] = ()
        self._bytes = 0
        self._bug_report: dict[str, Any] = {}
        self._trials = trials_for(run)
        """The ways to run a case. Once one of them has shown the finding, only that one is kept."""

    def run(self) -> dict[str, Any] | None:
        """Leave the smallest case in the folder, and describe it."""
        self._model.release()
        for target in _targets(self._repro_case.tensor):
            cutter = Cutter(self._model, self._repro_case, target)
            if not self._confirm_known_part(cutter):
                shrink(self._candidates(cutter), partial(self._shows, cutter))
            if self._smallest:
                break
        else:
            return None
        (trial,), call = self._trials, self._run.progress.failed_call
        words = [as_argument(self._path), *trial.words(self._flags(self._path))]
        data = confirmed(self._path, self._smallest, self._bytes, words, self._finding) | self._bug_report
        if call:
            data |= step.describe(self._path, call, self._repro_case.flags)
        if trial.objects:
            data["plugin_objects"] = list(self._run.plugins.objects)
        return data

    def _candidates(self, cutter: Cutter) -> list[Node]:
        """Return the nodes of the finding's kernel if those show it, or else all that lead to it.

        Halving may miss a kernel, as with one more node the engine can make another fusion.
        """
        nodes, names = ancestors(cutter.target), set(self._finding.data.get("source_nodes", ()))
        fused = [node for node in nodes if node.name in names]
        return fused if len(fused) > 1 and self._shows(cutter, fused) else nodes

    def _confirm_known_part(self, cutter: Cutter) -> bool:
        if (inputs := self._repro_case.cut_at) is None:
            return False
        case = cutter.cut(connected(cutter.target, (), inputs.__contains__), inputs)
        return case is not None and self._confirm(case)

    def _shows(self, cutter: Cutter, chosen: Sequence[Node]) -> bool:
        nodes = tuple(cutter.nodes_of(chosen))
        if nodes not in self._verdicts:
            self._run.console.debug(f"repro: trying {text.count(len(nodes), 'node')}")
            case = cutter.cut(nodes)
            self._verdicts[nodes] = case is not None and self._confirm(case)
        return self._verdicts[nodes]

    def _confirm(self, case: CutModel) -> bool:
        """Run the command on the case. The smallest one so far that shows the finding stays in the folder."""
        with OutputFolder(self._path) as folder:
            write(case, folder, [applied.name for applied in self._model.applied_passes])
            for trial in self._trials:
                if finding := self._finding_of(trial, case, folder.draft):
                    self._trials = [trial]
                    if not 0 < len(self._smallest) <= len(case.nodes):
                        self._smallest = case.nodes
                        if call := self._run.progress.failed_call:
                            step.write(folder, call)
                        self._add_bug_report(folder, case, finding)
                        _, self._bytes = folder.commit(kind="repro", finding=finding.as_json())
                    return True
        return False

    def _add_bug_report(self, folder: OutputFolder, case: CutModel, finding: Finding) -> None:
        reference = self._run.stash[REFERENCE]
        if "compare" in self._repro_case.flags and reference and reference.other_engine:
            inputs = {tensor.key: value for tensor, value in case.inputs.items()}
            self._bug_report = bug_report.write(self._run, folder, reference, inputs, finding)

    def _finding_of(self, trial: Trial, case: CutModel, folder: Path) -> Finding | None:
        inputs = {tensor.key: value for tensor, value in case.inputs.items()}
        try:
            findings = trial.run(folder, self._flags(folder), inputs, self._model.graph.is_random)
        except LarError as error:
            self._run.console.debug(f"repro: {error}")
            return None
        # A check that --check_all has added goes by its flag's name when it runs alone.
        first = first_error(findings, self._finding.check) or first_error(
            findings, next(iter(self._repro_case.flags))
        )
        return first if first and first.tensor == self._repro_case.tensor.key else None

    def _flags(self, folder: Path) -> dict[str, Any]:
        twin = self._repro_case.twin
        return {**self._repro_case.flags, **({twin[0]: str(folder / TWIN)} if twin else {})}


def _targets(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the tensor, and then a result of each If, Loop or Scan around it, which the finding may need."""
    yield tensor
    for scope in reversed(tensor.scope.chain()):
        assert scope.owner
        yield from scope.owner.outputs[:1]
