"""A Judge in a check of a run: its rules from the flags, and its verdict as findings."""

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lar import text
from lar.context.run import Run
from lar.flags.registry import Trait
from lar.judging.blanks import require_evidence
from lar.judging.by_task import TaskJudge
from lar.judging.clues import Background
from lar.judging.examples import Example
from lar.judging.failures import failed_gates, with_task
from lar.judging.gates import FIGURE_OF
from lar.judging.judge import Entry, Items, Judge
from lar.judging.roles import is_source_of
from lar.judging.task import Task
from lar.judging.tasks import BUILT_IN
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.results.findings import Finding, ReproCase, first_error

if TYPE_CHECKING:
    from lar.graph import Node


def judge_for(run: Run, among: Container[str] | None = None, *, reference: Model | None = None) -> Judge:
    """Return a judge of the loaded model's outputs, or of those `among` some names, by the user's rules.

    The expected values are the task's truth, unless they are those of a `reference` made from the model.
    """
    outputs = [port.name for port in run.model.visible.outputs if among is None or port.name in among]
    is_original = reference is None or is_source_of(reference, run.model)
    tasks = _tasks_for(run, reference, is_original)
    return Judge(run.gates, run.tolerance, outputs=outputs, tasks=tasks, is_expected_original=is_original)


def judge_for_trials(run: Run, example: Example) -> Judge:
    """Return the rules by which `Judge.after` holds changed models to the run's, with the task chosen."""
    judge = Judge(run.gates, run.tolerance, is_symmetric=True, tasks=_tasks_for(run))
    judge.tasks.choose(example.inputs, {n: v for n, v in example.truth.items() if not run.gates.ignores(n)})
    return judge


def _tasks_for(run: Run, reference: Model | None = None, is_original: bool = False) -> TaskJudge:
    models = [run.model, *filter(None, [reference])]
    if is_original and isinstance(reference, GraphModel) and reference.path != run.model.path:
        models.reverse()
    is_generated = bool(run.model.signature.inputs) and not (run.inputs.origins or run.feed)
    about = Background(
        *models,
        preprocessing=run.inputs.preprocessing,
        are_inputs_generated=is_generated,
        has_feed=bool(run.feed),
        shows_items=shows_items(run),
    )
    return TaskJudge(known_tasks(run), about, run.gates.task)


def shows_items(run: Run) -> bool:
    """Return whether the run writes a page, or works for one that does."""
    return run.inputs.are_shown or "html" in run.flags.given_with(Trait.REPORT)


def known_tasks(run: Run) -> list[type[Task]]:
    """Return the kinds of task in the order in which they are asked: those of plugins come first."""
    return [*(kind for offered in run.hook.lar_tasks() for kind in offered), *BUILT_IN]


def items_of(run: Run, iteration: int) -> Items:
    """Return the items of an iteration: those of a feed, or else one input set or one step."""
    if run.inputs.reader:
        return Items(*run.inputs.reader.locate(iteration))
    noun, number = "iteration", iteration
    if not run.inputs.carried:
        noun, number = "input set", iteration % len(run.inputs.sets)
    return Items(range(number, number + 1), f"{noun} {number}")


def conclude(run: Run, check: str, judge: Judge, against: str, *, is_required: bool = True) -> list[Entry]:
    """Add a finding for each gate that fails and each gap, and return the report's entries of the outputs."""
    entries = judge.entries({port.name: len(port.shape or ()) for port in run.model.signature.outputs})
    for entry in entries:
        name, total = entry["name"], judge.totals[entry["name"]]
        entry["missed"] = judge.missed(name, total)
        shown_by = FIGURE_OF.get(next(iter(entry["missed"] or judge.bounds_on(name, total)), ""), "snr_db")
        entry["worst_items"] = judge.worst_items.get(name, {}).get(shown_by, [])
    found = [] if run.interrupted else failed_gates(run, check, judge, entries, against)
    conclude_task(run, check, judge, against, found)
    if caches := [entry["name"] for entry in entries if not entry["judged_by"]]:
        what = f"no gate applies to the cache {text.listing(caches, 2)}"
        run.warn_of_gap(check, f"{what}; add --min_snr, or leave it out with --compare_ignore")
    has_evidence = require_evidence(run, check, judge.evidence, is_required=is_required)
    for entry in entries:
        entry["blank"] = not has_evidence
    return entries


def conclude_task(
    run: Run, check: str, judge: Judge, against: str, found: Sequence[Finding] = ()
) -> Entry | None:
    """Add the finding or the gap of a judge's task, and those `found` already. Return the task's entry."""
    task = judge.task_entry()
    if task and task["items"] and not run.interrupted:
        for each in filter(None, [judge.tasks.entry(judge.gates, is_beside=True), task]):
            found = with_task(run, check, judge, each, against, found)
    for number, finding in enumerate(found):
        run.add_finding(finding, show=number < len(FIGURE_OF))
    if task and task["agreement"] is None and judge.gates.bounds and not first_error(run.findings, check):
        run.warn_of_gap(check, f"the task, {task['name']}, was not put to the test: {task['summary']}")
    return task


def error_at(
    check: str,
    message: str,
    tensor: str | None,
    node: "Node | None",
    iteration: int | None,
    details: Sequence[str],
    data: Mapping[str, Any],
    repro_case: ReproCase | None = None,
) -> Finding:
    """Return the finding of a failure at a node, if one is known."""
    name, op_type = (node.name, node.op_type) if node else (None, None)
    return Finding(
        check, "error", message, tensor, name, op_type, iteration, details, data, repro_case=repro_case
    )
