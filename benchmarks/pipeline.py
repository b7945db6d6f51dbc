"""A pipeline's throughput against one thread's."""

import statistics
from pathlib import Path
from typing import Any

import orjson

from measure import SCRIPTS, row, run_process
from models import provide

ROUNDS = 3
TARGET = 1.6
# Enough that filling and flushing take a small part.
ITERATIONS = {"resnet50": 30, "minilm": 60}


def two_stages(folder: Path) -> None:
    for name in ITERATIONS:
        pairs = [(_report(folder, name, "--pipeline", 2), _report(folder, name)) for _ in range(ROUNDS)]
        rates = [[report["timing"]["runs_per_second"] for report in pair] for pair in pairs]
        two, one = (f"{statistics.median(side):.2f} runs/s" for side in zip(*rates, strict=True))
        gain = statistics.median(piped / plain for piped, plain in rates)
        row(f"{name}: two one-thread stages", two, f"one thread {one}", gain, f"≥ {TARGET}", gain >= TARGET)

        # CPU times hold up on a busy machine, where the throughput does not.
        spent = ([stage["cpu_ms"] for stage in piped["pipeline"]["stages"]] for piped, _ in pairs)
        stages = list(map(statistics.median, zip(*spent, strict=True)))
        whole = statistics.median(p["timing"]["mean_ms"] * p["timing"]["cpu_percent"] / 100 for _, p in pairs)
        bound, times = whole / max(stages), " + ".join(f"{ms:.0f} ms" for ms in stages)
        row(f"{name}: by CPU time", times, f"whole {whole:.0f} ms", bound, f"≥ {TARGET}", bound >= TARGET)


def _report(folder: Path, name: str, *more: object) -> dict[str, Any]:
    model, report = provide(folder, name), folder / "pipeline.json"
    flags = ["--input", model.with_suffix(".npz"), "--multithread", 1, "--warmup_iter", 2]
    run_process([SCRIPTS / "lar", model, *flags, "--iter", ITERATIONS[name], "--report", report, *more])
    return orjson.loads(report.read_bytes())
