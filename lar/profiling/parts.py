"""Lineage for a provider that compiles parts of the graph, and so leaves no optimised graph to read."""

import itertools
from collections.abc import Iterable, Sequence

from lar.engine import Part
from lar.graph.structure import Graph
from lar.profiling.calls import KernelCall, is_compiled
from lar.profiling.trace import Lineage


def trace_parts(basic: Graph, parts: Sequence[Part], calls: Iterable[KernelCall]) -> dict[str, Lineage]:
    """Return the lineage of each kernel.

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
