"""The plan and the devices' load, on the page."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.page import Block, Column, Section, Table


def section(results: Mapping[str, Any]) -> Section:
    percent = "{:.0%}".format
    columns: list[Column | str] = [
        *("#", "device", "nodes", "first", "last"),
        Column("cost", percent, bar=True),
        Column("busy a run", text.duration),
        Column("idle", percent, bar=True),
    ]
    rows = [
        (
            *(number, stage["device"], len(stage["nodes"]), stage["nodes"][0], stage["nodes"][-1]),
            *(stage["cost_share"], stage.get("busy_ms"), stage.get("idle_share")),
        )
        for number, stage in enumerate(results["stages"])
    ]
    blocks: list[Block] = [Table(columns, rows, "Stages")]
    keys = ("phase", "source", "target", "tensor")
    if copies := [[copy[key] for key in keys] for copy in results["copies"]]:
        blocks.append(Table(keys, copies, "Copies between neighbours"))
    return Section("pipeline", "Pipeline", blocks, rank=25)
