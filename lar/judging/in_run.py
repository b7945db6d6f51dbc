"""A Judge in a check of a run: its rules from the flags, and its verdict as findings."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lar import text
from lar.context.run import Run
from lar.judging.blanks import require_evidence
from lar.judging.by_task import TaskJudge
from lar.judging.clues import Background
from lar.judging.examples import Example
from lar.judging.gates import COLLAPSED, FIGURE_OF, holds, spell_bound, spell_figure
from lar.judging.judge import Entry, Items, Judge
from lar.judging.roles import is_source_of
from lar.judging.task import COLLAPSE, Task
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
    about = Background(*models, preprocessing=run.inputs.preprocessing, are_inputs_generated=is_generated)
    return TaskJudge(known_tasks(run), about, run.gates.task)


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
    if not run.interrupted:
        for number, finding in enumerate(_failures(run, check, judge, entries, against)):
            run.add_finding(finding, show=number < len(FIGURE_OF))
    if (task := judge.task_entry()) and task["agreement"] is None and judge.gates.bounds and judge.passed:
        run.warn_of_gap(check, f"the task {task['name']} was not put to the test: {task['summary']}")
    if caches := [entry["name"] for entry in entries if not entry["judged_by"]]:
        what = f"no gate applies to the cache {text.listing(caches, 2)}"
        run.warn_of_gap(check, f"{what}; add --min_snr, or leave it out with --compare_ignore")
    has_evidence = require_evidence(run, check, judge.evidence, is_required=is_required)
    for entry in entries:
        entry["blank"] = not has_evidence
    return entries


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


def _failures(run: Run, check: str, judge: Judge, entries: Sequence[Entry], against: str) -> list[Finding]:
    """Return a finding for the task if that fails, and one for each other gate that an output has missed."""
    task, found = judge.task_entry(), list[Finding]()
    has_failed = False
    for entry in entries:
        by_task = judge.tasks.missed(entry["name"], judge.gates)
        is_by_rows = (
            task and "min_agreement" in by_task and task["agreement"] == entry["top1_agreement"] is not None
        )
        has_failed |= bool(by_task) and not is_by_rows
        own = (gate for gate in entry["missed"] if is_by_rows or gate not in by_task)
        found += (_describe(run, check, judge, entry, gate, against) for gate in own)
    # An output that cannot be compared has its own finding.
    if task and task["items"] and has_failed:
        if judge.gates.min_agreement is not None or not (found or first_error(run.findings, check)):
            return [_describe_task(check, judge, task, against), *found]
        if not found:
            return []
        found[0] = replace(
            found[0],
            details=[f"The task, {task['name']}, has collapsed: {task['summary']}.", *found[0].details],
        )
    return found


def _describe_task(check: str, judge: Judge, task: Entry, against: str) -> Finding:
    names, bound, agreement = text.listing(task["outputs"], 3), judge.gates.min_agreement, task["agreement"]
    share = spell_figure("top1_agreement", agreement)
    rows = [(item["source"], item.get("words", "")) for item in task["worst_items"]]
    details = ["The worst items:", *text.table(rows)] if rows else []
    if agreement is None:
        message = f"--min_agreement cannot be tested on {names}: {task['summary']}"
        details = ["Give real data that the model responds to, with --feed or --input."]
    elif bound is None:
        message = f"the task, {task['name']}, has collapsed against {against} in {names}: {task['summary']}"
        details.append(
            f"No gate passes an agreement that is surely below {COLLAPSE:.0%}, but for --min_agreement."
        )
    else:
        limit = spell_bound("min_agreement", bound)
        message = (
            f"{names} agrees with {against} in {share}, and --min_agreement is {limit}: {task['summary']}"
        )
    if not task["is_sure"]:
        details.append("The task is not sure, so the strictest reading holds. Name it with --task.")
    gate = COLLAPSED if bound is None else "min_agreement"
    data = {"gate": gate, "bound": bound, "top1_agreement": agreement, "worst_items": task["worst_items"]}
    return Finding(check, "error", message, task["outputs"][0], details=details, data=data)


def _describe(run: Run, check: str, judge: Judge, entry: Entry, gate: str, against: str) -> Finding:
    name, figure, bound = entry["name"], FIGURE_OF[gate], judge.gates.bounds[gate]
    total, value = judge.totals[name], spell_figure(figure, entry[figure])
    agreeing = f"{total.agreeing_rows:,} of {text.count(total.rows, 'row')}"
    what = {
        "min_snr": f"has an SNR of {value} against {against}",
        "min_agreement": f"agrees with {against} in {agreeing} ({value})",
        "max_kl": f"has a KL divergence of {value} from {against}",
    }[gate]
    if gate == "min_snr" and holds(gate, bound, entry[figure]):
        part, snr = next(iter(entry["snr_by_part"].items()))
        what = f"has an SNR of {spell_figure(figure, snr)} in {part} ({value} as a whole) against {against}"
    ranked = judge.worst_items.get(name, {}).get(figure, [])
    worst = [item for item in ranked if not holds(gate, bound, item[figure])]
    rows = [(spell_figure(figure, item[figure]), item["source"]) for item in worst]
    is_many = run.feed or run.inputs.carried or len(ranked) > 1
    details = ["The worst items:", *text.table(rows, right=[0])] if is_many and rows else []
    data = {"gate": gate, "bound": bound, figure: entry[figure], "worst_items": worst}
    message = f"{name} {what}, and --{gate} is {spell_bound(gate, bound)}"
    return Finding(check, "error", message, name, details=details, data=data)
