"""Signed activations with several readers, as at each residual connection of a quantised network."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.number_types.unsigned_integers import unsigned
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import is_standard, made_by, operand

_LAYERS = ("Conv", "Gemm", "MatMul")


class SharedActivations(GraphRemedy):
    name = "shared-activations"
    cause = "Signed 8-bit activations have several readers, so the layers beside them compute in floats."
    cure = "They are unsigned, with the weights of those layers, and the engine computes them in integers."
    order = 52

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        if not editor.working_copy.engine.device.is_cpu:  # Accelerators want them signed.
            return
        for node in editor.nodes("QuantizeLinear"):
            steps = node.outputs[0]
            dequantisers = steps.consumers()
            if steps.is_graph_output() or not all(map(_is_signed, [node, *dequantisers])):
                continue
            if any(
                each.op_type != "DequantizeLinear" or each.graph is not node.graph for each in dequantisers
            ):
                continue
            # The engine itself makes a pair unsigned whose result has one reader.
            results = [each.outputs[0] for each in dequantisers]
            if sum(len(each.uses()) + each.is_graph_output() for each in results) < 2:
                continue
            maker = made_by(node.inputs[0], "Clip", "Relu") or node
            layers = [operand(maker).producer(), *(reader for each in results for reader in each.consumers())]
            new, names = unsigned(editor, steps), list[str]()
            for each in dequantisers:
                names += _redone(editor, each, new).nodes
            for layer in layers:
                # Unsigned times signed overflows on processors without VNNI.
                weight = (
                    layer and is_standard(layer, *_LAYERS) and made_by(layer.inputs[1], "DequantizeLinear")
                )
                if weight and _is_signed(weight) and operand(weight).const_value is not None:
                    names += _redone(editor, weight, unsigned(editor, operand(weight))).nodes
            yield Change(names)


def _is_signed(node: ir.Node) -> bool:
    if not is_standard(node, "DequantizeLinear", "QuantizeLinear") or "output_dtype" in node.attributes:
        return False
    zero = node.inputs[2] if len(node.inputs) > 2 else None
    return zero is not None and zero.const_value is not None and zero.dtype == ir.DataType.INT8


def _redone(editor: Editor, dequantiser: ir.Node, steps: ir.Value) -> Change:
    inputs = [steps, dequantiser.inputs[1], unsigned(editor, operand(dequantiser, 2))]
    return editor.replace(dequantiser.outputs[0], clone(editor, dequantiser, *inputs))
