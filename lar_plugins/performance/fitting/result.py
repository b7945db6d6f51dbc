"""What the search for settings has found."""

from collections.abc import Mapping
from typing import Any

from lar import Result, stats, text
from lar.results import Block, Column, Figure, Table

LEGEND = "Each change was raced against the best settings so far. A time below 1× means that it was faster."


def describe(data: Mapping[str, Any], *, is_generation: bool) -> Result:
    """Return the Result of the report's `fitting`."""
    summary, highlights, blocks = "nothing beats the default", {}, list[Block]()
    if data.get("undecided"):
        summary = "undecided, as noise hides whether a change beats the default; raise --max_time"
    if data["improved"]:
        gain = 1 / data["ratio"]
        summary = f"{gain:.2f} times faster with {' '.join(data['flags'])}"
        highlights = {"faster with the fitted settings": Figure(gain, f"{gain:.2f}×")}
    if data["ratio"]:
        outcome = "confirmed" if data["improved"] else "the best was not confirmed"
        times = " against ".join(map(text.duration, filter(None, (data["median_ms"], data["default_ms"]))))
        factor = stats.Estimate(data["ratio"], data["ratio_interval"]).as_factor()
        blocks.append(f"{outcome}: {', '.join(filter(None, (times, factor)))}")
    time = Column("time a token" if is_generation else "time", "{:.2f}×".format)
    rows = [(trial.get("ratio"), trial["result"], _change(trial)) for trial in data["trials"]]
    blocks.append(Table([time, "result", "change to the best so far"], rows, brief=len(rows)))
    return Result(
        "fitting", "Fitting", summary, blocks, details=[LEGEND], data=data, highlights=highlights, rank=24
    )


def _change(trial: Mapping[str, Any]) -> str:
    return " ".join(trial["flags"]) + (f": {trial['reason']}" if "reason" in trial else "")
