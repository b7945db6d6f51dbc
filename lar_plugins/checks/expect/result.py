"""What --expect says: of one input set, and over all of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from lar import Finding, Result, Run, Verdict, text
from lar.judging import computed_on, outputs_table
from lar.judging.blanks import NO_EVIDENCE
from lar.judging.result import ERRORS, LEGEND, spell_rule, task_blocks, task_details
from lar.results import Block, Coverage, Table

CHECK, TITLE = "expect", "Expected values"
FINDINGS_SHOWN = 3


def spell_iteration(run: Run, iteration: int) -> str:
    sets = len(run.inputs.sets)
    return f"input set {iteration % sets}" if sets > 1 else f"iteration {iteration}"


def add_findings(run: Run, findings: Sequence[Finding], iteration: int) -> None:
    """Add the findings of one input set, and show only the first few."""
    for number, finding in enumerate(findings):
        run.add_finding(finding, show=number < FINDINGS_SHOWN)
    if (more := len(findings) - FINDINGS_SHOWN) > 0:
        run.console.show(f"{more:,} more failed in iteration {iteration}; --report lists all")


def describe(data: Mapping[str, Any], coverage: Coverage, *, is_interrupted: bool = False) -> Result:
    """Return the Result of the check's data in the report."""
    if not data["sets_checked"]:
        return Result(CHECK, TITLE, "nothing was checked", verdict=Verdict.STOPPED, data=data, rank=41)
    blocks: list[Block] = []
    details: list[Block] = [LEGEND]
    (blocks if data["gates"] else details).extend(
        [*task_blocks(data.get("task")), outputs_table(data["outputs"])]
    )
    details += task_details(data.get("task"))
    if "modules" in data:
        from lar.comparison.by_module import result as by_module

        blocks[:0] = by_module.remarks(data)
        details.append(by_module.table(data))
    if not data["outputs_only"]:
        tensors = sorted(data["tensors"], key=lambda tensor: tensor["passed"])
        rows = [[tensor[key] for key in ("name", "passed", *ERRORS)] for tensor in tensors]
        details.append(Table(["tensor", "passed", *ERRORS.values()], rows, "All tensors"))
    if data["ignored"]:
        blocks.append(f"{len(data['ignored']):,} ignored")
    if lacking := [name for name in data["outputs_not_checked"] if name not in data["ignored"]]:
        blocks.append(f"no value was given for {text.listing(lacking)}")
    return Result(
        CHECK,
        TITLE,
        _summary(data, coverage),
        [*blocks, *computed_on.paragraphs(data)],
        details=details,
        verdict=Verdict.PASSED if data["passed"] else Verdict.STOPPED if is_interrupted else Verdict.FAILED,
        coverage=coverage,
        data=data,
        rank=41,
    )


def _summary(data: Mapping[str, Any], coverage: Coverage) -> str:
    tensors = text.count(len(data["tensors"]), "tensor")
    total = text.count(coverage.total, "item" if coverage.noun == "item" else "set")
    if not data["passed"]:
        verdicts = {entry["name"]: entry["passed"] for entry in (*data["tensors"], *data["outputs"])}
        scope = f"{coverage.checked:,} of {total}" if coverage.share else total
        if all(verdicts.values()) and any(entry.get("blank") for entry in data["outputs"]):
            return NO_EVIDENCE
        return f"{list(verdicts.values()).count(False):,} of {tensors} in {scope}"
    seen = tensors if coverage.share else f"{tensors} in {total}"
    if data["gates"]:
        return f"{seen}; within {spell_rule(data)}"
    largest = max((float(tensor["max_rel_error"]) for tensor in data["tensors"]), default=0)
    return f"{seen}; largest error {largest:.3g} ({spell_rule(data)})"
