"""A convolution of which only every second position, or every third, is used."""

from dataclasses import replace

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.convolution import ACTIVATIONS, Convolution
from lar.remedies.speed.tools.operands import is_standard, operand
from lar.remedies.speed.tools.sizes import sizes_of
from lar.remedies.tools.indices import LEAST_END


class SkippedPositions(NodeRemedy):
    name = "skipped-positions"
    cause = "A convolution computes all positions, of which a Slice with a step then drops most."
    cure = "The convolution has that stride."
    order = 42
    op_types = ("Slice",)
    since = 10

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        steps, activations, maker = dict[int, int](), [], node
        while not is_standard(maker, "Conv"):
            if is_standard(maker, *ACTIVATIONS):
                activations.append(maker)
            elif is_standard(maker, "Slice") and (more := _steps(editor, maker)):
                steps |= {axis: step * steps.get(axis, 1) for axis, step in more.items()}
            else:
                return None
            before = operand(maker).producer()
            if before is None or editor.only_reader(operand(maker)) is not maker:
                return None
            maker = before
        if (layer := Convolution.of(editor, maker)) is None:
            return None
        strides = tuple(stride * steps.get(axis, 1) for axis, stride in enumerate(layer.strides, 2))
        result = replace(layer, strides=strides).on(editor, operand(maker))
        for activation in reversed(activations):
            result = clone(editor, activation, result, *activation.inputs[1:])
        return result


def _steps(editor: Editor, node: ir.Node) -> dict[int, int] | None:
    """Return the step along each axis of a picture, if a Slice runs through those from end to end."""
    settings = [given.tolist() for value in node.inputs[1:] if (given := editor.constant(value)) is not None]
    if len(settings) != 4 or not (sizes := sizes_of(operand(node))):
        return None
    steps = {}
    for start, end, axis, step in zip(*settings, strict=True):
        if start != 0 or end < (sizes[axis] or LEAST_END) or step < 1:
            return None
        if step > 1:
            steps[axis % len(sizes)] = step
    return steps if min(steps, default=0) >= 2 else None
