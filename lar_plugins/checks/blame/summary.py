"""The parts that cost most, for the terminal and for the page."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from lar import text
from lar.graph import modules
from lar.page import Block, Section, Table

PARTS_SHOWN, MODULES_SHOWN = 10, 5
NAME_WIDTH = 60

Entry = Mapping[str, Any]


def render(section: Entry) -> list[str]:
    lines = [f"blame: {_headline(section)}"]
    if parts := section["parts"][:PARTS_SHOWN]:
        lines += text.table([("alone", "share", "all but it", "part"), *map(_row, parts)], right=[1])
    if groups := section["modules"][:MODULES_SHOWN]:
        rows = [(entry["summary"], _share(entry), entry["module"]) for entry in groups]
        lines += text.table([("alone", "share", "module"), *rows], right=[1])
    return lines + [f"  {line}" for line in _advice(section)]


def section(results: Entry) -> Section:
    blocks: list[Block] = [f"{_headline(results)}."]
    if parts := results["parts"]:
        rows = [(name, *figures) for *figures, name in map(_row, parts)]
        blocks.append(Table(["part", "alone", "share", "all but it"], rows, "The parts, the worst first"))
        blocks.append(
            '"Alone" is the model with only that part taken from the other. "All but it" is the reverse.'
        )
    if groups := [(entry["module"], entry["summary"], _share(entry)) for entry in results["modules"]]:
        blocks.append(Table(["module", "alone", "share"], groups, "By module"))
    return Section("blame", "Blame", [*blocks, *_advice(results)], rank=45)


def _headline(section: Entry) -> str:
    on = f"{section['whole']['summary']} on {text.count(section['items'], 'item')}"
    return f"{section['reference']} differs in {text.count(section['differing'], 'part')}, and gives {on}"


def _row(entry: Entry) -> tuple[str, str, str, str]:
    nodes = entry["nodes"]
    name = text.listing([text.shortened(node, NAME_WIDTH) for node in nodes], 2)
    if not entry["is_single"] and entry["module"]:
        name = f"{entry['module']} ({text.count(len(nodes), 'node')})"
    else:
        name += modules.remark(nodes[0], entry["module"])
    return entry["summary"], _share(entry), (entry["restored"] or {"summary": "-"})["summary"], name


def _share(entry: Entry) -> str:
    return "-" if entry["share"] is None else f"{float(entry['share']):.0%}"


def _advice(section: Entry) -> Iterator[str]:
    if names := section.get("nodes_to_exclude"):
        yield f"Without changing the following nodes, it gives {section['without_those']['summary']}:"
        yield f"nodes_to_exclude={orjson.dumps(names).decode()}"
