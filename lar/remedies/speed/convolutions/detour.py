"""Computing a stretch of a graph on tensors of another shape."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.convolution import ACTIVATIONS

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
