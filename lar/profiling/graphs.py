"""Profiling a graph so that each kernel is traced to the user's nodes."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeAlias

from lar.engine import Engine, Part, Session
from lar.errors import EngineError, ModelError
from lar.graph import Graph
from lar.graph.load import graph_as_dealt_out
from lar.profiling.calls import KernelCall, is_compiled
from lar.profiling.kernels import describe_kernel
from lar.profiling.trace import Lineage, Trace, record_trace
from lar.tensors import Value

InputSets: TypeAlias = Iterable[Mapping[str, Value]]


class HasGraphs(Protocol):
    engine: Engine

    @property
    def graph(self) -> Graph: ...

    @property
    def timed_graph(self) -> Graph: ...


def profile_graph(
    model: HasGraphs, profile_untraced: Callable[[InputSets, int], Trace], input_sets: InputSets, warmup: int
) -> Trace:
    """Profile a model's optimised graph.

    The saved kernels are run as they are, so that the profile's names are the lineage's.
    """

    def open_session(folder: Path) -> Session:
        return model.engine.open(model.timed_graph.timed_source(), optimize=False, profile_in=folder)

    input_sets, again = itertools.tee(input_sets)
    try:
        trace = record_trace(open_session, input_sets, warmup)
    except (EngineError, ModelError) as error:
        if "compiled nodes" in str(error):
            return _profile_parts(model, again, warmup)
        trace = profile_untraced(again, warmup)
        trace.caveats.append(untraced_caveat(error))
    else:
        trace.lineage = {kernel.key: Lineage(kernel.sources) for kernel in model.timed_graph.nodes}
        trace.kernels = {kernel.key: describe_kernel(kernel) for kernel in model.timed_graph.nodes}
    return trace


def untraced_caveat(error: EngineError | ModelError) -> str:
    reason = "; ".join(error.details[:1] or [error.message])
    return f"the profile has the engine's names, as its saved graph is unusable: {reason}"


def _profile_parts(model: HasGraphs, input_sets: InputSets, warmup: int) -> Trace:
    parts: list[Part] = []

    def open_session(folder: Path) -> Session:
        session = model.engine.open(model.graph.timed_source(), profile_in=folder)
        parts.extend(session.parts())
        return session

    trace = record_trace(open_session, input_sets, warmup)
    basic = graph_as_dealt_out(model.graph)
    trace.lineage = trace_parts(basic, parts, (call for run in trace.runs for call in run.calls))
    return trace


def trace_parts(basic: Graph, parts: Sequence[Part], calls: Iterable[KernelCall]) -> dict[str, Lineage]:
    """Return the lineage of each kernel where a provider compiles, and leaves no optimised graph to read.

    `basic` is the graph as it was divided among the providers. A compiled kernel's name ends in the
    number of its part among all that are compiled.
    """
    ran = {call.name: call.provider for call in calls}
    compiled = {name.rpartition("_")[2]: name for name, by in ran.items() if is_compiled(name, by)}
    compilers, numbers = {ran[name] for name in compiled.values()}, map(str, itertools.count())
    sources = {kernel.key: kernel.sources for kernel in basic.nodes}
    lineage = {}
    for provider, names in filter(lambda part: part.nodes, parts):
        kernel = compiled.get(next(numbers), names[0]) if provider in compilers else names[0]
        lineage[kernel] = Lineage([node for name in names for node in sources.get(name, ())], provider)
    return lineage
