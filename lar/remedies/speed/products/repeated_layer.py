"""One layer that is applied to a tensor step by step, as in a loop that tracing has unrolled."""

from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import made_by, operand
from lar.remedies.speed.tools.picks import pick_of
from lar.remedies.speed.tools.plain_layers import applied_to, is_plain_layer
from lar.remedies.speed.tools.sizes import same_size, size_at


class RepeatedLayer(GraphRemedy):
    name = "repeated-layer"
    cause = "One layer is applied to a tensor a step at a time, so its weight is read again for each."
    cure = "It is applied to the whole tensor, and the steps are taken from its result."
    order = 55

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        steps = defaultdict[tuple[ir.Value, int, object], dict[ir.Node, ir.Node]](dict)
        for node in editor.nodes("Gemm", "MatMul"):
            part = made_by(node.inputs[0], "Gather", "Slice")
            pick = part and pick_of(editor, part)
            if not (part and pick and pick.axis < -1 and part.graph is node.graph and is_plain_layer(node)):
                continue
            if all(same_size(size_at(bias, -2), 1) for bias in node.inputs[2:] if bias):
                layer = node.graph, node.inputs[1:], node.attributes.get_int("transB", 0)
                steps[operand(part), pick.axis, layer][node] = part
        for (source, axis, _), parts in steps.items():
            length, first = size_at(source, axis), next(iter(parts))
            if len(parts) < 2 or not isinstance(length, int) or length > 2 * len(parts):
                continue
            if any(part.graph is None or part.inputs[0] is not source for part in parts.values()):
                continue  # Another group has just replaced the tensor.
            whole = applied_to(editor, first, source, first.inputs[1:])
            for node, part in parts.items():
                yield editor.replace(node.outputs[0], clone(editor, part, whole, *part.inputs[1:]))
