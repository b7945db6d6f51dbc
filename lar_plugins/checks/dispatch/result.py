"""What became of the nodes, as a Result."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from lar import Result, Verdict, text
from lar.graph.modules import placed
from lar.results import Block, Column, Coverage, Table

CHECK, TITLE = "check_dispatch", "Dispatch"
UNREMARKABLE = ("ran", "fused", "folded", "removed")


def describe(data: Mapping[str, Any], coverage: Coverage) -> Result:
    """Return the Result of the check's data in the report. Only a finding can fail it."""
    summary = f"{text.count(len(data['nodes']), 'node')} on {data['device']}"
    if fell := data["counts"]["fallback"]:
        summary += f", of which {fell:,} fell back"
    blocks: list[Block] = [Table(["nodes", "what became of them"], _counts(data)), *_copies(data)]
    rows = [
        (placed(node, "name"), node["op_type"], node["status"], node["kernel_type"], node["provider"])
        for node in sorted(data["nodes"], key=lambda node: node["status"] in UNREMARKABLE)
    ]
    columns = ("node", "type", "status", "kernel", Column("provider", short_name))
    nodes = Table(columns, rows, "Nodes, those with a warning first")
    return Result(
        CHECK,
        TITLE,
        summary,
        blocks,
        details=[nodes],
        verdict=Verdict.PASSED,
        coverage=coverage,
        data=data,
        rank=44,
    )


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def _counts(data: Mapping[str, Any]) -> list[tuple[int, str]]:
    fused = {n["kernel"]: n["kernel_type"] for n in data["nodes"] if n["status"] == "fused" and n["kernel"]}
    kinds = text.listing([f"{count:,} {kind}" for kind, count in Counter(fused.values()).most_common()], 3)
    meanings = {
        "ran": f"ran on {data['device']}",
        "fused": f"fused or merged into {text.count(len(fused), 'kernel')}: {kinds}",
        "fallback": "fell back",
        "folded": "folded at load",
        "removed": "removed at load as needless",
        "dead": "dead",
        "not_taken": "in subgraphs that did not run",
        "untraced": "not traced",
    }
    return [(count, meanings[status]) for status, count in data["counts"].items() if count]


def _copies(data: Mapping[str, Any]) -> Iterator[str]:
    if (moved := data["copies"])["to_device"] or moved["to_host"]:
        ways = f"{moved['to_host']:,.6g} to the host, {moved['to_device']:,.6g} to the device"
        yield f"copies a run: {ways}; {text.size(moved['bytes'])}, {moved['percent']:.1f}% of the time"
        if moved["to_host"] and data["has_launch_times"]:
            yield "These are launch times. A copy to the host waits, so it has the device's work in it."
