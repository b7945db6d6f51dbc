"""Computing a stretch of a graph on tensors of another shape."""

from typing import Any

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.convolution import ACTIVATIONS
from lar.remedies.speed.kinds import is_pure

FINITE_UNARY = ACTIVATIONS | {"Abs", "Elu", "Erf", "Gelu", "Identity", "Mish", "Neg", "Selu", "Softplus"}
"""Element-wise operators that give a finite result for a finite value."""


class Detour:
    """Remembers the reshaped twin of each result, so that the next node can go on from it.

    Each result is converted back at once. The conversion is removed when its last reader takes the twin.
    """

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self.twins: dict[ir.Value | None, ir.Value] = {}

    def replace(self, old: ir.Value, twin: ir.Value, converted_back: ir.Value) -> None:
        self._editor.replace(old, converted_back)
        self.twins[converted_back] = twin


def like(editor: Editor, node: ir.Node, *inputs: Any, **changed: Any) -> ir.Value:
    """Return the result of a new node like this one, with other inputs and some other attributes."""
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    result: ir.Value = getattr(editor.op, node.op_type)(*inputs, **attributes | changed)
    return result


def is_plain(node: ir.Node) -> bool:
    """Return whether it is one of ONNX's operators, with one result and attributes of its own."""
    return is_pure(node) and len(node.outputs) == 1
