"""The latency on one thread, which tells a slower model from cores that work together less well.

The host of a virtual machine may move its cores apart for minutes. Threads that exchange small tensors then
take up to twice as long, while each core alone, and so the calibration, is as fast as ever.
"""

from dataclasses import replace

from lar import GraphModel, ReferenceModel, Run
from lar.timing.measure import burst_median_ms, iterations_overlap

BURSTS, BURST_RUNS, BURST_S = 3, 10, 0.1
LEAST_MS, MOST_MS, MOST_LOAD_MS = 0.3, 100, 1000
"""A briefer run uses no second thread, and a longer one has too much work in each step to feel this."""
LEAST_SLOWDOWN = 1.25
"""A smaller one is too near the noise of the short bursts."""


def one_thread_ms(run: Run, calm_ms: float) -> float | None:
    """Return the least latency of a few bursts on one thread, if the run's own threads could mislead."""
    model, engine = run.model, run.engine
    is_threaded = isinstance(model, GraphModel) and engine.device.is_cpu and engine.threads != 1
    if not is_threaded or run.executor.flag or iterations_overlap(run) or model.mode_flag:
        return None
    if not LEAST_MS < calm_ms < MOST_MS or (model.load_ms or 0) > MOST_LOAD_MS:
        return None
    with ReferenceModel(run, engine=replace(engine, threads=1, cores=())) as single:
        infer, sets = single.model.inference(), run.inputs.sets
        return min(burst_median_ms(run.pace, infer, sets, BURST_RUNS, BURST_S) for _ in range(BURSTS))


def is_only_with_threads(slowdown: float, now_ms: float | None, before_ms: float | None) -> bool:
    """Return whether one thread shows less than a third of a large slowdown."""
    if not (now_ms and before_ms) or slowdown < LEAST_SLOWDOWN:
        return False
    return (now_ms / before_ms) ** 3 < slowdown
