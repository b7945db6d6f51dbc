"""The record of one call of a kernel, and its time on a device that works while the host queues more."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lar.engine.providers import facts_of, short_name

Shapes = tuple[tuple[int, ...], ...]

DEVICE_CATEGORIES = ("Api", "Kernel")
"""The categories of the events that a device has timed: WebGPU's, and those of a CUDA build with CUPTI."""


@dataclass(slots=True, eq=False)
class KernelCall:
    """One call of a kernel in a profile."""

    name: str
    op_type: str
    provider: str
    start_us: int
    duration_us: int
    """The call's time, including the kernels of its subgraphs."""
    own_us: int
    """The call's time without the kernels of its subgraphs."""
    thread: int
    input_shapes: Shapes
    output_shapes: Shapes
    output_bytes: int
    arena_before: int
    """Bytes in use in the provider's arena when it began, or 0 if that has none."""
    arena_peak: int
    """The most that ever were, up to its end."""
    parent: KernelCall | None = None
    """The If, Loop or Scan that it ran in."""
    track: int | None = None
    """The index of the call's track in `Trace.tracks`."""
    is_launch: bool = False
    """Whether its times are only those of queueing its work on a device."""


def is_compiled(kernel: str, provider: str | None) -> bool:
    """Return whether the provider compiled a kernel. The name of such a kernel starts with the provider's."""
    return provider is not None and kernel.startswith(f"{provider}_")


def apply_device_times(calls: Sequence[KernelCall], events: Iterable[Mapping[str, Any]]) -> None:
    """Give each call on such a device the time that the device measured, or else mark it as a launch."""
    providers = set(filter(_is_queued, {call.provider for call in calls}))
    queued = [call for call in calls if call.provider in providers]
    durations: defaultdict[str, list[int]] = defaultdict(list)
    for event in events:
        durations[_kernel_of(event)].append(event["dur"])
    by_name: defaultdict[str, list[KernelCall]] = defaultdict(list)
    for call in queued:
        by_name[call.name].append(call)
    if not (durations and durations.keys() <= by_name.keys()):  # An unnamed node's events cannot be traced.
        for call in queued:
            call.is_launch = True
        return

    for name, times in durations.items():
        each, rest = divmod(len(times), len(by_name[name]))  # A kernel may run several programs.
        for number, call in enumerate(by_name[name]):
            own = times[number * each : (number + 1) * each]
            call.own_us = round(sum(times) / len(by_name[name]) if rest else sum(own))
    pending_us = 0
    for call in queued:
        if call.op_type == "MemcpyToHost" and call.name not in durations:  # It has waited for that work.
            call.own_us, pending_us = max(0, call.own_us - pending_us), 0
        elif call.name in durations:
            pending_us += call.own_us


def launch_caveat(calls: Iterable[KernelCall]) -> list[str]:
    """Return a sentence if any of the times are those of launches."""
    device = next((short_name(call.provider) for call in calls if call.is_launch), None)
    if device is None:
        return []
    remedies = {
        "cuda": "; CUDA_LAUNCH_BLOCKING=1 makes each kernel wait, though it slows the run",
        "webgpu": "; the build onnxruntime-webgpu records the device's own times",
    }
    return [
        f"the operators' times on {device} are what the host took to launch them, and not the device's work"
        + remedies.get(device, "")
    ]


def _is_queued(provider: str) -> bool:
    facts = facts_of(provider)
    is_blocking = facts.memory == "cuda" and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
    return facts.is_asynchronous and not is_blocking


def _kernel_of(event: Mapping[str, Any]) -> str:
    """Return the name of the kernel that a device's event belongs to.

    WebGPU calls its event NODE&TYPE&PROGRAM.
    """
    parent = event["args"].get("parent_name")
    return str(parent.removesuffix("_kernel_time") if parent else event["name"].rsplit("&", 2)[0])
