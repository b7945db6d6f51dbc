"""Copies of a weight, which keep the engine from seeing that two nodes do the same."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.kinds import is_pure
from lar.tensors import Array

MIN_ELEMENTS = 256


class DuplicateWeights(GraphRemedy):
    name = "duplicate-weights"
    cause = "Layers have copies of one weight, so the engine stores each, and cannot merge equal layers."
    cure = "They read one copy."
    order = 72

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        seen = defaultdict[object, list[ir.Value]](list)
        for node in editor.nodes():
            if is_pure(node) and len(node.outputs) == 1:
                inputs = [value and _first_copy(editor, value, seen) for value in node.inputs]
                if inputs != list(node.inputs):
                    yield editor.replace(node.outputs[0], clone(editor, node, *inputs))


def _first_copy(editor: Editor, value: ir.Value, seen: dict[object, list[ir.Value]]) -> ir.Value:
    tensor = value.const_value
    if tensor is None or tensor.size < MIN_ELEMENTS or tensor.dtype == ir.DataType.STRING:
        return value
    if tensor.dtype.bitwidth < 8:
        return value
    content = _bytes_of(editor, value)
    if not content[:MIN_ELEMENTS].any():  # Zero points and unused biases are alike, and no sign of a copy.
        return value
    alike = seen[value.graph, tensor.dtype, tuple(tensor.shape), content[:MIN_ELEMENTS].tobytes()]
    for other in alike:
        if other is value or np.array_equal(content, _bytes_of(editor, other)):
            return other
    alike.append(value)
    return value


def _bytes_of(editor: Editor, value: ir.Value) -> Array:
    return np.ravel(np.asarray(editor.constant(value))).view(np.uint8)
