"""A plan made into sessions, each with its device's settings, from which any number of flows can start."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from lar import Engine, Finding, Inference, Run, UsageError
from lar.context.updates import UPDATE_INTERVAL
from lar.devices import Device, find_device
from lar.graph import Graph
from lar.profiles import Submodel, Trace, profile_submodels
from lar.tensors import Value
from lar_plugins.execution.pipeline import schedule
from lar_plugins.execution.pipeline.flow import Flow, Older, Versions
from lar_plugins.execution.pipeline.plan import Plan


class Assembly:
    def __init__(self, run: Run, graph: Graph, plan: Plan, devices: Sequence[Device]) -> None:
        self._run, self._plan = run, plan
        # Stopping the devices must not cut off a check that the host is running.
        self._engine = run.engine.fork()
        self.engines = share_out(run, self._engine, devices)
        self.older: Older = {}
        """The older versions of the weights, from a checkpoint."""
        self._submodels = [
            [
                Submodel(name, graph, *work, plan.node_costs.ports, engine)
                for name, work in stage.programs.items()
            ]
            for stage, engine in zip(plan.stages, self.engines, strict=True)
        ]

    def load(self) -> schedule.OpenFlow:
        """Load the stages, and return what opens a flow through them. The sessions live as long as that."""
        run = self._run
        run.model.release()
        with run.timeline.span("model", "load the stages"):
            start = time.perf_counter()
            loaded = {submodel: submodel.load() for submodel in chain(*self._submodels)}
            run.model.load_ms = (time.perf_counter() - start) * 1e3
        for number, (submodels, engine) in enumerate(zip(self._submodels, self.engines, strict=True)):
            if all(submodel.ignores_device for submodel in submodels) and not run.model.ignores_device:
                message = f"{engine.device.name} takes none of stage {number}, so that ran on the CPU"
                run.add_finding(Finding("pipeline", "warning", message))
        return partial(self._open_flow, loaded)

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        def drive(loaded: Mapping[Submodel, Inference]) -> None:
            schedule.replay(self._run, partial(self._open_flow, loaded), input_sets, warmup)

        names = (f"device {number} ({engine.device.name})" for number, engine in enumerate(self.engines))
        return profile_submodels(dict(zip(names, self._submodels, strict=True)), drive, warmup)

    def _open_flow(self, loaded: Mapping[Submodel, Inference], inputs: Mapping[str, Value]) -> Flow:
        programs = [{each.name: (each, loaded[each]) for each in own} for own in self._submodels]
        versions = Versions(self._plan, inputs, self.older, is_stale=not self._run.stash[UPDATE_INTERVAL])
        return Flow(self._plan, programs, versions, self._engine, self._run.feed)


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
