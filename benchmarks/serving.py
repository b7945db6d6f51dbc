"""--rate against MLPerf LoadGen's server scenario, and at 2,000 requests a second."""

import queue
import re
import statistics
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import lar

from measure import row
from verdicts import layers

LOAD, ROUNDS, ROUND_S = 0.7, 12, 4
ROWS, WIDTH = 256, 256
TINY = Path(__file__).parent.parent / "examples/block.onnx"


def against_loadgen(folder: Path, rounds: int = ROUNDS) -> None:
    """Take turns, as at this load the p90 moves three times as much as the machine's speed does."""
    model, inputs = layers(folder, 4, ROWS, WIDTH), {"t0": np.ones((ROWS, WIDTH), np.float32)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, flags = onnxruntime.InferenceSession(model, options), {"input": inputs, "multithread": 1}
    running_ms = lar.run(model, iter=500, quiet=True, **flags)["timing"]["median_ms"]
    running_ms = _serve(model, LOAD * 1e3 / running_ms, 1, **flags)["running"]["mean_ms"]
    rate = LOAD * 1e3 / running_ms
    ours, theirs = [], []
    for seed in range(rounds):
        ours.append(_serve(model, rate, ROUND_S, seed=seed, **flags))
        theirs.append(_loadgen_p90_ms(session, inputs, rate, seed))
    p90, peer = _middle_mean([served["p90_ms"] for served in ours]), _middle_mean(theirs)
    work = f"p90 at {statistics.median(served['load'] for served in ours):.0%} load, {rate:.0f} a second"
    row(work, f"{p90:.2f} ms", f"LoadGen {peer:.2f} ms", p90 / peer, "0.9 to 1.1", abs(p90 / peer - 1) <= 0.1)


def high_rate(folder: Path) -> None:
    for callers in (1, 2):
        served = _serve(TINY, 2000, 5, thread=callers, multithread=1)
        share, lag = served["achieved_rate"] / 2000, served["lag"]
        ours = f"own lag {1e3 * lag['mean_ms']:.0f} µs on average, p99 {1e3 * lag['p99_ms']:.0f} µs"
        is_held = share >= 0.99 and served["kept_pace"] and not served["overloaded"]
        row(f"2,000 requests a second to {callers}: share achieved", ours, "", share, "≥ 0.99", is_held)


def _serve(model: Path, rate: float, seconds: float, **flags: Any) -> dict[str, Any]:
    return lar.run(model, rate=rate, iter=round(rate * seconds), quiet=True, **flags)["serving"]


def _loadgen_p90_ms(session: Any, inputs: dict[str, np.ndarray], rate: float, seed: int) -> float:
    """Have LoadGen send the requests to one thread that runs the session, as a server's worker would."""
    import mlperf_loadgen as loadgen

    waiting = queue.SimpleQueue[int | None]()

    def issue(samples: list[Any]) -> None:
        for sample in samples:
            waiting.put(sample.id)

    def work() -> None:
        while (sample := waiting.get()) is not None:
            session.run(None, inputs)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample, 0, 0)])

    settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps, settings.server_target_latency_ns = rate, 10**9
    settings.min_duration_ms, settings.min_query_count = 1000 * ROUND_S, 1
    settings.schedule_rng_seed, logs.enable_trace = seed, False
    for _ in range(3):
        session.run(None, inputs)
    (worker := threading.Thread(target=work)).start()
    server = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)
    with tempfile.TemporaryDirectory() as scratch:
        logs.log_output.outdir = scratch
        loadgen.StartTestWithLogSettings(server, library, settings, logs)
        summary = Path(scratch, "mlperf_log_summary.txt").read_text("utf-8")
    waiting.put(None)
    worker.join()
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(server)
    return int(re.findall(r"90\.00 percentile latency \(ns\)\s*: (\d+)", summary)[0]) / 1e6


def _middle_mean(figures: list[float]) -> float:
    """Return the mean without the lowest and the highest sixth, which slow spells would spoil."""
    cut = len(figures) // 6
    return statistics.mean(sorted(figures)[cut : len(figures) - cut])
