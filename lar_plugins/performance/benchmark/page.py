"""A benchmark's own figures and its baseline, on the page."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from lar import text
from lar.page import Block, Column, Section, Table
from lar.results.page_parts import VerdictLine, facts_of
from lar.timing import conditions, operator_page
from lar_plugins.performance.benchmark import baseline, device, tables

Entry = Mapping[str, Any]


def sections(report: Entry) -> Iterator[Section]:
    if results := report.get("benchmark"):
        operators = operator_page.section("benchmark", results)
        if results["operators"] and "phases" not in results and "types" in results:
            # A report of the first release has no typical times.
            uncounted = [{"typical_percent": group["percent"], **group} for group in results["without_macs"]]
            totals = facts_of(tables.totals({**results, "without_macs": uncounted}))
            operators = replace(operators, blocks=[totals, *operators.blocks])
        yield operators
        if times := results.get("device_time"):
            table = device.table(times, report["environment"]["device"], "device_io" in report["environment"])
            facts = facts_of((label, words) for label, words in table.rows)
            yield Section(
                "device_time", "Copies and computation", [f"Measured {table.title}.", facts], rank=20
            )
    if results := report.get("baseline"):
        yield Section("baseline", "Baseline", list(_baseline(results, report)), rank=21)


def _baseline(results: Entry, report: Entry) -> Iterator[Block]:
    ratio, allowed = results["ratio"], results["max_regression_percent"]
    change = f"{abs(ratio - 1):.1%} {'slower' if ratio > 1 else 'faster'} than {results['path']}"
    yield VerdictLine(f"baseline: {baseline.verdict(results)}, {change}, with {allowed:g}% allowed")
    # A report of the first release has only the two medians.
    medians = [
        {"label": "median", "now_ms": report["timing"]["median_ms"], "before_ms": results["median_ms"]}
    ]
    rows = [(each["label"], each["before_ms"], each["now_ms"]) for each in results.get("times", medians)]
    yield Table(["latency", *(Column(title, text.duration) for title in ("in the baseline", "now"))], rows)
    yield f"The ratio is {baseline.spell_ratio(results)}."
    if differences := results["differences"]:
        yield f"The baseline is from other conditions: {'; '.join(conditions.describe(differences))}."
    if changes := results["operators"]:
        times = [Column(title, lambda us: text.duration(us / 1e3)) for title in ("in the baseline", "now")]
        changed = [(each["name"], each["op_type"], each["before_us"], each["now_us"]) for each in changes]
        yield Table(["node", "type", *times], changed, "The operators that changed most")
