"""Some of a graph's nodes as a model of their own, and profiling several such that run side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lar.engine import Engine, Inference
from lar.errors import EngineError, ModelError
from lar.files import temporary_folder
from lar.profiling.kernels import Kernel, describe_kernel
from lar.profiling.trace import Lineage, Recorder, Trace, TracedRun, Track, TrackSpan
from lar.tensors import Port, Value

if TYPE_CHECKING:
    from lar.graph import Graph, Node, Tensor


class Submodel:
    """Some of a graph's nodes as a model of their own.

    It is optimised as the whole model is, and takes whatever the whole model would hand it.
    """

    def __init__(
        self,
        name: str,
        graph: Graph,
        nodes: Sequence[Node],
        outputs: Iterable[Tensor],
        ports: Mapping[str, Port],
        engine: Engine,
    ) -> None:
        """Cut out nodes of the main graph, given in order. `ports` are those of a `NodeCosts`."""
        from lar.graph.extraction import cut_out

        self.name, self.engine = name, engine
        self._graph, self._ports, self._cut = graph, ports, partial(cut_out, graph, nodes, list(outputs))
        self._proto = self._cut(ports)
        """The model as it was last loaded."""
        self.inputs = [info.name for info in self._proto.graph.input]
        """The keys of the inputs. Those that are optional in the whole model are optional here too."""
        self.outputs = [info.name for info in self._proto.graph.output]
        self.ignores_device = False
        """Whether the engine, having loaded it, runs none of it on the device."""

    def load(self) -> Inference:
        """Return the function that runs it, from inputs by key to outputs in order.

        Within the whole model, the engine may work out sizes that a Scan, for one, cannot do without.
        So a submodel that fails is loaded again with the very sizes of its inputs, before the failure counts.
        """
        current, sized_for = self._open(), dict[str, Port]()

        def infer(inputs: Mapping[str, Value]) -> Sequence[Value]:
            nonlocal current, sized_for
            try:
                return current(inputs)
            except EngineError:
                sized = {
                    key: replace(self._ports[key], shape=value.shape)
                    for key, value in inputs.items()
                    if key in self._ports and isinstance(value, np.ndarray)
                }
                if sized == sized_for or self.engine.is_cancelled:
                    raise
            self._proto = self._cut({**self._ports, **sized})
            current, sized_for = self._open(), sized
            return current(inputs)

        return infer

    def _open(self) -> Inference:
        session = self.engine.open(self._graph.timed_source(self._proto))
        self.ignores_device = session.ignores(self.engine.device)
        return session.inference()


class _Profiled:
    """A submodel's saved kernels are run as they are, so that the profile's names are the lineage's."""

    def __init__(self, submodel: Submodel, scratch: ExitStack) -> None:
        from lar.graph.load import optimize_graph
        from lar.profiling.graphs import untraced_caveat

        folder = Path(scratch.enter_context(temporary_folder()))
        graph, engine = submodel._graph.revised(submodel._proto), submodel.engine
        self.caveats: list[str] = []
        try:
            optimized = optimize_graph(graph, graph.timed_source(), folder, engine)
            session = engine.open(optimized.timed_source(), optimize=False, profile_in=folder)
            self.kernels = optimized.nodes
        except (EngineError, ModelError) as error:
            session, self.kernels = engine.open(graph.timed_source(), profile_in=folder), []
            self.caveats = [untraced_caveat(error)]
        self.recorder = Recorder(session)
        scratch.callback(self.recorder.stop)


def profile_submodels(
    tracks: Mapping[str, Sequence[Submodel]],
    drive: Callable[[Mapping[Submodel, Inference]], None],
    warmup: int,
) -> Trace:
    """Return one trace of named tracks, on one clock. `drive` runs each submodel once for each iteration.

    The first `warmup` iterations do not count.
    """
    with ExitStack() as scratch:
        profiled = {submodel: _Profiled(submodel, scratch) for submodel in chain(*tracks.values())}
        drive({submodel: each.recorder.infer for submodel, each in profiled.items()})
        traces = {submodel: each.recorder.read(warmup) for submodel, each in profiled.items()}
        zero_ns = min(each.recorder.start_ns for each in profiled.values())

    count = min(len(trace.runs) for trace in traces.values())
    lineage, kernels, taken = dict[str, Lineage](), dict[str, Kernel](), set[str]()
    merged = Trace([], tracks=[Track(name, []) for name in tracks])
    for number, submodels in enumerate(tracks.values()):
        for submodel in submodels:
            trace, own = traces[submodel], profiled[submodel]
            # What the engine adds has the same names in every submodel.
            keys = {*(kernel.key for kernel in own.kernels), *(c.name for r in trace.runs for c in r.calls)}
            names = {key: f"{key}@{number}.{submodel.name}" if key in taken else key for key in keys}
            taken |= keys
            lineage |= {names[kernel.key]: Lineage(kernel.sources) for kernel in own.kernels}
            kernels |= {names[kernel.key]: describe_kernel(kernel) for kernel in own.kernels}
            _move(trace, (own.recorder.start_ns - zero_ns) // 1000, number, names)
            merged.tracks[number].spans.extend(
                TrackSpan(submodel.name, index, run.start_us, run.duration_us)
                for index, run in enumerate(trace.runs[:count])
            )
            merged.gaps += (gap for gap in trace.gaps if gap not in merged.gaps)
            merged.caveats += (caveat for caveat in own.caveats if caveat not in merged.caveats)
    firsts = [trace.first_run for trace in traces.values() if trace.first_run]
    return replace(
        merged,
        runs=[_join([trace.runs[index] for trace in traces.values()]) for index in range(count)],
        first_run=_join(firsts) if firsts else None,
        lineage=lineage,
        kernels=kernels,
    )


def _move(trace: Trace, shift_us: int, track: int, names: Mapping[str, str]) -> None:
    for run in filter(None, (trace.first_run, *trace.runs)):
        for call in run.calls:
            call.name, call.track = names.get(call.name, call.name), track
            call.start_us += shift_us
    trace.runs = [run._replace(start_us=run.start_us + shift_us) for run in trace.runs]


def _join(parts: Sequence[TracedRun]) -> TracedRun:
    """Return one run that lasts as long as its parts together, without the waits between them."""
    calls = [call for part in parts for call in part.calls]
    return TracedRun(min(part.start_us for part in parts), sum(part.duration_us for part in parts), calls)
