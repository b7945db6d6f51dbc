"""A Judge in a check of a run: its rules from the flags, and its verdict as findings."""

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lar import text
from lar.context.run import Run
from lar.judging.blanks import require_evidence
from lar.judging.gates import FIGURE_OF, holds, spell_bound, spell_figure
from lar.judging.judge import Entry, Items, Judge
from lar.results.findings import Finding, ReproCase

if TYPE_CHECKING:
    from lar.graph import Node


def judge_for(run: Run, among: Container[str] | None = None) -> Judge:
    """Return a judge of the loaded model's outputs, or of those `among` some names, by the user's rules."""
    outputs = [port.name for port in run.model.visible.outputs if among is None or port.name in among]
    return Judge(run.gates, run.tolerance, outputs=outputs)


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
        shown_by = FIGURE_OF[next(iter(entry["missed"] or judge.bounds_on(name, total)), "min_snr")]
        entry["worst_items"] = judge.worst_items.get(name, {}).get(shown_by, [])
    if not run.interrupted:
        failures = ((entry, gate) for entry in entries for gate in entry["missed"])
        for number, (entry, gate) in enumerate(failures):
            run.add_finding(_describe(run, check, judge, entry, gate, against), show=number < len(FIGURE_OF))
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


def _describe(run: Run, check: str, judge: Judge, entry: Entry, gate: str, against: str) -> Finding:
    name, figure, bound = entry["name"], FIGURE_OF[gate], judge.gates.bounds[gate]
    total, value = judge.totals[name], spell_figure(figure, entry[figure])
    agreeing = f"{total.agreeing_rows:,} of {text.count(total.rows, 'row')}"
    what = {
        "min_snr": f"has an SNR of {value} against {against}",
        "min_agreement": f"agrees with {against} in {agreeing} ({value})",
        "max_kl": f"has a KL divergence of {value} from {against}",
    }[gate]
    ranked = judge.worst_items.get(name, {}).get(figure, [])
    worst = [item for item in ranked if not holds(gate, bound, item[figure])]
    rows = [(spell_figure(figure, item[figure]), item["source"]) for item in worst]
    is_many = run.feed or run.inputs.carried or len(ranked) > 1
    details = ["The worst items:", *text.table(rows, right=[0])] if is_many and rows else []
    data = {"gate": gate, "bound": bound, figure: entry[figure], "worst_items": worst}
    message = f"{name} {what}, and --{gate} is {spell_bound(gate, bound)}"
    return Finding(check, "error", message, name, details=details, data=data)
