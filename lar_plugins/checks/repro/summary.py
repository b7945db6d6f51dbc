"""The case that was written, for the terminal and for the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.page import Block, Section, Table


def render(results: Mapping[str, Any]) -> Iterator[str]:
    if nodes := results.get("nodes"):
        types = text.listing(list(dict.fromkeys(node["op_type"] for node in nodes)))
        yield (
            f"repro: wrote {text.count(len(nodes), 'node')} ({types}) and real inputs to {results['path']}, "
            f"{text.size(results['bytes'])}. This was run, and shows the finding:"
        )
        yield f"  {results['command']}"
    yield from (f"  It needs the plugin object {name} too." for name in results.get("plugin_objects", ()))
    if step := results.get("step"):
        yield f"repro: wrote the failing step's inputs, with its cache, to {step['path']}. This runs it:"
        yield f"  {step['command']}"


def section(results: Mapping[str, Any]) -> Section:
    blocks: list[Block] = [line.strip() for line in render(results)]
    if reason := results.get("reason"):
        blocks.insert(0, f"No smaller model was written: {reason}.")
    if nodes := results.get("nodes"):
        blocks.append(Table(["node", "type"], [(node["name"], node["op_type"]) for node in nodes]))
    return Section("repro", "Reproduction", blocks, rank=6)
