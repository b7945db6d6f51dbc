"""Live activations over the steps of a run, on the page."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.page import Chart, Facts, Section, Series


def section(results: Mapping[str, Any]) -> Section:
    plan, steps, arena = results["plan"], results["steps"], results["measured"]["arena_peak_bytes"]
    facts = {
        "weights": text.size(plan["weight_bytes"]),
        "activations at the peak": text.size(plan["peak_live_bytes"]),
        "packed into one buffer": text.size(plan["packed_bytes"]),
        "peak of the engine's arena": arena and text.size(arena),
    }
    sizes = [step["live_bytes"] / 1e6 for step in steps]
    labels = [f"{step['name']} ({step['op_type']}): {text.size(step['live_bytes'])}" for step in steps]
    live = Series("live", range(len(steps)), sizes, style="line", labels=labels)
    chart = Chart("Live activations in one run", [live], x_title="step", y_title="MB")
    return Section("static_memory", "Memory plan", [Facts(facts), chart], rank=51)
