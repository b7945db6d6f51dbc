"""The case that was written, as data for the report and as a Result."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import Finding, Result, Run, text
from lar.graph import Node
from lar.results import Block, Table, Verbatim

NAME = "repro"


def confirmed(
    path: Path, nodes: Sequence[Node], size: int, words: Iterable[str], finding: Finding | None = None
) -> dict[str, Any]:
    """Return the data of a case that shows the finding, or else the engine's error, if lar gets `words`."""
    return {
        "path": path,
        "confirmed": True,
        "check": finding and finding.check,
        "tensor": finding and finding.tensor,
        "nodes": [{"name": node.name, "op_type": node.op_type} for node in nodes],
        "bytes": size,
        "command": shlex.join(["lar", *words]),
    }


def give_up(run: Run, reason: str) -> dict[str, Any]:
    """Warn that no case is written, and return the data that says so."""
    run.add_finding(Finding(NAME, "warning", f"--repro wrote nothing: {reason}"))
    return {"path": run.flags[NAME], "confirmed": False, "reason": reason}


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of the search's data in the report."""
    summary, blocks, details = "", list[Block](), list[Block]()
    if data["confirmed"]:
        nodes = [(node["name"], node["op_type"]) for node in data["nodes"]]
        types = text.listing(list(dict.fromkeys(op_type for _, op_type in nodes)))
        shown = "finding" if data["check"] else "error"
        summary = (
            f"wrote {text.count(len(nodes), 'node')} ({types}) and real inputs to {data['path']}, "
            f"{text.size(data['bytes'])}. This was run, and shows the {shown}:"
        )
        blocks.append(Verbatim(data["command"]))
        blocks += (f"It needs the plugin object {name} too." for name in data.get("plugin_objects", ()))
        if report := data.get("bug_report"):
            script = f", and {data['script']} needs only onnxruntime" if data["script"] else ""
            blocks.append(f"{report} has both versions for a bug report{script}.")
        details.append(Table(["node", "type"], nodes, "The nodes of the case"))
    else:
        details.append(f"No smaller model was written: {data['reason']}.")
    if step := data.get("step"):
        saved = f"wrote the failing step's inputs, with its cache, to {step['path']}. This runs it:"
        if summary:
            blocks.append(f"It also {saved}")
        summary = summary or saved
        blocks.append(Verbatim(step["command"]))
    return Result(NAME, "Reproduction", summary, blocks, details=details, data=data, rank=6)
