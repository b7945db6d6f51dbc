"""Which of a node's float32 tensors become float16 if the node does."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lar.experiment.kernels import Formal, formals_of
from lar.graph import Node, Tensor

INDIFFERENT = frozenset({"Cast", "Shape", "Size"})
"""These operators take their input in whichever type it has."""
_ONLY_FLOAT32 = frozenset({"BitCast", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"})
_COORDINATES = {("Resize", 1), ("Upsample", 1), ("GridSample", 1), ("RoiAlign", 1)}
"""The inputs that say where to read, for which float16 has too few digits."""


class Form(NamedTuple):
    inputs: Collection[int]
    """The positions of the inputs that become float16."""
    outputs: Collection[Tensor]


def is_float32(tensor: Tensor | None) -> bool:
    return bool(tensor and tensor.dtype and tensor.dtype.name == "float32")


def is_candidate(node: Node) -> bool:
    """Return whether it computes in float32. Of an If, a Loop or a Scan, only the bodies change."""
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
    formals = (
        None if node.op_type in _ONLY_FLOAT32 else formals_of(domain, node.op_type, opsets.get(domain, 1))
    )
    given = {
        n: _at(formals.inputs, n) for n, tensor in enumerate(node.inputs) if formals and is_float32(tensor)
    }
    fixed = {formal.type_variable for n, formal in given.items() if (node.op_type, n) in _COORDINATES}
    changed = {formal.type_variable for formal in given.values() if formal.takes_float16} - fixed
    if not (formals and changed):
        return f"{node.op_type} has no float16 form"
    positions = {key: position for position, key in enumerate(node.proto.output)}
    made = {
        tensor: _at(formals.outputs, positions[tensor.key]) for tensor in filter(is_float32, node.outputs)
    }
    bound = {_at(formals.inputs, n).type_variable for n, tensor in enumerate(node.inputs) if tensor}
    if any(formal.takes_float16 and formal.type_variable not in bound for formal in made.values()):
        return "the types of its inputs do not settle those of its outputs"
    return Form(
        {position for position, formal in given.items() if formal.type_variable in changed},
        [tensor for tensor, formal in made.items() if formal.type_variable in changed],
    )


def _at(formals: Sequence[Formal], position: int) -> Formal:
    return formals[min(position, len(formals) - 1)]
