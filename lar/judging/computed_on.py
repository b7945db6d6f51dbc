"""Telling where the tensors that a check has seen were computed, if the model is on a device."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lar import text
from lar.context.run import Run
from lar.engine.providers import facts_of
from lar.graph import Graph

KEY = "computed_on"


def warn_of_displaced(run: Run, check: str, graphs: Iterable[Graph]) -> None:
    """Warn of tensors that the CPU has computed for the check, although it was to see the device's."""
    for graph in graphs:
        use, device = graph.device_use, graph.engine.device.name
        if use.whole_model and not use.whole_model.on_device:
            run.warn_of_gap(check, f"{device} takes no node, so the {check} check saw only the CPU's tensors")
        elif (displaced := use.displaced) and (names := [n.name for n in graph.nodes if n.key in displaced]):
            refused = f"{device} runs {text.listing(names, 3)} in the whole model, but not in a segment"
            run.warn_of_gap(check, f"{refused}, so the {check} check saw the CPU's values there")


def as_json(graphs: Iterable[Graph]) -> dict[str, Any]:
    """Return the keys for the check's section of the report, of which there is none on the CPU."""
    entries = [
        {
            "device": graph.engine.device.name,
            "is_compiled": facts_of(graph.engine.device.provider).compiles,
            "nodes": sum(node.op_type != "Constant" for node in graph.nodes),
            "cpu_nodes": [
                n.name for n in graph.nodes if n.key in graph.device_use.on_cpu and n.op_type != "Constant"
            ],
            "probes_on_host": graph.device_use.measures_on_host,
        }
        for graph in graphs
        if not graph.engine.device.is_cpu
    ]
    return {KEY: entries} if entries else {}


def paragraphs(data: Mapping[str, Any]) -> list[str]:
    """Return the sentences for a check's Result, given its data."""
    return list(dict.fromkeys(line for entry in data.get(KEY, ()) for line in _describe(entry)))


def _describe(entry: Mapping[str, Any]) -> Iterator[str]:
    on_cpu, device = len(entry["cpu_nodes"]), entry["device"]
    if on_cpu >= entry["nodes"]:
        yield f"The tensors were computed on the CPU, and none on {device}."
        return
    host = " and measured on the host" if entry["probes_on_host"] else ""
    rest = f" {text.count(on_cpu, 'node')} ran on the CPU." if on_cpu else ""
    yield f"The tensors were computed on {device}{host}.{rest}"
    if entry["is_compiled"]:
        yield "Inner tensors come from copies of the model, in which the device can fuse less."
