"""What became of the nodes, for the terminal and for the page."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.graph.modules import placed
from lar.page import Block, Section, Table
from lar.results.page_parts import VerdictLine, coverage_of, sentences

CHECK = "check_dispatch"
UNREMARKABLE = ("ran", "fused", "folded", "removed")

Entry = Mapping[str, Any]


def render(results: Entry, share: str) -> list[str]:
    rows = [(f"{count:,}", meaning) for meaning, count in _counts(results)]
    return [_title(results, share), *text.table(rows, right=[0]), *(f"  {line}" for line in _copies(results))]


def section(report: Entry) -> Section:
    results = report[CHECK]
    fell = results["counts"]["fallback"]
    verdict = _title(results, coverage_of(report, CHECK).share) + f", of which {fell:,} fell back" * bool(
        fell
    )
    rows = [
        (
            placed(n, "name"),
            n["op_type"],
            n["status"],
            n["kernel_type"],
            n["provider"] and _short(n["provider"]),
        )
        for n in sorted(results["nodes"], key=lambda node: node["status"] in UNREMARKABLE)
    ]
    blocks: list[Block] = [
        VerdictLine(verdict),
        Table(["what became of them", "nodes"], list(_counts(results))),
        *sentences(_copies(results)),
        Table(["node", "type", "status", "kernel", "provider"], rows, "Nodes, those with a warning first"),
    ]
    return Section(CHECK, "Dispatch", blocks, rank=44)


def _title(results: Entry, share: str) -> str:
    title = f"{CHECK}: {text.count(len(results['nodes']), 'node')} on {results['device']}"
    return f"{title}, for {share}" if share else title


def _counts(results: Entry) -> Iterator[tuple[str, int]]:
    fused = {
        n["kernel"]: n["kernel_type"] for n in results["nodes"] if n["status"] == "fused" and n["kernel"]
    }
    kinds = text.listing([f"{count:,} {kind}" for kind, count in Counter(fused.values()).most_common()], 3)
    meanings = {
        "ran": f"ran on {results['device']}",
        "fused": f"fused or merged into {text.count(len(fused), 'kernel')}: {kinds}",
        "fallback": "fell back",
        "folded": "folded at load",
        "removed": "removed at load as needless",
        "dead": "dead",
        "not_taken": "in subgraphs that did not run",
        "untraced": "not traced",
    }
    return ((meanings[status], count) for status, count in results["counts"].items() if count)


def _copies(results: Entry) -> Iterator[str]:
    if (moved := results["copies"])["to_device"] or moved["to_host"]:
        ways = f"{moved['to_host']:,.6g} to the host, {moved['to_device']:,.6g} to the device"
        yield f"copies a run: {ways}; {text.size(moved['bytes'])}, {moved['percent']:.1f}% of the time"
        if moved["to_host"] and results.get("has_launch_times", True):
            yield "These are launch times. A copy to the host waits, so it has the device's work in it."


def _short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")
