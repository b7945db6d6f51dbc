"""The conversion's section of the page."""

from collections.abc import Mapping
from typing import Any

from lar.page import Block, Section, Table
from lar_plugins.transform.convert.summary import describe_failure, facts

RANK = 12


def section(convert: Mapping[str, Any]) -> Section:
    title = f"Conversion to {convert['kind']}"
    if not convert["passed"]:
        return Section("convert", title, [f"Nothing was written, as {describe_failure(convert)}."], rank=RANK)
    blocks: list[Block] = [
        f"The model is in {convert['path']}.",
        Table(["what", "result"], list(facts(convert))),
    ]
    if rows := [(e["node"], e["op_type"], e["precision"], e["reason"]) for e in convert["kept"]]:
        blocks.append(Table(["node", "type", "kept in", "because"], rows, "Nodes that were kept"))
    return Section("convert", title, blocks, rank=RANK)
