"""The figures of a run, and the rules by which every other measurement of speed is taken."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from lar import stats
from lar.context.pace import Pace
from lar.context.run import Run
from lar.engine import Inference
from lar.iteration import PhasedOutputs
from lar.tensors import Value
from lar.timing.figures import Timing

MIN_CPU_WINDOW_NS = 10**8
"""The system counts the time of other threads in ticks of several milliseconds."""


def iterations_overlap(run: Run) -> bool:
    """Return whether several iterations run at once, so that latencies do not add up to the time of all."""
    return run.pace.callers > 1 or run.executor.is_pipelined


def measure(run: Run) -> Timing:
    """Return the figures of the run's timed iterations."""
    progress = run.progress
    clocks, latencies = progress.stopwatch, progress.latencies_ns
    first_ns = next(iter(progress.warmup_latencies_ns or latencies), None)
    # One caller's throughput leaves out what lar does between the runs.
    busy_ns = clocks.wall_ns if iterations_overlap(run) else sum(latencies)
    knows_cpu = clocks.wall_ns >= MIN_CPU_WINDOW_NS and not run.executor.is_remote
    return Timing(
        load_ms=run.model.load_ms,
        first_ms=first_ns and first_ns / 1e6,
        warmup_iterations=len(progress.warmup_latencies_ns),
        **stats.summarize(latencies),
        callers=run.pace.callers,
        pipeline_stages=run.executor.stages,
        runs_per_second=len(latencies) / busy_ns * 1e9 if busy_ns else None,
        cpu_percent=100 * clocks.cpu_ns / clocks.wall_ns if knows_cpu else None,
    )


def time_once(pace: Pace, infer: Inference, inputs: Mapping[str, Value]) -> int:
    """Return one call's latency in nanoseconds, after the delay that the user wants between runs.

    Of a generation it returns the time for each token, as two models' texts may differ in length.
    """
    pace.delay()
    outputs, _, latency_ns = pace.clock.time_call(infer, inputs)
    return outputs.phases.token_ns if isinstance(outputs, PhasedOutputs) else latency_ns


def burst_median_ms(
    pace: Pace, infer: Inference, input_sets: Sequence[Mapping[str, Value]], runs: int, seconds: float
) -> float:
    """Return the median of about `runs` calls, or of those that fit into `seconds`.

    Each input set has an equal part in it, and at least one call.
    """
    deadline, latencies = pace.clock.now() + seconds, list[int]()
    while not latencies or (len(latencies) < runs and pace.clock.now() < deadline):
        latencies += (time_once(pace, infer, inputs) for inputs in input_sets)
    return stats.quantile(latencies, 0.5) / 1e6


def peak_memory() -> int | None:
    """Return this process's peak memory so far, in bytes.

    On Linux, getrusage would start from the parent's.
    """
    with suppress(OSError), open("/proc/self/status") as lines:
        return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), None)
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    return None
