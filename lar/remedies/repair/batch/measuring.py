"""The shapes, and the integers that are computed from shapes, in a run at the size that works."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir

from lar.errors import EngineError
from lar.graph import Graph, Node, Scope, Tensor, foldable_nodes
from lar.graph.normalize import all_graphs
from lar.graph.walk import unbounded_walk
from lar.inputs.frozen import SHAPE_OPS, Inputs, clear_shapes
from lar.iteration import Iteration
from lar.remedies.editor import Editor
from lar.remedies.repair.batch.places import Shape
from lar.tensors import Array

SHAPE_OF = "lar/shape of "
MAX_FORCED_BRANCHES = 8


@dataclass
class Measurements:
    shapes: dict[ir.Value, Shape] = field(default_factory=dict)
    integers: dict[ir.Value, Array] = field(default_factory=dict)


def measure(editor: Editor, inputs: Inputs) -> Measurements:
    """Run the model, and run it again for each branch that other values of the inputs would take."""
    graph = editor.working_copy.graph()
    of_shapes = foldable_nodes(graph, also=SHAPE_OPS)
    counted = {t.key for node in of_shapes for t in node.outputs if not t.is_fixed and _is_count(t)}
    fetched = _fetch(graph, inputs, counted)
    choices = [n for n in graph.nodes if n.op_type == "If" and n.needs[0].producer not in of_shapes]
    for choice in choices[:MAX_FORCED_BRANCHES]:
        if any(SHAPE_OF + tensor.key in fetched for tensor in choice.outputs):
            with suppress(EngineError):  # The inputs may not suit that branch.
                fetched = _fetch(graph, inputs, counted, inverted=choice) | fetched
    found = Measurements()
    for value, tensor in _pairs(editor.model.graph, graph.main):
        if (shape := fetched.get(SHAPE_OF + tensor.key)) is not None:
            found.shapes[value] = tuple(shape.tolist())
        elif tensor.stored_shape is not None:
            found.shapes[value] = tensor.stored_shape
        if tensor.key in fetched:
            found.integers[value] = fetched[tensor.key]
    return found


def _is_count(tensor: Tensor) -> bool:
    return bool(tensor.dtype and tensor.dtype.name in ("int32", "int64", "bool"))


def _fetch(graph: Graph, inputs: Inputs, counted: set[str], inverted: Node | None = None) -> dict[str, Array]:
    proto = graph.copy_proto()
    clear_shapes(proto)
    for scope in list(all_graphs(proto.graph)):
        for node in list(scope.node):
            if inverted and node.name == inverted.key:
                scope.node.add(op_type="Not", input=node.input, output=["lar/other branch"])
                node.input[0] = "lar/other branch"
        keys = [*(info.name for info in scope.input), *(key for node in scope.node for key in node.output)]
        for tensor in (graph.tensors[key] for key in keys if key in graph.tensors):
            if not tensor.is_fixed and tensor.dtype and tensor.dtype.bits >= 8:
                scope.node.append(onnx.helper.make_node("Shape", [tensor.key], [SHAPE_OF + tensor.key]))
    measuring = graph.revised(proto)
    wanted = [t for key, t in measuring.tensors.items() if key in counted or key.startswith(SHAPE_OF)]
    fetched: dict[str, Array] = {}
    for tensor, _, value in unbounded_walk(measuring, wanted).fetch(Iteration(0, dict(inputs))):
        fetched.setdefault(tensor.key, np.asarray(value))
    return fetched


def _pairs(graph: ir.Graph, scope: Scope) -> Iterator[tuple[ir.Value, Tensor]]:
    tensors: Mapping[str | None, Tensor] = {
        tensor.name: tensor for tensor in (*scope.given, *(t for node in scope.nodes for t in node.outputs))
    }
    for value in (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)):
        if value.name in tensors:
            yield value, tensors[value.name]
    for node in graph:
        twin = next((tensors[value.name].producer for value in node.outputs if value.name in tensors), None)
        for body in twin.bodies if twin else ():
            yield from _pairs(node.attributes[body.attribute].as_graph(), body)
