"""Which of a node's float32 tensors become float16 if the node does."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lar.analysis.parts.kernels import Slot, slots_of
from lar.graph import Node, Tensor

INDIFFERENT = frozenset({"Cast", "Shape", "Size"})
"""They take their input in whichever type it has."""
_QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"})
_COORDINATES = {("Resize", 1), ("Upsample", 1), ("GridSample", 1), ("RoiAlign", 1)}
"""The inputs that say where to read, for which float16 has too few digits."""


class Form(NamedTuple):
    inputs: Collection[int]
    """Their positions."""
    outputs: Collection[Tensor]


def is_float32(tensor: Tensor | None) -> bool:
    return bool(tensor and tensor.dtype and tensor.dtype.name == "float32")


def is_candidate(node: Node) -> bool:
    """Whether it computes in float32. An If, a Loop or a Scan keeps its types, and only its bodies change."""
    if node.bodies or node.op_type in ("Constant", "Shape", "Size"):
        return False
    return any(map(is_float32, node.outputs if node.op_type == "Cast" else (*node.inputs, *node.outputs)))


def form_of(node: Node) -> Form | str:
    """Return the float16 form of a candidate, or else why it has none."""
    opsets = {opset.domain: opset.version for opset in node.scope.graph.proto.opset_import}
    domain, tensors = node.proto.domain, [*node.needs, *node.outputs]
    if not all(tensor.type for tensor in tensors):
        return "the type of one of its tensors is unknown"
    if not all(tensor.dtype for tensor in tensors):
        return "it takes or gives a sequence, a map or an optional"
    if node.op_type == "Cast" and not domain:
        return Form((), node.outputs)
    slots = None if node.op_type in _QUANTISERS else slots_of(domain, node.op_type, opsets.get(domain, 1))
    given = {n: _at(slots.inputs, n) for n, tensor in enumerate(node.inputs) if slots and is_float32(tensor)}
    fixed = {slot.type_variable for n, slot in given.items() if (node.op_type, n) in _COORDINATES}
    changed = {slot.type_variable for slot in given.values() if slot.takes_float16} - fixed
    if not (slots and changed):
        return f"{node.op_type} has no float16 form"
    positions = {key: position for position, key in enumerate(node.proto.output)}
    made = {tensor: _at(slots.outputs, positions[tensor.key]) for tensor in filter(is_float32, node.outputs)}
    return Form(
        {position for position, slot in given.items() if slot.type_variable in changed},
        [tensor for tensor, slot in made.items() if slot.type_variable in changed],
    )


def _at(slots: Sequence[Slot], position: int) -> Slot:
    return slots[min(position, len(slots) - 1)]
