"""The memory plan's Result, and its picture."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import Result, text
from lar.engine.versions import MEASURES_ARENA
from lar.results import Block, Box, Chart, Column, Series, Table

FILE = "StaticMemoryInfo"
MAX_BOXES = 2000

Entry = Mapping[str, Any]


def describe(data: Entry) -> Result:
    """Return the Result of the plan's data in the report."""
    blocks: list[Block] = [Table(("from", Column("size", text.size), "what"), list(_figures(data)))]
    details = []
    if data["steps"]:
        step = data["steps"][data["plan"]["peak_step"]]
        largest = [(tensor["size"], tensor["name"]) for tensor in data["plan"]["largest_at_peak"]]
        title = f"the peak is at step {step['step']:,}, {step['name']} ({step['op_type']}); largest there:"
        blocks.append(Table((Column("size", text.size, bar=True), "tensor"), largest, title))
        details.append(chart(data, "Live activations in one run"))
    summary = f"wrote {Path(data['path'], FILE)}.json and .svg"
    return Result(
        "static_memory", "Memory plan", summary, blocks, details=details, data=data, label="memory", rank=51
    )


def chart(info: Entry, title: str, tensors: Sequence[Entry] = ()) -> Chart:
    """Return the chart of the memory plan.

    Each of the `tensors` that is an activation is a box, where the packed plan has it.
    """
    plan, steps, measured = info["plan"], info["steps"], info["measured"]
    labels = [
        f"step {s['step']:,}, {s['name']} ({s['op_type']}): {text.size(s['live_bytes'])}" for s in steps
    ]
    live = [step["live_bytes"] for step in steps]
    series = [Series("live at once", range(len(steps)), live, style="line", labels=labels)]
    if steps:
        peak, size = plan["peak_step"], plan["peak_live_bytes"]
        name = f"the peak, {text.size(size)} at {text.shortened(steps[peak]['name'], 70)}"
        series.append(Series(name, [peak], [size], style="rings", labels=[labels[peak]], is_alarming=True))
    levels = {f"packed into one buffer, {text.size(plan['packed_bytes'])}": plan["packed_bytes"]}
    arena = measured["arena_peak_bytes"]
    if added := arena and arena - measured["arena_at_start_bytes"]:
        levels[f"what runs added to the arena, {text.size(added)}"] = added
    activations, boxes = [tensor for tensor in tensors if tensor["kind"] == "activation"], []
    for tensor in sorted(activations, key=lambda tensor: -tensor["size"])[:MAX_BOXES]:
        left, right, offset = tensor["first_step"] - 0.5, tensor["last_step"] + 0.5, tensor["offset"]
        label = f"{tensor['name']}: {text.size(tensor['size'])}"
        boxes.append(Box(left, right, offset, offset + tensor["size"], label))
    return Chart(title, series, x_title="step", y_format=text.size, levels=levels, boxes=boxes)


def _figures(data: Entry) -> Iterator[tuple[str, int | None, str]]:
    """Yield where each figure is from, its bytes, and what it is."""
    plan, measured = data["plan"], data["measured"]
    yield "in the graph", plan["weight_bytes"], "weights"
    yield "lar's plan", plan["packed_bytes"], "activations, packed into one buffer"
    yield "lar's plan", plan["peak_live_bytes"], "activations that live at once, at the peak"
    if arena := measured["arena_peak_bytes"]:
        yield "measured", arena, "peak of the engine's arena"
    else:
        yield "measured", None, "no arena" if MEASURES_ARENA else "the arena's peak needs onnxruntime 1.28"
    if held := measured["arena_at_start_bytes"]:
        yield "measured", held, "of the arena's peak, held before the first run, such as repacked weights"
