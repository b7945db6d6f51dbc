"""The verdict of --check_var_value, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.analysis import computed_on
from lar.analysis.page_parts import VerdictLine, coverage_of, first_error, sentences
from lar.page import Section

CHECK = "check_var_value"


def render(results: Mapping[str, Any], verdict: str) -> list[str]:
    tensors, repeats = text.count(results["checked"], "tensor"), text.count(results["repeats"], "repeat")
    coverage = [f"{len(results['skipped']):,} skipped"]
    if results["not_run"]:
        coverage.append(f"{len(results['not_run']):,} in subgraphs that did not run")
    if results["sets"] > 1:
        repeats += f" of {results['sets']:,} input sets"
    compared = f"{tensors} compared in {repeats}, {', '.join(coverage)}"
    return [f"{CHECK}: {verdict}, {compared}", *computed_on.render(results)]


def section(report: Mapping[str, Any]) -> Section:
    passed = coverage_of(report, CHECK).passed if report[CHECK]["passed"] else "stopped"
    verdict, *rest = render(report[CHECK], "FAILED" if first_error(report, CHECK) else passed)
    return Section(CHECK, "Repeatability", [VerdictLine(verdict), *sentences(rest)], rank=44)
