"""How much work each node is, and the shape of each tensor: what it takes to cut a graph well."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from lar.engine import Engine
from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.profiling.calls import KernelCall
from lar.profiling.kernels import Shape, describe_kernel
from lar.profiling.macs import ShapedKernel, count_macs
from lar.profiling.trace import record_trace
from lar.tensors import Port, Value

if TYPE_CHECKING:
    from lar.graph import Graph, Node

# For each operator, the input whose length settles the rank of its result.
_SETS_RANK = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Squeeze": 1, "Unsqueeze": 1}


class NodeCosts:
    """The work and the output of each node, from one unoptimised run on the CPU.

    It counts and never times, so equal inputs give equal figures.
    """

    def __init__(self, graph: Graph, nodes: Sequence[Node], inputs: Mapping[str, Value]) -> None:
        """Run and count nodes of the main graph, which are in order and need nothing from the others."""
        self.macs: Counter[Node] = Counter()
        """Each node's multiply-accumulates, with all the trips of its subgraphs."""
        self.output_bytes: Counter[Node] = Counter()
        """The bytes that each node writes, with all the trips of its subgraphs."""
        self._seen: dict[str, Shape] = {}
        engine = on_cpu(graph.engine)
        self.has_failed = False
        """Whether they fail on the inputs, and so count as no work. Whoever runs them will say why."""
        try:
            self._count(graph, _trace(graph, nodes, inputs, engine))
        except EngineError:
            self.has_failed = True
        self.ports = self._infer_ports(graph, engine)
        """Each tensor's port by its key, with as much of the shape as holds for all inputs."""

    def _count(self, graph: Graph, calls: Sequence[KernelCall]) -> None:
        nodes = {node.key: node for node in graph.nodes}
        alike = Counter((c.name, c.input_shapes, c.output_shapes, c.output_bytes) for c in calls)
        for (key, seen, made, size), times in alike.items():
            if node := nodes.get(key):
                kernel, scopes = describe_kernel(node), node.scope.chain()
                charged = (scopes[0].owner if scopes else None) or node
                macs = count_macs(ShapedKernel(node.op_type, kernel, kernel.input_shapes(seen), made))
                self.macs[charged] += times * (macs or 0)
                self.output_bytes[charged] += times * size
                if len(made) == len(node.outputs):
                    self._seen.update(zip((tensor.key for tensor in node.outputs), made, strict=True))

    def _infer_ports(self, graph: Graph, engine: Engine) -> dict[str, Port]:
        # The engine only warns of stale shapes within a model, but would refuse an input for them.
        proto = graph.copy_proto()
        proto.graph.ClearField("value_info")
        proto.graph.ClearField("output")
        typed = [tensor for node in graph.main.nodes for tensor in node.outputs if tensor.type]
        for tensor in typed:
            proto.graph.output.add(name=tensor.key)
        ports = {tensor.key: tensor.port for tensor in typed}
        # Inference loses the rank at a computed Reshape, and the engine fuses less without it.
        for key in self._seen.keys() & ports.keys() - _of_varying_rank(graph):
            ports[key] = replace(ports[key], shape=(None,) * len(self._seen[key]))
        # Shapes only help the optimiser. Some are inferred wrongly, so the run has to bear them out.
        with suppress(EngineError):
            for key, shape in engine.output_shapes(graph.timed_source(proto)).items():
                shaped = replace(ports[key], shape=shape)
                if key in self._seen and shaped.accepts(self._seen[key]):
                    ports[key] = shaped
        return ports


def _of_varying_rank(graph: Graph) -> set[str]:
    """Return the keys of the tensors whose rank may be another on other inputs."""
    found = {info.name for info in graph.proto.graph.input if not info.type.tensor_type.HasField("shape")}
    for node in graph.main.nodes:
        inputs = list(filter(None, node.inputs))
        varies = bool(node.bodies) or any(tensor.key in found or not tensor.dtype for tensor in inputs)
        if node.op_type == "Squeeze":
            varies |= len(inputs) == 1 and node.attribute("axes") is None
        if len(inputs) > (position := _SETS_RANK.get(node.op_type, len(inputs))):
            maker = inputs[position].producer
            varies |= not (inputs[position].is_fixed or (maker and maker.op_type in ("Concat", "Shape")))
        if varies:
            found.update(tensor.key for tensor in node.outputs)
    return found


def _trace(
    graph: Graph, nodes: Sequence[Node], inputs: Mapping[str, Value], engine: Engine
) -> list[KernelCall]:
    from lar.graph.extraction import cut_out

    needed = {tensor for node in nodes for tensor in node.needs}
    ends = [tensor for node in nodes for tensor in node.outputs if tensor not in needed]
    proto = cut_out(graph, nodes, ends, {})
    given = {info.name: inputs[info.name] for info in proto.graph.input if info.name in inputs}
    trace = record_trace(
        lambda folder: engine.open(
            graph.timed_source(proto), optimize=False, purpose="probing", profile_in=folder
        ),
        [given],
        0,
    )
    return trace.runs[0].calls
