"""A benchmark's figures for a device: copies against computation, and what dominates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import EngineError, Finding, Run, text
from lar.engine.providers import facts_of
from lar.tensors import Value
from lar.timing.transfers import DeviceTimes, split_latency, why_not_split

LAUNCH_BOUND = 0.8
"""If launching takes this share of the computation or more, the device is waiting for the host."""


def measure(run: Run, sets: Sequence[Mapping[str, Value]]) -> dict[str, Any]:
    """Return the report's entry `device_time`, or nothing on the CPU."""
    if run.engine.device.is_cpu or run.model.ignores_device or run.stopped:
        return {}
    if reason := why_not_split(run):
        run.note(f"the latency is not split into copies and computation: {reason}")
        return {}
    try:
        with run.timeline.span("run", "runs in steps"):
            times = split_latency(run, sets)
    except EngineError as error:
        if run.engine.is_cancelled:
            raise
        message = (
            "the latency is not split into copies and computation, as the engine cannot bind the tensors"
        )
        run.add_finding(Finding("benchmark", "warning", message, details=error.details))
        return {}
    for finding in _warnings(run, times):
        run.add_finding(finding)
    return {"device_time": times._asdict()}


def _warnings(run: Run, times: DeviceTimes) -> Iterator[Finding]:
    engine, copies = run.engine, times.copy_in_ms + times.copy_out_ms
    compute = text.duration(times.compute_ms)
    if copies > times.compute_ms and not engine.device_io:
        message = f"the copies take {text.duration(copies)}, which is longer than the computation's {compute}"
        advice = ["If your tensors can stay on the device, --device_io times the model without the copies."]
        yield Finding("benchmark", "warning", message, details=advice, data={"kind": "copies"})
    if times.launch_ms > LAUNCH_BOUND * times.compute_ms:
        message = (
            f"launching takes {text.duration(times.launch_ms)} of the {compute}, so the host sets the pace"
        )
        advice = ["A node that falls back to the CPU makes the host wait too. --check_dispatch lists those."]
        if facts_of(engine.device.provider).capture_option and not engine.graph_capture:
            advice.insert(
                0, "--graph_capture replays all the launches as one, and a larger batch hides them."
            )
        yield Finding("benchmark", "warning", message, details=advice, data={"kind": "launching"})
