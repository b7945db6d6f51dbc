"""The plan and the devices' load, as plain data and as Results."""

from collections.abc import Mapping, Sequence
from typing import Any

from lar import Engine, Result, text
from lar.graph import PHASE
from lar.results import Block, Column, Facts, Figure, Table
from lar_plugins.execution.pipeline.device import Tally
from lar_plugins.execution.pipeline.plan import Copy, Plan

NAME_WIDTH = 36
TENSORS_SHOWN = 3


def plan_as_json(plan: Plan, engines: Sequence[Engine], group: int | None) -> dict[str, Any]:
    total = sum(stage.cost for stage in plan.stages)
    return {
        "stages": [
            {
                "device": engine.device.name,
                "threads": engine.threads,
                "nodes": [node.name for node in stage.nodes if node.meta[PHASE] == "forward"],
                "training_nodes": [node.name for node in stage.nodes if node.meta[PHASE] != "forward"],
                "cost_share": stage.cost / total,
                "macs": sum(plan.node_costs.macs[node] for node in stage.nodes),
                "max_stash": stage.max_stash,
            }
            for stage, engine in zip(plan.stages, engines, strict=True)
        ],
        "direct_copies": list(map(_copy_as_json, plan.direct_copies)),
        "copies": list(map(_copy_as_json, plan.copies)),
        "accumulate": group,
    }


def _copy_as_json(copy: Copy) -> dict[str, Any]:
    return {"tensor": copy.tensor.label, "source": copy.source, "target": copy.target, "phase": copy.phase}


def load_as_json(tally: Tally, wall_ns: int) -> dict[str, Any]:
    batches = max(1, tally.batches)
    return {
        "busy_ms": tally.busy_ns / batches / 1e6,
        "cpu_ms": tally.cpu_ns / batches / 1e6,
        "idle_share": max(0, 1 - tally.busy_ns / wall_ns),
        "peak_stash": tally.peak_stash,
    }


def describe_plan(data: Mapping[str, Any]) -> Result:
    """Return the Result of the plan, which is shown before the first iteration."""
    stages, direct, copies = data["stages"], data["direct_copies"], data["copies"]
    summary = f"{text.count(len(stages), 'device')}, {text.count(len(copies), 'copy', 'copies')}"
    if far := sum(abs(copy["target"] - copy["source"]) > 1 for copy in direct):
        summary += (
            f" between neighbours for {len(direct):,} direct ones, {far:,} of which would skip a device"
        )
    rows = []
    for number, stage in enumerate(stages):
        ends = [stage["nodes"][0], *stage["nodes"][1:][-1:]]
        span = " to ".join(text.shortened(name, NAME_WIDTH) for name in ends)
        rows.append((number, stage["device"], stage["cost_share"], len(stage["nodes"]), span))
    links: dict[str, list[str]] = {}
    for copy in copies:
        link = f"{copy['phase']} {copy['source']} -> {copy['target']}"
        links.setdefault(link, []).append(text.shortened(copy["tensor"], NAME_WIDTH))
    blocks: list[Block] = [
        Table(("#", "device", _share("cost"), "nodes", "first to last"), rows, brief=len(rows)),
        Facts({link: text.listing(tensors, TENSORS_SHOWN) for link, tensors in links.items()}),
    ]
    keys = ("tensor", "phase", "source", "target")
    placed = [(node, number) for number, stage in enumerate(stages) for node in stage["nodes"]]
    details = [
        Table(keys, [[copy[key] for key in keys] for copy in copies], "Copies between neighbours"),
        Table(("node", "stage"), placed, "The stage of each node"),
    ]
    return Result("pipeline", "Pipeline", summary, blocks, details=details, data=data, rank=25)


def describe_load(data: Mapping[str, Any]) -> Result:
    """Return the Result of how busy each device was."""
    rows = []
    for number, stage in enumerate(data["stages"]):
        peak, most = stage["peak_stash"], stage["max_stash"]
        stash = Figure(peak, f"{peak} of {most}") if most else None
        rows.append((number, stage["device"], stage["busy_ms"], stage["idle_share"], stash))
    columns = ("#", "device", Column("busy a run", text.duration), _share("idle"), "most stashed")
    table = Table(columns, rows, "pipeline load, with filling and flushing:", brief=len(rows))
    return Result("pipeline_load", "Pipeline load", "", [table], rank=26)


def _share(title: str) -> Column:
    return Column(title, "{:.0%}".format, bar=True)
