"""The memory plan, from one profiled run of the first inputs."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lar import EngineError, Finding, Iteration, Need, Option, Run, text
from lar.files import open_whole, write_json, writing
from lar.results.charts.svg import standalone
from lar_plugins.performance.memory_plan.lifetimes import Allocation, find_blocks, live_bytes, pack
from lar_plugins.performance.memory_plan.result import FILE, chart, describe

SCHEMA = 1
LARGEST_SHOWN = 5


class MemoryInfo(Option):
    flavours = ("mdl",)
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)
    is_resumable = False

    def __init__(self) -> None:
        self._iteration: Iteration | None = None

    def lar_after_iteration(self, iteration: Iteration) -> None:
        self._iteration = self._iteration or Iteration(iteration.index, iteration.inputs)

    def lar_run_job(self, run: Run) -> None:
        if self._iteration is None or run.interrupted:
            return
        info, folder = _study(run, self._iteration), run.flags["get_static_mem_info"]
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / f"{FILE}.json", info)
        title = f"Activations of {text.shortened(run.model.path.name, 70)}, with a box for each in lar's plan"
        with open_whole(folder / f"{FILE}.svg") as file:
            file.write(standalone(chart(info, title, info["tensors"])))
        run.warn_of_skipped("memory", ((entry["name"], entry["reason"]) for entry in info["left_out"]))
        run.add_result(describe({"path": folder} | {key: info[key] for key in ("plan", "measured", "steps")}))


def _study(run: Run, iteration: Iteration) -> dict[str, Any]:
    graph = run.graph_model.timed_graph
    # The second run is the first with the engine's own plan.
    trace = run.model.profile([iteration.inputs] * 2, 1)
    if trace.lineage is None:
        raise EngineError("--get_static_mem_info cannot follow the engine's kernels", *trace.caveats)
    for gap in trace.gaps:
        run.add_finding(Finding("memory", "warning", gap))
    kernels, calls = {kernel.key: kernel for kernel in graph.main.nodes}, trace.runs[0].calls
    steps = [(kernels[call.name], call) for call in calls if call.name in kernels]
    blocks = find_blocks(graph, steps, iteration)
    activations = [block for block in blocks if block.kind == "activation"]
    live = live_bytes(activations, max(1, len(steps)))
    packed, peak = pack(blocks, len(live)), live.index(max(live))
    arenas = {call.provider: call.arena_peak for call in calls}  # Each one's last is its greatest.
    held = {call.provider: call.arena_before for call in reversed((trace.first_run or trace.runs[0]).calls)}
    return {
        "schema": SCHEMA,
        "plan": {
            "weight_bytes": sum(block.size for block in blocks if block.kind == "weight"),
            "peak_live_bytes": live[peak],
            "peak_step": peak,
            "largest_at_peak": _largest(activations, peak),
            "packed_bytes": packed,
        },
        "measured": {
            "arena_peak_bytes": sum(arenas.values()) or None,
            "arena_at_start_bytes": sum(held.values()),
        },
        "steps": [
            {
                "step": step,
                "name": trace.main_node(kernel.key, kernel.op_type) or kernel.name,
                "op_type": kernel.op_type,
                "source_nodes": kernel.source_names,
                "live_bytes": live[step],
            }
            for step, (kernel, _) in enumerate(steps)
        ],
        "tensors": list(map(asdict, blocks)),
        "left_out": [
            {"name": tensor.label, "reason": "in a subgraph" if tensor.scope.owner else "not a plain tensor"}
            for tensor in graph.tensors.values()
            if tensor.kind == "computed" and (tensor.scope.owner or (tensor.type and tensor.type.containers))
        ],
    }


def _largest(blocks: Sequence[Allocation], step: int) -> list[dict[str, Any]]:
    alive = sorted((b for b in blocks if b.first_step <= step <= b.last_step), key=lambda block: -block.size)
    return [{"name": block.name, "size": block.size} for block in alive[:LARGEST_SHOWN]]
