"""The plan and the devices' load, as plain data and as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from lar import Engine, text
from lar.graph.marks import PHASE
from lar_plugins.execution.pipeline.device import Tally
from lar_plugins.execution.pipeline.plan import Copy, Plan

NAME_WIDTH = 36
TENSORS_SHOWN = 3


def describe_plan(plan: Plan, engines: Sequence[Engine], group: int | None) -> dict[str, Any]:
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
        "direct_copies": list(map(_describe_copy, plan.direct_copies)),
        "copies": list(map(_describe_copy, plan.copies)),
        "accumulate": group,
    }


def _describe_copy(copy: Copy) -> dict[str, Any]:
    return {"tensor": copy.tensor.label, "source": copy.source, "target": copy.target, "phase": copy.phase}


def describe_load(tally: Tally, wall_ns: int) -> dict[str, Any]:
    batches = max(1, tally.batches)
    return {
        "busy_ms": tally.busy_ns / batches / 1e6,
        "cpu_ms": tally.cpu_ns / batches / 1e6,
        "idle_share": max(0, 1 - tally.busy_ns / wall_ns),
        "peak_stash": tally.peak_stash,
    }


def render_plan(section: Mapping[str, Any]) -> list[str]:
    stages, direct, copies = section["stages"], section["direct_copies"], section["copies"]
    title = f"pipeline: {text.count(len(stages), 'device')}, {text.count(len(copies), 'copy', 'copies')}"
    if far := sum(abs(copy["target"] - copy["source"]) > 1 for copy in direct):
        title += f" between neighbours for {len(direct):,} direct ones, {far:,} of which would skip a device"
    rows = [("#", "device", "cost", "nodes", "first to last")]
    for number, stage in enumerate(stages):
        ends = [stage["nodes"][0], *stage["nodes"][1:][-1:]]
        span = " to ".join(text.shortened(name, NAME_WIDTH) for name in ends)
        rows.append(
            (str(number), stage["device"], f"{stage['cost_share']:.0%}", f"{len(stage['nodes']):,}", span)
        )
    links: dict[tuple[str, str], list[str]] = {}
    for copy in copies:
        link = (copy["phase"], f"{copy['source']} -> {copy['target']}")
        links.setdefault(link, []).append(text.shortened(copy["tensor"], NAME_WIDTH))
    hops = [(*link, text.listing(tensors, TENSORS_SHOWN)) for link, tensors in links.items()]
    return [title, *text.table(rows, right=[0, 2, 3]), *text.table(hops)]


def render_load(section: Mapping[str, Any]) -> list[str]:
    trains = section["stages"][0]["max_stash"]
    rows = [("#", "device", "busy a run", "idle", "most stashed" if trains else "")]
    for number, stage in enumerate(section["stages"]):
        stash = f"{stage['peak_stash']} of {stage['max_stash']}" if trains else ""
        busy = text.duration(stage["busy_ms"])
        rows.append((str(number), stage["device"], busy, f"{stage['idle_share']:.0%}", stash))
    return ["pipeline load, with filling and flushing:", *text.table(rows, right=[0, 2, 3, 4])]
