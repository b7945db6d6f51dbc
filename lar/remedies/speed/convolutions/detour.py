"""Computing a stretch of a graph on tensors of another shape."""

from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.convolutions.layer import ACTIVATIONS

UNARY = ACTIVATIONS | {"Abs", "Elu", "Erf", "Gelu", "Identity", "Mish", "Neg", "Selu", "Softplus"}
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
    has_references = any(attribute.is_ref() for attribute in node.attributes.values())
    return not node.domain and len(node.outputs) == 1 and not has_references


def with_axes(editor: Editor, op_type: str, x: ir.Value, axes: list[int]) -> ir.Value:
    """Return the result of a new Squeeze or Unsqueeze, as the model's opset writes it."""
    make = getattr(editor.op, op_type)
    result: ir.Value = make(x, axes=axes) if editor.opset < 13 else make(x, np.array(axes, np.int64))
    return result


def sliced(editor: Editor, x: ir.Value, axis: int, end: ir.Value | int) -> ir.Value:
    """Return the start of an axis. It needs opset 10."""
    ends = end if isinstance(end, ir.Value) else np.array([end], np.int64)
    result: ir.Value = editor.op.Slice(x, np.zeros(1, np.int64), ends, np.array([axis], np.int64))
    return result
