"""A benchmark's data in the report, and its Result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import Result, text
from lar.profiles import Trace, tabulate_operators
from lar.remedies.causes.blocks import bounds_table, describe_causes
from lar.results import Block, Facts, Figure
from lar.timing.layers import NO_MODULE, Entry, for_one_run, has_layers, sum_by, total
from lar.timing.operator_tables import by_phase, legend, microseconds, operator_tables


def summarize(trace: Trace, depth: int | None, *, is_phase: bool = False) -> dict[str, Any]:
    """Return the kernels' figures for one run, and their sums by type and by module."""
    runs = max(1, len(trace.runs))
    operators = for_one_run(tabulate_operators(trace), runs, trace.scales, depth)
    whole, has_modules = total(operators), any(entry["module"] != NO_MODULE for entry in operators)
    return {
        "profiled_runs": len(trace.runs),
        "profiled_run_us": sum(run.duration_us for run in trace.runs) / runs,
        "kernel_us": whole["run_us"],
        "macs": whole["run_macs"],
        "without_macs": [
            {key: group[key] for key in ("name", "kernels", "percent", "typical_percent")}
            for group in sum_by([entry for entry in operators if entry["macs"] is None], "op_type")
        ],
        "operators": operators,
        "types": sum_by(operators, "op_type"),
        "modules": sum_by(operators, "module") if has_modules else [],
        "layers": sum_by(operators, "layer") if is_phase or has_layers(operators) else [],
    }


def describe(data: Entry, environment: Entry, limits: Mapping[str, int]) -> Result:
    """Return the Result of the benchmark's data. `limits` has the tables to show, and the rows of each."""
    blocks, details = list[Block](_device_time(data, environment)), list[Block]()
    for label, entries, sums in by_phase(data):
        asked, others = operator_tables(entries, sums["profiled_runs"], limits, label)
        if sums["profiled_runs"]:
            title = f"{label}: benchmark of one call" if label else f"benchmark of {data['name']}"
            (asked if "summary" in limits else others).insert(0, Facts(_totals(sums, entries), title))
        blocks += asked
        details += others
    blocks += describe_causes(data)
    details += bounds_table(data)
    caption, macs = "MACs a step" if "phases" in data else "MACs a run", data["macs"]
    return Result(
        "benchmark",
        "Benchmark",
        "",
        blocks,
        details=[*details, *legend(data["operators"])],
        data=data,
        highlights={caption: Figure(macs, text.magnitude(macs))} if macs else {},
        rank=30,
    )


def _totals(sums: Entry, entries: Sequence[Entry]) -> dict[str, Figure]:
    kernel_us, macs, runs = sums["kernel_us"], sums["macs"], text.count(sums["profiled_runs"], "profiled run")
    share = kernel_us / max(1, sums["profiled_run_us"])
    facts = {
        "kernels": Figure(len(entries), f"{len(entries):,}, in {runs}"),
        "mean time": Figure(kernel_us, f"{microseconds(kernel_us)}, {share:.1%} of a profiled run"),
        "MACs": Figure(macs, "none counted" if macs is None else f"{macs:,} a run"),
    }
    if uncounted := sums["without_macs"]:
        percent = sum(group["typical_percent"] for group in uncounted)
        types = text.listing([group["name"] for group in uncounted], 3)
        facts["not counted"] = Figure(percent, f"{percent:.1f}% of the time: {types}")
    if peak := sums.get("peak_memory_bytes"):
        facts["peak memory"] = Figure(peak, f"{text.size(peak)}, of the whole process")
    return facts


def _device_time(data: Entry, environment: Entry) -> Iterator[Facts]:
    """Yield the split of the latency into copies and computation, if there is one."""
    if not (times := data.get("device_time")):
        return
    unseen = ", which the latency leaves out" if "device_io" in environment else ""
    steps = {
        "copy in": (times["copy_in_ms"], f" for {text.size(times['input_bytes'])}{unseen}"),
        "compute": (times["compute_ms"], f"; launching took {text.duration(times['launch_ms'])}"),
        "copy out": (times["copy_out_ms"], f" for {text.size(times['output_bytes'])}{unseen}"),
    }
    runs = text.count(times["runs"], "run")
    yield Facts(
        {step: Figure(ms, text.duration(ms) + more) for step, (ms, more) in steps.items()},
        f"on {environment['device']}: medians of {runs} that wait after each step",
    )
