"""The times of kernels on a device that works on while the host queues more."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lar.engine.providers import facts_of, short_name
from lar.profiling.calls import KernelCall

DEVICE_CATEGORIES = ("Api", "Kernel")
"""The categories of the events that a device has timed: WebGPU's, and those of a CUDA build with CUPTI."""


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
            share = (
                sum(times) / len(by_name[name]) if rest else sum(times[number * each : (number + 1) * each])
            )
            call.own_us = round(share)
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
    return facts.is_asynchronous and not (
        facts.memory == "cuda" and os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
    )


def _kernel_of(event: Mapping[str, Any]) -> str:
    """Return the name of the kernel that a device's event belongs to.

    WebGPU calls its event NODE&TYPE&PROGRAM.
    """
    parent = event["args"].get("parent_name")
    return str(parent.removesuffix("_kernel_time") if parent else event["name"].rsplit("&", 2)[0])
