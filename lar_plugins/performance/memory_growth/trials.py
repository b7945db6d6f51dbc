"""Trying the settings of the arena, each in a fresh session on the inputs that made the memory grow."""

import ctypes
import gc
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, islice, pairwise
from typing import Any

from lar import Alternative, EngineError, Need, ReferenceModel, Run, stats
from lar.tensors import describe_value
from lar_plugins.performance.memory_growth.trail import held_memory

SETTINGS = ("enable_mem_pattern", "enable_cpu_mem_arena")
"""The engine keeps a plan of the memory for each shape, and its arena never gives memory back."""
TRIAL_S, MAX_RUNS = 5, 5000
REPRODUCED = 0.25
"""The share of the run's growth that a fresh session must show, for other settings to be held against it."""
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
    indices, trials = _growing_iterations(run, done, levels), []
    if has_ended and not _shapes_vary(run, indices):  # Then checks or callers have taken their room, once.
        return {}
    with (
        run.console.progress("trying the arena's settings", 1 + len(choices)) as advance,
        suppress(EngineError),
    ):
        trials.append(control := _try(run, [], indices))
        advance()
        for choice in choices if control["kept_bytes"] >= REPRODUCED * (levels[-1] - levels[0]) else ():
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


def _growing_iterations(run: Run, done: Sequence[int], levels: Sequence[int]) -> list[int]:
    """Return as many iterations as a trial has time for, from the stretches in which the memory grew most."""
    latencies, first = run.progress.latencies_ns, run.progress.first_iteration
    seconds = min(TRIAL_S, run.pace.max_seconds or TRIAL_S)
    most = min(MAX_RUNS, max(stats.BLOCKS, int(seconds * 1e9 / max(1, stats.mean(latencies).value))))
    stretches = sorted(
        zip(pairwise(levels), pairwise(done), strict=True), key=lambda each: each[0][0] - each[0][1]
    )
    chosen = islice(chain.from_iterable(range(*span) for _, span in stretches), most)
    return [first + index for index in (0, *sorted(chosen))]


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
