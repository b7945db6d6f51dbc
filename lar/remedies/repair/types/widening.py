"""Computing some or all float16 nodes of a model in float32."""

from collections.abc import Container, Sequence
from dataclasses import replace

import onnx

from lar.graph.normalize import all_graphs, subgraphs
from lar.graph.protos import all_nodes
from lar.remedies.repair.types.ladder import FLOAT16, FLOAT32, allowed_by
from lar.remedies.repair.types.scope import TypedScope, formal_at
from lar.remedies.repair.types.type_walk import TypeWalk
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import DType

_INDIFFERENT = ("Shape", "Size")


class Widening(TypeWalk):
    """Moves the nodes that make or read one of these tensors, or else all. Weights keep their type."""

    shares_results = True

    def __init__(self, model: WorkingCopy, tensors: Container[str] | None = None) -> None:
        super().__init__(model)
        self._tensors = tensors
        self.moved: list[str] = []

    def widened(self) -> WorkingCopy:
        """Return the new model, in which a tensor that is no longer rounded has kept its name."""
        self.run()
        self._drop_unread_casts()
        return replace(self.model, proto=self.proto)

    def visit(self, scope: TypedScope, node: onnx.NodeProto, name: str) -> None:
        formals, before = scope.formals(node), scope.result_types(node)
        halves = [n for n, source in enumerate(node.input) if scope.types.get(source) == FLOAT16]
        if node.op_type in _INDIFFERENT and halves:
            node.input[0] = scope.versions.get((node.input[0], FLOAT32), node.input[0])
        if not (formals and self._is_moved(node)) or node.op_type in _INDIFFERENT:
            self.write(scope, node)
            return
        halves = [n for n in halves if FLOAT32 in allowed_by(formal_at(formals.inputs, n))]
        targets = [each for each in node.attribute if each.name == "to" and each.i == FLOAT16.code]
        for position in halves:
            node.input[position] = scope.read_as(node.input[position], FLOAT32)
        for target in targets:
            target.i = FLOAT32.code
        self.moved += [name] if halves or targets else []
        self.write(scope, node, before)

    def carried_type(self, node: onnx.NodeProto, types: Sequence[DType]) -> DType | None:
        own = super().carried_type(node, types)
        return FLOAT32 if own == FLOAT16 and self._is_moved(node) else own

    def _is_moved(self, node: onnx.NodeProto) -> bool:
        ports = [info.name for body in subgraphs(node) for info in (*body.g.input, *body.g.output)]
        return self._tensors is None or any(
            name in self._tensors for name in (*node.input, *node.output, *ports)
        )

    def _drop_unread_casts(self) -> None:
        graphs = list(all_graphs(self.proto.graph))
        read = {name for node in all_nodes(self.proto) for name in node.input}
        read.update(info.name for graph in graphs for info in graph.output)
        names = {own: name for own, name in self.stand_ins.items() if name not in read}
        for graph in graphs:
            for index in reversed(range(len(graph.node))):
                node = graph.node[index]
                if node.op_type == "Cast" and names.get(node.input[0]) == node.output[0]:
                    del graph.node[index]
            unrounded = {names[name] for node in graph.node for name in node.output if name in names}
            for node in graph.node:
                node.input[:] = [names.get(name, name) for name in node.input]
                node.output[:] = [names.get(name, name) for name in node.output]
            for info in (info for info in graph.value_info if info.name in unrounded):
                info.type.tensor_type.elem_type = FLOAT32.code
