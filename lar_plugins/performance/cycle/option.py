"""Visiting each size in turn. A visit is two runs: the one after the change of shape, and a steady one."""

from collections.abc import Iterator, Sequence
from typing import Any

from lar import EngineError, Finding, Need, Option, Run, UsageError, stats, text
from lar.tensors import Value
from lar.timing.measure import time_once
from lar_plugins.performance.cycle.result import describe

ROUNDS = 20
"""The number of rounds after the first, unless --iter says otherwise."""
MIN_ROUNDS = 3
"""--max_time does not cut these short, as one slow run would then decide."""
SLOW = 2
"""A visit that takes this many steady runs is worth a warning."""
NOTICEABLE_MS = 1
"""A single run can be this much late on any machine."""

Point = dict[str, Any]


class Cycle(Option):
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def __init__(self, name: str, sizes: Sequence[int]) -> None:
        self._name, self._sizes = name, sizes
        self._sets: list[dict[str, Value]] = []

    def lar_before_load(self, run: Run) -> None:
        if len(self._sizes) < 2:
            raise UsageError("--cycle needs at least two sizes, like batch=1,8")
        if run.model.is_stepped:
            raise UsageError("--cycle times single calls, so it excludes generation", "--sweep takes that.")
        if run.engine.graph_capture:
            raise UsageError("--cycle changes shapes, so it excludes --graph_capture, which fixes them")

    def lar_after_outspec(self, run: Run) -> None:
        if run.model.mode_flag:
            raise UsageError(
                f"--cycle times the model as exported, so it excludes {run.model.mode_flag}",
                "--sweep takes that.",
            )
        if (maker := run.inputs.maker) is None:
            raise UsageError("--cycle generates inputs of each size, so it excludes --strict")
        named = [dim.name for dim in maker.dims if dim.name == self._name]
        batches = [dim.name for dim in maker.dims if dim.is_batch and self._name in ("batch", "batch_size")]
        if not (varied := named or batches):
            known = [dim.name for dim in maker.dims]
            raise UsageError(
                f"--cycle: the model's inputs have no free dimension {self._name!r}",
                f"They have {text.listing(known, 15) or 'none'}.",
                *text.suggestion(self._name, known),
            )
        own = {dim.name: dim.size for dim in maker.dims}
        self._sets = [maker.at(own | dict.fromkeys(varied, size)) for size in self._sizes]

    def lar_run_job(self, run: Run) -> None:
        if run.stopped:
            return
        load_ms = run.model.load_ms
        run.model.release()  # A first visit needs a session that has seen none of the sizes.
        run.pace.pause()
        points = [_point(size, visits) for size, visits in zip(self._sizes, self._visit(run), strict=True)]
        run.model.load_ms = load_ms
        run.add_result(describe({"name": self._name, "points": points}))
        for finding in _warnings(self._name, points):
            run.add_finding(finding)

    def _visit(self, run: Run) -> list[list[tuple[int, int]]]:
        """Return the two latencies of each visit of each size."""
        pace, infer = run.pace.thorough(), run.model.inference()
        rounds, seconds = 1 + (pace.iterations or ROUNDS), pace.limits.seconds
        deadline, visits = pace.clock.now() + seconds, [list[tuple[int, int]]() for _ in self._sizes]
        with run.console.progress("cycling", rounds, seconds) as advance:
            for turn in range(rounds):
                if turn > MIN_ROUNDS and pace.clock.now() >= deadline:
                    break
                for size, inputs, own in zip(self._sizes, self._sets, visits, strict=True):
                    try:
                        own.append((time_once(pace, infer, inputs), time_once(pace, infer, inputs)))
                    except EngineError as error:
                        error.message = f"--cycle {self._name}={size}: {error.message}"
                        raise
                advance()
        return visits


def _point(size: int, visits: Sequence[tuple[int, int]]) -> Point:
    (first, _), *later = visits
    changed, steady = zip(*later, strict=True)
    return {
        "size": size,
        "first_visit_ms": first / 1e6,
        "later_visits": len(later),
        "later_visit_ms": stats.quantile(changed, 0.5) / 1e6,
        "steady_ms": stats.quantile(steady, 0.5) / 1e6,
        "least_later_visit_ms": min(changed) / 1e6,
    }


def _warnings(name: str, points: Sequence[Point]) -> Iterator[Finding]:
    def warning(kind: str, lead: str, slow: Sequence[Point], advice: str) -> Iterator[Finding]:
        if worst := max(slow, key=lambda point: point[f"{kind}_ms"] / point["steady_ms"], default=None):
            times = f"{worst[f'{kind}_ms'] / worst['steady_ms']:.1f} times as long as a steady run"
            message = f"{lead} {name}={worst['size']} takes {times}"
            yield Finding("cycle", "warning", message, details=[advice], data={"kind": kind})

    # The first size has the session's first run, which is slow whatever its shape.
    once = [p for p in points[1:] if p["first_visit_ms"] > SLOW * p["later_visit_ms"] + NOTICEABLE_MS]
    yield from warning(
        "first_visit", "the first run at", once, "Warm up on each size, and pad inputs to a few sizes."
    )
    always = [point for point in points if point["least_later_visit_ms"] > SLOW * point["steady_ms"]]
    yield from warning(
        "later_visit", "each change to", always, "Keep a session for each size, or pad inputs to one size."
    )
