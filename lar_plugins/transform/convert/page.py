"""The conversion's section of the page."""

from collections.abc import Mapping
from typing import Any

from lar.graph.modules import placed
from lar.page import Block, Section, Table
from lar.results.page_parts import VerdictLine, facts_of
from lar_plugins.transform.convert.summary import facts, verdict

RANK = 12


def section(convert: Mapping[str, Any]) -> Section:
    title = f"Conversion to {convert['kind']}"
    outcome = facts_of(facts(convert)) if convert["passed"] else "Nothing was written."
    blocks: list[Block] = [VerdictLine(verdict(convert)), outcome]
    if rows := [
        (placed(e), e["op_type"], e["precision"], e["reason"]) for e in convert["kept"] if convert["passed"]
    ]:
        blocks.append(Table(["node", "type", "kept in", "because"], rows, "Nodes that were kept"))
    return Section("convert", title, blocks, rank=RANK)
