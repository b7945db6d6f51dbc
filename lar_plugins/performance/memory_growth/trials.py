"""Trying the settings of the arena, each in a fresh session on the inputs that made the memory grow."""

import ctypes
import gc
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, pairwise
from typing import Any

from lar import Alternative, EngineError, Need, ReferenceModel, Run, stats
from lar.tensors import describe_value
from lar_plugins.performance.memory_growth.trail import NOISE_BYTES, held_memory

SETTINGS = ("enable_mem_pattern", "enable_cpu_mem_arena")
"""The engine keeps a plan of the memory for each shape, and its arena never gives memory back."""
TRIAL_SHARE, SHORTEST_TRIAL_S, LONGEST_TRIAL_S = 0.05, 0.5, 5
"""Nobody has asked for the trials, so each takes only this share of the run's time, within these bounds."""
FEWEST_RUNS, MAX_RUNS = 4, 5000
MAX_SHARE, AFFORDABLE_S = 0.1, 2
"""There are none if loading and the fewest runs take more than this share of the run, and than this time."""
REPRODUCED = 0.25
"""Settings are tried only if a fresh session shows this share of the run's growth on the same inputs."""
STOPPED = 0.25
"""A setting stops the growth if it leaves no more than this share of it."""


def try_settings(run: Run, done: Sequence[int], levels: Sequence[int], *, has_ended: bool) -> dict[str, Any]:
    """Return the report's entries on the trials.

    `levels` are the memory after each number of iterations, and `has_ended` says that it has levelled off.
    """
    is_engines = {run.model.flavour, run.model.serves_as} & {"mdl", "lite"}
    if run.stopped or run.inputs.carried or not is_engines or Need.ONE_SESSION not in run.executor.offers:
        return {}
    if not (choices := list(_choices(run))):
        return {}
    (indices, growth), trials = _growing_iterations(run, done, levels), []
    if has_ended and not _shapes_vary(run, indices):  # Then checks or callers have taken their room, once.
        return {}
    if not _is_affordable(run):
        return {"untried": [choice[0].words for choice in choices if len(choice) == 1]}
    with (
        run.console.progress("trying the arena's settings", 1 + len(choices)) as advance,
        suppress(EngineError),
    ):
        trials.append(control := _try(run, [], indices))
        advance()
        for choice in choices if control["kept_bytes"] >= max(NOISE_BYTES, REPRODUCED * growth) else ():
            trials.append(trial := _try(run, choice, indices))
            advance()
            if trial["growth_bytes"] <= STOPPED * control["kept_bytes"]:
                return {"trials": trials, "stopped_by": trial["flags"]}
    # Without an arena the engine frees its memory, but the C library may hold on to that for the next run.
    for trial in trials[1:]:
        if trial["kept_bytes"] <= STOPPED * trials[0]["kept_bytes"]:
            return {"trials": trials, "stopped_by": trial["flags"], "needs_trim": True}
    return {"trials": trials}


def _choices(run: Run) -> Iterator[list[Alternative]]:
    """Yield each setting that the user has left open, the mildest first, and then all of them together."""
    tunables = chain(*run.hook.lar_tunables(flags=run.flags, inputs=run.model.signature.inputs))
    known = {one.names[0]: one for one in tunables}
    values = [value for name in SETTINGS if name in known for value in known[name].alternatives(run)]
    yield from ([value] for value in values)
    if len(values) > 1:
        yield values


def _is_affordable(run: Run) -> bool:
    runs_s = FEWEST_RUNS * stats.mean(run.progress.latencies_ns).value / 1e9
    shortest_s = (run.model.load_ms or 0) / 1e3 + runs_s
    return shortest_s <= max(AFFORDABLE_S, MAX_SHARE * run.progress.stopwatch.wall_ns / 1e9)


def _growing_iterations(run: Run, done: Sequence[int], levels: Sequence[int]) -> tuple[list[int], float]:
    """Return the iterations that fit a trial, from the stretches that grew most, and their growth."""
    progress = run.progress
    share_ns = TRIAL_SHARE * progress.stopwatch.wall_ns
    left_ns = min(LONGEST_TRIAL_S * 1e9, max(SHORTEST_TRIAL_S * 1e9, share_ns))
    rises = [
        (after - before, range(*span))
        for (before, after), span in zip(pairwise(levels), pairwise(done), strict=True)
    ]
    rises.sort(key=lambda each: -each[0])
    chosen, growth = list[int](), 0.0
    for index, rise in ((index, rise / len(span)) for rise, span in rises for index in span):
        left_ns -= progress.latencies_ns[index]
        if len(chosen) >= MAX_RUNS or (left_ns < 0 and len(chosen) >= FEWEST_RUNS):
            break
        chosen.append(index)
        growth += rise
    return [progress.first_iteration + index for index in (0, *sorted(chosen))], growth


def _shapes_vary(run: Run, indices: Sequence[int]) -> bool:
    shapes = (list(map(describe_value, run._with_inputs(index).inputs.values())) for index in indices)
    first = next(shapes)
    return any(other != first for other in shapes)


def _try(run: Run, values: Sequence[Alternative], indices: Sequence[int]) -> dict[str, Any]:
    """Return the growth after the first run of a fresh session, and what the engine keeps of it."""
    run.model.release()
    engine = reduce(lambda engine, value: value.apply(engine), values, run.engine)
    held, spent_ns = list[int](), 0
    with ReferenceModel(run, engine=engine) as reference:
        infer = reference.model.inference()
        for index in indices:
            run.execute(iteration := run._with_inputs(index), infer)
            spent_ns += iteration.latency_ns
            del iteration
            if not held:
                _return_free_memory()
            held.append(held_memory())
        _return_free_memory()
        kept = held_memory()
    typical = round(stats.quantile(held[2 * len(held) // 3 :], 0.5))
    return {
        "flags": [value.words for value in values],
        "runs": len(indices),
        "growth_bytes": max(0, max(typical, held[-1]) - held[0]),
        "kept_bytes": max(0, kept - held[0]),
        "mean_ms": spent_ns / len(indices) / 1e6,
    }


def _return_free_memory() -> None:
    """Have glibc give back what has been freed. A new session would grow into that unseen."""
    gc.collect()
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
