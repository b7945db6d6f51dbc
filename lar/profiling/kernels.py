"""What a profile leaves out of each kernel: its attributes, and which of its inputs are weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from lar.onnxfile.facts import BLOCKED_DOMAIN

if TYPE_CHECKING:
    from lar.graph import Node, Tensor

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = Shape | Literal["computed"] | None
"""A weight's shape, or None for an input that is left out."""

ATTRIBUTES = ("auto_pad", "equation", "pads", "strides", "transA", "transBatchA")
"""The attributes that tables and formulas read."""


@dataclass(frozen=True)
class Kernel:
    domain: str
    operands: Sequence[Operand]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    written_filter: Shape | None = None
    """For a blocked Conv, the shape of the user's filter before padding, or () if it stands for no Conv."""

    def input_shapes(self, seen: Sequence[Shape]) -> list[Shape | None]:
        """Return the shape of each input, by position.

        A profile lacks the inputs that are left out, and the weights that were repacked.
        """
        left, computed = list(seen), self.operands.count("computed")
        shapes: list[Shape | None] = []
        for operand in self.operands:
            if operand == "computed":
                shapes.append(left.pop(0) if left else None)
                computed -= 1
            else:
                shapes.append(operand)
                if len(left) > computed and left[0] == operand:
                    left.pop(0)
        return shapes


def describe_kernel(kernel: Node) -> Kernel:
    """Describe a node of the optimised graph."""
    operands = [_operand(tensor) for tensor in kernel.inputs]
    attributes = {a.name: kernel.attribute(a.name) for a in kernel.proto.attribute if a.name in ATTRIBUTES}
    written_filter = None
    if kernel.proto.domain == BLOCKED_DOMAIN and kernel.op_type == "Conv" and kernel.sources:
        filters = [node.inputs[1] for node in kernel.sources if node.op_type.endswith("Conv")]
        written_filter = next((weight.stored_shape for weight in filters if weight), ())
    return Kernel(kernel.proto.domain, operands, attributes, written_filter)


def _operand(tensor: Tensor | None) -> Operand:
    if tensor is None:
        return None
    return tensor.stored_shape if tensor.is_fixed else "computed"
