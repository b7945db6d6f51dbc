"""--generate beside onnxruntime-genai and optimum, each on its own export, and lar's share of a step."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import onnxruntime

import lar

import exports
from measure import SCRIPTS, row

PEERS = Path(__file__).with_name("generation_peers.py")
TOKENS, RUNS, ROUNDS = 64, 2, 9
RACES = [
    *((name, "genai", depth) for name in ("smol_genai_int4", "smol_genai_fp32") for depth in (128, 1024)),
    ("smol_optimum", "optimum", 128),
]
# Each figure's key, its name, the factor to its unit, and whether more of it is better.
FIGURES = [
    ("tokens_per_second", "tokens a second", 1, True),
    ("first_token_ms", "ms to the first token", 1, False),
    ("peak_memory_bytes", "MB at the peak", 1e-6, False),
]


def with_lar(export: Path, depth: int) -> dict[str, Any]:
    report = export.parent / "generation.json"
    flags = ["--generate", TOKENS, "--prompt_tokens", depth, "--iter", RUNS, "--report", report, "--quiet"]
    subprocess.check_call([SCRIPTS / "lar", export, *map(str, flags)])
    return lar.read_report(report)["generation"]


def with_peer(python: Path, peer: str, export: Path, depth: int) -> dict[str, Any]:
    command = [python, PEERS, peer, export, *map(str, (depth, TOKENS, RUNS))]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def generation(folder: Path) -> None:
    """The two take turns as processes of their own, and a ratio is the median over those pairs."""
    for name, peer, depth in RACES:
        export = exports.provide(folder, name)
        sides = (
            partial(with_lar, export, depth),
            partial(with_peer, exports.python_of(folder, peer), peer, export, depth),
        )
        rounds = []
        for number in range(ROUNDS):
            order = -1 if number % 2 else 1
            rounds.append([side() for side in sides[::order]][::order])
        for key, words, scale, is_gain in FIGURES:
            ours, theirs = (scale * statistics.median(pair[side][key] for pair in rounds) for side in (0, 1))
            ratio = statistics.median(pair[0][key] / pair[1][key] for pair in rounds)
            target = ("≥ 1", ratio >= 1) if is_gain else ("≤ 1", ratio <= 1)
            row(
                f"{name} at depth {depth:,}: {words}", f"{ours:,.1f}", f"{peer} {theirs:,.1f}", ratio, *target
            )


def step_cost(folder: Path) -> None:
    """All of a step that is not onnxruntime's own `run` counts as lar's."""
    for name in ("smol_genai_int4", "smol_optimum"):
        calls: list[float] = []
        session = onnxruntime.InferenceSession
        timed = {method: _timed(getattr(session, method), calls) for method in ("run", "run_with_iobinding")}
        with mock.patch.multiple(session, **timed):
            report = lar.run(
                exports.provide(folder, name), generate=256, prompt_tokens=128, iter=1, quiet=True
            )
        step_ms = report["generation"]["per_token"]["mean_ms"]
        own_ms = step_ms - statistics.mean(calls[-255:]) * 1e3
        shown = f"{own_ms * 1e3:.0f} µs", f"the step, {step_ms:.1f} ms"
        row(
            f"{name}: lar's percent of a step", *shown, 100 * own_ms / step_ms, "< 2", own_ms < 0.02 * step_ms
        )


def _timed(method: Callable[..., Any], calls: list[float]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = method(*arguments)
        calls.append(time.perf_counter() - start)
        return result

    return timed
