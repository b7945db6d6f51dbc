"""What the company of an item does to its outputs, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.judging.outputs import spell_figure
from lar.page import Section, Table
from lar.results.page_parts import VerdictLine, coverage_of

CHECK = "check_batch"
CAUSES = {
    "neighbours": "its neighbours",
    "place": "its place in the batch",
    "size": "the size of the batch",
    "padding": "masked padding",
}
TRIED = {"neighbours": "other items and places", "padding": "masked padding"}
HEAD = ("with", "trials", "max abs", "SNR", "worst output")

Entry = Mapping[str, Any]


def render(results: Entry, passed: str) -> list[str]:
    rows = _rows(results)
    return [
        f"{CHECK}: {_headline(results, passed)}",
        *text.table([HEAD] * bool(rows) + rows, right=[1, 2, 3]),
    ]


def section(report: Entry) -> Section:
    results = report[CHECK]
    verdict = VerdictLine(f"{CHECK}: {_headline(results, coverage_of(report, CHECK).passed)}")
    return Section(CHECK, "Batches", [verdict, Table(list(HEAD), _rows(results))], rank=43)


def _headline(results: Entry, passed: str) -> str:
    along = f" along {results['batch_dim']}" if results["batch_dim"] else ""
    if results["passed"]:
        return f"{passed}, each item{along} within {results['rule']}"
    return f"FAILED, an item's outputs depend on {CAUSES[results['cause']]}"


def _rows(results: Entry) -> list[tuple[str, ...]]:
    return [
        (
            TRIED[kind],
            f"{worst['trials']:,}",
            f"{float(worst['max_abs_error']):.3g}",
            spell_figure("snr_db", float(worst["snr_db"])),
            worst["output"],
        )
        for kind, worst in results["effects"].items()
    ]
