"""The verdict of --expect, over all input sets."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.comparison.by_module import summary as by_module
from lar.judging import computed_on
from lar.judging.output_table import render_outputs, spell_rule
from lar.results.coverage import Coverage


def verdict(section: Mapping[str, Any], tolerance: str, coverage: Coverage) -> str:
    tensors, outputs = section["tensors"], section["outputs"]
    if not section["sets_checked"]:
        return "expect: nothing was checked before the run stopped"
    noun = "item" if coverage.noun == "item" else "set"
    counted, total = text.count(len(tensors), "tensor"), text.count(coverage.total, noun)
    if not section["passed"]:
        verdicts = {entry["name"]: entry["passed"] for entry in (*tensors, *outputs)}
        scope = f"{coverage.checked:,} of {total}" if coverage.share else total
        return f"expect: FAILED, {list(verdicts.values()).count(False):,} of {counted} in {scope}"
    largest = max((float(tensor["max_rel_error"]) for tensor in tensors), default=0)
    rule = spell_rule(section, tolerance)
    rule = f"within {rule}" if section["gates"] else f"largest error {largest:.3g} ({rule})"
    return f"expect: {coverage.passed}, {counted}{'' if coverage.share else f' in {total}'}; {rule}"


def render(section: Mapping[str, Any], tolerance: str, coverage: Coverage) -> list[str]:
    lines = [verdict(section, tolerance, coverage)]
    if not section["sets_checked"]:
        return lines
    if "modules" in section:
        lines += (f"  {line}" for line in by_module.render(section))
    if section["gates"]:
        lines += render_outputs(section["outputs"])
    return [*lines, *(f"  {line}" for line in left_out(section)), *computed_on.render(section)]


def left_out(section: Mapping[str, Any]) -> Iterator[str]:
    if section["ignored"]:
        yield f"{len(section['ignored']):,} ignored"
    if lacking := [name for name in section["outputs_not_checked"] if name not in section["ignored"]]:
        yield f"no value was given for {text.listing(lacking)}"


def shapes_verdict(section: Mapping[str, Any], coverage: Coverage) -> str:
    word = coverage.passed if section["passed"] else "FAILED"
    return f"output_shape: {word}, {text.count(section['checked'], 'output')} checked"
