"""The findings of gates that are missed, and of a task that fails."""

from collections.abc import Sequence
from dataclasses import replace

from lar import text
from lar.context.run import Run
from lar.judging.gates import COLLAPSED, FIGURE_OF, holds, spell_bound, spell_figure
from lar.judging.judge import Entry, Judge
from lar.judging.task import COLLAPSE
from lar.results.findings import Finding, first_error


def failed_gates(run: Run, check: str, judge: Judge, entries: Sequence[Entry], against: str) -> list[Finding]:
    """Return a finding for each gate that an output has missed by its own figures."""
    task, found = judge.task_entry(), list[Finding]()
    agreement = task["agreement"] if task and len(task["outputs"]) == 1 else None
    for entry in entries:
        by_task = judge.tasks.missed(entry["name"], judge.gates)
        # A plain classifier's agreement is that of its rows.
        if agreement is not None and agreement == entry["top1_agreement"]:
            by_task = [COLLAPSED]
        found += (_of_gate(run, check, judge, entry, g, against) for g in entry["missed"] if g not in by_task)
    return found


def with_task(
    run: Run, check: str, judge: Judge, task: Entry, against: str, found: Sequence[Finding]
) -> Sequence[Finding]:
    """Return these findings with that of the task, if it fails and they do not say so already."""
    missed = {gate for name in task["outputs"] for gate in judge.tasks.missed(name, judge.gates)}
    if not missed or any(each.data["gate"] in missed and each.tensor in task["outputs"] for each in found):
        return found
    if COLLAPSED in missed and found:
        collapse = f"The task, {task['name']}, has collapsed: {task['summary']}."
        return [replace(found[0], details=[collapse, *found[0].details]), *found[1:]]
    if COLLAPSED in missed and first_error(run.findings, check):
        return found
    return [_of_task(check, judge, task, against), *found]


def _of_task(check: str, judge: Judge, task: Entry, against: str) -> Finding:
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
        verb = "has" if len(task["outputs"]) == 1 else "have"
        message = f"{names} {verb} an agreement of {share} with {against}, and --min_agreement is {limit}"
        message += f": {task['summary']}"
    if not task["is_sure"]:
        details.append("The task is not sure, so the strictest reading holds. Name it with --task.")
    gate = COLLAPSED if bound is None else "min_agreement"
    data = {"gate": gate, "bound": bound, "top1_agreement": agreement, "worst_items": task["worst_items"]}
    return Finding(check, "error", message, task["outputs"][0], details=details, data=data)


def _of_gate(run: Run, check: str, judge: Judge, entry: Entry, gate: str, against: str) -> Finding:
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
