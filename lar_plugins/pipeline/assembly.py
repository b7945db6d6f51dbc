"""A plan made into sessions, from which any number of flows can start."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain

from lar import Finding, Inference, Run
from lar.devices import Device
from lar.graph import Graph
from lar.profiles import Piece, Trace, profile_pieces
from lar.tensors import Value
from lar_plugins.pipeline import schedule
from lar_plugins.pipeline.device import Loaded
from lar_plugins.pipeline.engines import share_out
from lar_plugins.pipeline.flow import Flow
from lar_plugins.pipeline.plan import Plan
from lar_plugins.pipeline.versions import Older, Versions


class Assembly:
    def __init__(self, run: Run, graph: Graph, plan: Plan, devices: Sequence[Device]) -> None:
        self._run, self._plan = run, plan
        # Stopping the devices must not cut off a check that the host is running.
        self._engine = run.engine.fork()
        self.engines = share_out(run, self._engine, devices)
        self.older: Older = {}
        """From a checkpoint."""
        self._pieces = [
            [Piece(name, graph, *work, plan.survey.ports, engine) for name, work in stage.programs.items()]
            for stage, engine in zip(plan.stages, self.engines, strict=True)
        ]

    def load(self) -> schedule.OpenFlow:
        """The sessions live as long as the result."""
        run = self._run
        run.model.release()
        with run.timeline.span("model", "load the stages"):
            start = time.perf_counter()
            loaded = {piece: piece.load() for piece in chain(*self._pieces)}
            run.model.load_ms = (time.perf_counter() - start) * 1e3
        for number, (pieces, engine) in enumerate(zip(self._pieces, self.engines, strict=True)):
            if all(piece.ignores_device for piece in pieces) and not run.model.ignores_device:
                message = f"{engine.device.name} takes none of stage {number}, so that ran on the CPU"
                run.add_finding(Finding("pipeline", "warning", message))
        return partial(self._open_flow, loaded)

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        def drive(loaded: Mapping[Piece, Inference]) -> None:
            schedule.replay(self._run, partial(self._open_flow, loaded), input_sets, warmup)

        names = (f"device {number} ({engine.device.name})" for number, engine in enumerate(self.engines))
        return profile_pieces(dict(zip(names, self._pieces, strict=True)), drive, warmup)

    def _open_flow(self, loaded: Mapping[Piece, Inference], inputs: Mapping[str, Value]) -> Flow:
        programs = [{piece.name: Loaded(piece, loaded[piece]) for piece in own} for own in self._pieces]
        versions = Versions(self._plan, inputs, self.older, is_stale=not self._run.flags.get("accumulate"))
        return Flow(self._plan, programs, versions, self._engine, self._run.feed)
