"""The memory plan for the terminal, the page and its own picture."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.engine.versions import MEASURES_ARENA
from lar.page import Block, Column, Section, Series, Table
from lar.results import Box, Chart

MAX_BOXES = 2000

Entry = Mapping[str, Any]


def render(info: Entry) -> list[str]:
    lines = text.table(list(_figures(info)), right=[1])
    if info["steps"]:
        largest = [(text.size(tensor["size"]), tensor["name"]) for tensor in info["plan"]["largest_at_peak"]]
        lines += [f"  {_peak(info)}:", *text.table(largest, right=[0], indent=4)]
    return lines


def section(results: Entry) -> Section:
    figures = [(what, source or None, size) for source, size, what in _figures(results)]
    blocks: list[Block] = [Table(["what", "from", "size"], figures)]
    if results["steps"]:
        largest = [(tensor["name"], tensor["size"]) for tensor in results["plan"]["largest_at_peak"]]
        blocks.append(chart(results, "Live activations in one run"))
        blocks.append(
            Table(["tensor", Column("size", text.size, bar=True)], largest, f"T{_peak(results)[1:]}")
        )
    return Section("static_memory", "Memory plan", blocks, rank=51)


def chart(info: Entry, title: str, tensors: Sequence[Entry] = ()) -> Chart:
    """Return the chart of the memory plan.

    Each of the `tensors` that is an activation is a box, where the packed plan has it.
    """
    plan, steps, measured = info["plan"], info["steps"], info["measured"]
    labels = [
        f"step {s['step']:,}, {s['name']} ({s['op_type']}): {text.size(s['live_bytes'])}" for s in steps
    ]
    series = [
        Series(
            "live at once", range(len(steps)), [s["live_bytes"] for s in steps], style="line", labels=labels
        )
    ]
    if steps:
        peak, size = plan["peak_step"], plan["peak_live_bytes"]
        name = f"the peak, {text.size(size)} at {text.shortened(steps[peak]['name'], 70)}"
        series.append(Series(name, [peak], [size], style="rings", labels=[labels[peak]], is_alarming=True))
    levels = {f"packed into one buffer, {text.size(plan['packed_bytes'])}": plan["packed_bytes"]}
    if (
        arena := measured["arena_peak_bytes"]
        and measured["arena_peak_bytes"] - measured["arena_at_start_bytes"]
    ):
        levels[f"what runs added to the arena, {text.size(arena)}"] = arena
    activations = sorted(
        (t for t in tensors if t["kind"] == "activation"), key=lambda tensor: -tensor["size"]
    )
    boxes = [
        Box(
            t["first_step"] - 0.5,
            t["last_step"] + 0.5,
            t["offset"],
            t["offset"] + t["size"],
            f"{t['name']}: {text.size(t['size'])}",
        )
        for t in activations[:MAX_BOXES]
    ]
    return Chart(title, series, x_title="step", y_format=text.size, levels=levels, boxes=boxes)


def _figures(info: Entry) -> Iterator[tuple[str, str, str]]:
    plan, measured = info["plan"], info["measured"]
    yield "in the graph", text.size(plan["weight_bytes"]), "weights"
    yield "lar's plan", text.size(plan["packed_bytes"]), "activations, packed into one buffer"
    yield "", text.size(plan["peak_live_bytes"]), "activations that live at once, at the peak"
    if arena := measured["arena_peak_bytes"]:
        yield "measured", text.size(arena), "peak of the engine's arena"
    else:
        yield "measured", "-", "no arena" if MEASURES_ARENA else "the arena's peak needs onnxruntime 1.28"
    if held := measured["arena_at_start_bytes"]:
        yield "", text.size(held), "of that before the first run, such as repacked weights"


def _peak(info: Entry) -> str:
    step = info["steps"][info["plan"]["peak_step"]]
    return f"the peak is at step {step['step']:,}, {step['name']} ({step['op_type']})"
