"""The plan and the devices' load, on the page."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.page import Block, Column, Section, Table


def section(results: Mapping[str, Any]) -> Section:
    percent = "{:.0%}".format
    columns: list[Column | str] = [
        *("stage", "device", "nodes", "first", "last"),
        Column("cost", percent, bar=True),
        Column("busy a run", text.duration),
        Column("idle", percent, bar=True),
        "most stashed",
    ]
    rows = [
        (
            *(number, stage["device"], len(stage["nodes"]), stage["nodes"][0], stage["nodes"][-1]),
            *(stage["cost_share"], stage.get("busy_ms"), stage.get("idle_share")),
            f"{stage['peak_stash']} of {stage['max_stash']}"
            if stage["max_stash"] and "peak_stash" in stage
            else None,
        )
        for number, stage in enumerate(results["stages"])
    ]
    blocks: list[Block] = [Table(columns, rows, "Stages")]
    keys = ("tensor", "phase", "source", "target")
    if copies := [[copy[key] for key in keys] for copy in results["copies"]]:
        blocks.append(Table(keys, copies, "Copies between neighbours"))
    placed = [(node, number) for number, stage in enumerate(results["stages"]) for node in stage["nodes"]]
    blocks.append(Table(["node", "stage"], placed, "The stage of each node"))
    return Section("pipeline", "Pipeline", blocks, rank=25)
