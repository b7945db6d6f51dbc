"""Each device's settings."""

import os
from collections.abc import Sequence
from dataclasses import replace

from lar import Engine, Run, UsageError
from lar.devices import Device, find_device


def find_devices(run: Run, count: int) -> list[Device]:
    if not (names := run.flags["pipeline_devices"]):
        return [run.engine.device] * count
    if flag := run.set_by.get("device"):
        raise UsageError(f"{flag} puts all stages on one device, so it excludes --pipeline_devices")
    devices = [find_device(name, run.engine) for name in names]
    for device in dict.fromkeys(devices):
        if device.kind == "CPU" and device.handle:
            run.note(f"{device.name} runs on this machine's CPU, so its timings are not a GPU's")
    return devices


def share_out(run: Run, whole: Engine, devices: Sequence[Device]) -> list[Engine]:
    """Return each device's settings.

    Unless --multithread says how many threads each has, they share those that one session would have.
    """
    count = len(devices)
    share = max(1, (whole.threads or os.cpu_count() or 1) // count)
    threads = whole.threads if "threads" in run.set_by else share
    are_all_cpus = all(device.is_cpu for device in devices)
    return [
        replace(
            whole,
            device=device,
            provider_options=whole.provider_options if are_all_cpus or not device.is_cpu else {},
            threads=threads,
            cores=whole.cores[number * threads :][:threads] if count * threads <= len(whole.cores) else (),
            # A session's idle threads must not spin while another runs.
            config={"session.force_spinning_stop": "1", **whole.config},
        )
        for number, device in enumerate(devices)
    ]
