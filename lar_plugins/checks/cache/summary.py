"""The verdict of --check_cache, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.page import Block, Chart, Section, Series
from lar.results.page_parts import VerdictLine, coverage_of, first_error, sentences

CHECK = "check_cache"


def render(results: Mapping[str, Any], verdict: str, rule: str) -> list[str]:
    """`verdict` is empty if the check has failed."""
    seen = f"{text.count(results['steps'], 'step')} of {text.count(results['sequences'], 'sequence')}"
    lead = f"{verdict}," if verdict else "FAILED, among"
    return [
        f"{CHECK}: {lead} {seen} against one pass over the whole text",
        f"  greatest error {float(results['max_error']):.2g} of the logits' spread; {rule}",
    ]


def section(report: Mapping[str, Any]) -> Section:
    results, limit = report[CHECK], report[CHECK]["limit"]
    rule = f"limit {limit:g}" if limit else "judged by the given tolerance"
    verdict, *rest = render(
        results, "" if first_error(report, CHECK) else coverage_of(report, CHECK).passed, rule
    )
    blocks: list[Block] = [VerdictLine(verdict), *sentences(rest)]
    if any(results["errors"]):
        errors = Series("the worst sequence", range(len(results["errors"])), results["errors"], style="line")
        axes: dict[str, Any] = {"x_title": "step", "y_title": "error over the logits' spread", "is_log": True}
        blocks.append(Chart("Error of each step", [errors], **axes, levels={rule: limit} if limit else {}))
    return Section(CHECK, "Cache check", blocks, rank=42)
