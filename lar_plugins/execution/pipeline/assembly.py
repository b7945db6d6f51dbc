"""A plan made into sessions, from which any number of flows can start."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain

from lar import Finding, Inference, Run
from lar.context.updates import UPDATE_INTERVAL
from lar.devices import Device
from lar.graph import Graph
from lar.profiles import Submodel, Trace, profile_submodels
from lar.tensors import Value
from lar_plugins.execution.pipeline import schedule
from lar_plugins.execution.pipeline.device import Loaded
from lar_plugins.execution.pipeline.engines import share_out
from lar_plugins.execution.pipeline.flow import Flow
from lar_plugins.execution.pipeline.plan import Plan
from lar_plugins.execution.pipeline.versions import Older, Versions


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
        programs = [
            {submodel.name: Loaded(submodel, loaded[submodel]) for submodel in own} for own in self._submodels
        ]
        versions = Versions(self._plan, inputs, self.older, is_stale=not self._run.stash[UPDATE_INTERVAL])
        return Flow(self._plan, programs, versions, self._engine, self._run.feed)
