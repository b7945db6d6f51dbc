"""Running segments on a provider that compiles, with each node where the whole model has it.

Such a provider decides by a whole graph which nodes it takes. QNN, for one, leaves a node to the CPU if its
shapes are free. So a segment could pass in silence on the CPU, or blame a node that the device never runs.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby

from lar.engine import Inference, Source
from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.graph.device_use import NodePlacement
from lar.graph.load import graph_as_dealt_out
from lar.graph.segments import Segments, Values, boundary, segment_opener
from lar.graph.structure import Graph, Node, Tensor


def place_whole_model(graph: Graph) -> NodePlacement:
    """Return where the engine runs the graph's nodes when it is given all of them."""
    if graph.device_use.whole_model is None:
        found = NodePlacement.of(graph.engine.open(graph.source()))
        if not {*found.on_device, *found.on_cpu} <= {node.key for node in graph.nodes}:
            fused = {kernel.key: kernel.sources for kernel in graph_as_dealt_out(graph).nodes}
            there, here = ({node.key for key in keys for node in fused.get(key, ())} | keys for keys in found)
            found = NodePlacement(frozenset(there), frozenset(here - there))
        graph.device_use.whole_model = found
    return graph.device_use.whole_model


class _TakesTooMuch(Exception):
    """The device has taken a node of a segment that it leaves to the CPU in the whole model."""


class CompiledSegments(Segments):
    """A segment that the device refuses is cut in halves. A node that it refuses alone runs on the CPU."""

    max_kept = 512

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, segment_opener(on_cpu(graph.engine)))
        self._pieces: dict[Hashable, list[Sequence[Node]]] = {}
        self._refused: set[Hashable] = set()

    def run(self, nodes: Sequence[Node], feeds: Values, outputs: Sequence[Tensor]) -> Values:
        key, whole = (*outputs, *feeds), place_whole_model(self._graph)
        if key in self._pieces:
            return self._run_pieces(self._pieces[key], feeds, outputs)
        is_for_cpu = not whole.on_device or all(node.key in whole.on_cpu for node in nodes)
        if is_for_cpu or key in self._refused or not outputs:
            self._graph.device_use.on_cpu.update(node.key for node in nodes if outputs)
            return super().run(nodes, feeds, outputs)

        is_sized = key in self._sized or self._has_fixed_shapes
        try:
            return self._run_in(
                partial(self._open_on_device, is_sized), nodes, feeds, outputs, is_sized=is_sized
            )
        except _TakesTooMuch:
            groups = groupby(nodes, key=lambda node: node.key in whole.on_cpu)
            self._pieces[key] = [list(group) for _, group in groups]
        except EngineError:
            if self._graph.engine.is_cancelled:
                raise
            if not is_sized:
                self._sized.add(key)
            elif half := len(nodes) // 2:
                self._pieces[key] = [nodes[:half], nodes[half:]]
            else:
                self._refused.add(key)
        self._sessions.pop(key, None)
        return self.run(nodes, feeds, outputs)

    @cached_property
    def _has_fixed_shapes(self) -> bool:
        shapes = (info.type.tensor_type.shape for info in self._graph.proto.graph.input)
        return all(dim.HasField("dim_value") for shape in shapes for dim in shape.dim)

    def _run_pieces(
        self, pieces: Sequence[Sequence[Node]], feeds: Values, outputs: Sequence[Tensor]
    ) -> Values:
        live, kept = dict(feeds), set(outputs)
        last_use = {t: number for number, piece in enumerate(pieces) for node in piece for t in node.needs}
        for number, piece in enumerate(pieces):
            later = kept.union(tensor for tensor, last in last_use.items() if last > number)
            live |= self.run(piece, *boundary(piece, live, later.__contains__))
            live = {tensor: value for tensor, value in live.items() if tensor in later}
        return {tensor: live[tensor] for tensor in outputs}

    def _open_on_device(self, is_sized: bool, source: Source) -> Inference:
        use, whole = self._graph.device_use, place_whole_model(self._graph)
        # The provider needs constants folded, as in the whole model. No fusion hides a fetched tensor.
        session = replace(self._graph.engine, threads=1).open(source, purpose="stepping")
        own = NodePlacement.of(session)
        if own.on_device & whole.on_cpu:
            raise _TakesTooMuch
        if own.on_cpu & whole.on_device and not is_sized:
            raise EngineError("the device needs the sizes of the segment's inputs")
        use.on_cpu |= own.on_cpu
        return session.inference()
