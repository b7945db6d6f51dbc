"""The settings to try, each a change to the best so far."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from lar import Engine, Run
from lar.devices import inventory


class Change(NamedTuple):
    flags: Mapping[str, str]
    """For the command line: by what each sets, its words."""
    fields: Mapping[str, Any]
    """Of the engine."""

    def apply(self, engine: Engine) -> Engine:
        merged = {
            name: getattr(engine, name) | value if isinstance(value, dict) else value
            for name, value in self.fields.items()
        }
        return replace(engine, **merged)


def changes(run: Run) -> Iterator[Change]:
    """Those that usually matter most come first, as time may run out."""
    engine, given = run.engine, run.flags.given
    if not (given("device") or given("provider_option")):
        # One that only emulates an accelerator cannot win, and can take minutes to show it.
        for device in inventory(engine).devices:
            if not (device.is_cpu or (device.kind == "CPU" and device.name.startswith("webgpu"))):
                yield Change({"device": f"--device {device.name}"}, {"device": device})
    if not given("multithread"):
        for threads in _thread_counts(engine.threads):
            yield Change({"threads": f"--multithread {threads}"}, {"threads": threads})
    if not given("opt_level"):
        yield _level("extended")
    options: list[tuple[str, str, int | str]] = [
        ("session.intra_op.allow_spinning", "0", "0"),
        ("execution_mode", "parallel", "ORT_PARALLEL"),
        ("enable_mem_pattern", "false", False),
        ("enable_cpu_mem_arena", "false", False),
    ]
    for key, word, value in options:
        if key not in engine.config and key not in engine.attributes:
            yield Change(
                {key: f"--session_option {key}={word}"},
                {"config" if "." in key else "attributes": {key: value}},
            )
    if not given("opt_level"):
        yield from map(_level, ("basic", "none"))


def _level(level: str) -> Change:
    return Change({"opt_level": f"--opt_level {level}"}, {"optimization": level})


def _thread_counts(default: int) -> list[int]:
    """The logical cores, and powers of two below the default."""
    logical = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    most = min(logical, 2 * default or logical)
    counts = [most, *(2**power for power in reversed(range(((default or most) - 1).bit_length())))]
    return [count for count in dict.fromkeys(counts) if count != default]
