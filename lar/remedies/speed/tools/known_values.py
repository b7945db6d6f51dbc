"""Computing the values that are known before any input is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.remedies.editor import Editor
from lar.remedies.speed.tools.kinds import is_pure
from lar.remedies.speed.tools.operands import is_standard, made_by, operand
from lar.remedies.speed.tools.sizes import sizes_of
from lar.tensors import Array


class KnownValues:
    """The values that depend only on weights and on fixed sizes."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._sizes: dict[ir.Value, Array] = {}
        self.nodes: dict[ir.Node, int] = {}
        """The nodes that compute them, each with its position."""
        for node in editor.nodes():
            if (sizes := _fixed_sizes(editor, node)) is not None:
                self._sizes[node.outputs[0]] = sizes
            elif node.op_type in ("Constant", "DequantizeLinear") or not is_pure(node):
                continue  # The engine needs a DequantizeLinear to see that a layer is quantised.
            elif not all(value is None or value in self for value in node.inputs):
                continue
            self.nodes[node] = len(self.nodes)

    def __contains__(self, value: ir.Value) -> bool:
        return value.const_value is not None or value.producer() in self.nodes

    def behind(self, wanted: Sequence[ir.Value]) -> tuple[list[ir.Node], list[ir.Value]]:
        """Return the nodes that compute some values, in order, and the values that they start from."""
        nodes, sources, waiting = set[ir.Node](), dict[ir.Value, None](), list(wanted)
        while waiting:
            value = waiting.pop()
            if (node := value.producer()) not in self.nodes or value in self._sizes:
                sources[value] = None
            elif node is not None and node not in nodes:
                nodes.add(node)
                waiting += filter(None, node.inputs)
        return sorted(nodes, key=self.nodes.__getitem__), list(sources)

    def value_of(self, value: ir.Value) -> Array | None:
        if value.const_value is not None:
            return self._editor.constant(value)
        return self.evaluate([value])[0] if value in self else None

    def evaluate(self, wanted: Sequence[ir.Value]) -> list[Array | None]:
        """Return what the engine computes for these values, with None for each that it cannot."""
        model = replace(self._editor.working_copy, proto=self._model_of(wanted))
        try:
            with model.engine.hushed():
                session = on_cpu(model.engine).open(model.source(), optimize=False, purpose="checking")
                results = session.inference()({})
        except EngineError:
            if model.engine.is_cancelled:
                raise
            if len(wanted) == 1:
                return [None]
            half = len(wanted) // 2  # A branch that never runs may hold a node that fails.
            return self.evaluate(wanted[:half]) + self.evaluate(wanted[half:])
        return [result if isinstance(result, np.ndarray) else None for result in results]

    def _model_of(self, wanted: Sequence[ir.Value]) -> onnx.ModelProto:
        model = onnx.ModelProto(ir_version=max(self._editor.model.ir_version, 4))
        model.opset_import.add(domain="", version=self._editor.opset)
        nodes, sources = self.behind(wanted)
        for value in sources:
            tensor = ir.tensor(self._sizes[value]) if value in self._sizes else value.const_value
            assert tensor is not None
            model.graph.initializer.append(ir.serde.serialize_tensor(tensor))
            model.graph.initializer[-1].name = _key(value)
        for node in nodes:
            inputs, outputs = map(_key, node.inputs), map(_key, node.outputs)
            attributes = map(ir.serde.serialize_attribute, node.attributes.values())
            model.graph.node.add(op_type=node.op_type, input=inputs, output=outputs, attribute=attributes)
        for index, value in enumerate(wanted):
            model.graph.node.add(op_type="Identity", input=[_key(value)], output=[f"result{index}"])
            model.graph.output.add(name=f"result{index}")
        return model


def _key(value: ir.Value | None) -> str:
    """Return a name that is unique, as those of two subgraphs need not be."""
    return f"value{id(value)}" if value is not None and value.name else ""


def _fixed_sizes(editor: Editor, node: ir.Node) -> Array | None:
    """Return the result of a Shape, or of a Gather from one, if the sizes that it takes are fixed."""
    is_picked = is_standard(node, "Gather")
    shape = made_by(node.inputs[0], "Shape") if is_picked else node
    if not (shape and is_standard(shape, "Shape") and is_pure(shape)):
        return None
    if (sizes := sizes_of(operand(shape))) is None:
        return None
    sizes = sizes[shape.attributes.get_int("start", 0) : shape.attributes.get_int("end")]
    taken = np.array([-1 if size is None else size for size in sizes], np.int64)
    if is_picked:
        indices = editor.constant(node.inputs[1])
        if indices is None or ((indices < -len(taken)) | (indices >= len(taken))).any():
            return None
        taken = np.asarray(taken[indices])
    return taken if (taken >= 0).all() else None
