"""What a graph's structure tells: each node's float16 form, the masks, and the index arithmetic."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from onnx import numpy_helper

from lar.experiment.kernels import Formal, formals_of
from lar.experiment.ranges import ValueRange
from lar.graph import Graph, Node, Scope, Tensor, read_stored
from lar.inputs import names

INDIFFERENT = frozenset({"Cast", "Shape", "Size"})
"""These operators take their input in whichever type it has."""
_ONLY_FLOAT32 = frozenset({"BitCast", "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"})
_COORDINATES = {("Resize", 1), ("Upsample", 1), ("GridSample", 1), ("RoiAlign", 1)}
"""The inputs that say where to read, for which float16 has too few digits."""
FLOAT16_MAX = 65504.0
LEAST_NORMAL = 2.0**-14
"""Below it, float16 loses digits, and some devices give 0."""

_CARRY_MASKS = frozenset(
    """Add Cast CastLike Clip Concat ConstantOfShape Expand Flatten Gather GatherND Identity Max Min Mul Pad
    Reshape ScatterElements ScatterND Slice Split Squeeze Sub Sum Tile Transpose Trilu Unsqueeze Where
    """.split()  # noqa: SIM905
)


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
    opset = opsets.get(domain, 1)
    if not all(tensor.type for tensor in tensors):
        return "the type of one of its tensors is unknown"
    if not all(tensor.dtype for tensor in tensors):
        return "it takes or gives a sequence, a map or an optional"
    if node.op_type == "Cast" and not domain:
        return Form((), node.outputs)
    # An operator of ai.onnx.ml has its weights in attributes, whose type its input must have.
    is_barred = node.op_type in _ONLY_FLOAT32 or domain == "ai.onnx.ml"
    if is_barred or not (formals := formals_of(domain, node.op_type, opset)):
        return f"{node.op_type} has no float16 form"
    given = {n: _at(formals.inputs, n) for n, tensor in enumerate(node.inputs) if is_float32(tensor)}
    fixed = {formal.type_variable for n, formal in given.items() if (node.op_type, n) in _COORDINATES}
    changed = {formal.type_variable for formal in given.values() if formal.takes_float16} - fixed
    if not changed:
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


def stored_span(tensor: Tensor) -> ValueRange:
    ends = [(float(chunk.min()), float(chunk.max())) for chunk in read_stored(tensor) if chunk.size]
    return ValueRange(min([0, *(low for low, _ in ends)]), max([0, *(high for _, high in ends)]))


def is_matrix(tensor: Tensor) -> bool:
    """Return whether it is a stored table, matrix or filter, as opposed to a scalar or a vector."""
    shape = tensor.stored_shape or ()
    return tensor.is_fixed and sum(size > 1 for size in shape) > 1


def is_square(tensor: Tensor) -> bool:
    """Return whether it is a square or a higher power, which needs the headroom twice over."""
    node = tensor.producer
    if not (node and node.op_type in ("Mul", "Pow") and (second := node.inputs[1])):
        return False
    if node.op_type == "Mul":
        return second is node.inputs[0]
    return second.is_fixed and all((chunk >= 2).all() for chunk in read_stored(second))


def find_masks(graph: Graph, stored: dict[Tensor, ValueRange]) -> set[Tensor]:
    """Return the tensors that may hold a huge negative value which stands for "not here".

    That goes by the constants, as the examples may have had nothing to mask.
    """
    masks = {tensor for tensor, span in stored.items() if span.low <= -FLOAT16_MAX < -span.high}
    masks |= {t for t in graph.main.given if t.kind == "input" and is_float32(t) and names.is_mask(t.name)}
    for node in _in_order_of_results(graph.main):
        if node.op_type == "If":
            for body in node.bodies:
                masks |= {ours for ours, its in zip(node.outputs, body.outputs, strict=False) if its in masks}
        elif node.op_type in _CARRY_MASKS and (_fills_with_mask(node) or not masks.isdisjoint(node.needs)):
            masks.update(filter(is_float32, node.outputs))
    return masks


def find_index_arithmetic(graph: Graph) -> set[Node]:
    """Return the nodes that compute with sizes, positions and masks alone, and the constants behind them.

    float16 cannot count past 2,048, which no example need show.
    """
    data = {tensor for tensor in graph.tensors.values() if _is_data(tensor)}
    counted = {t for t in graph.tensors.values() if t.kind in ("input", "argument") and t not in data}
    found: set[Node] = set()
    for node in _in_order_of_results(graph.main):
        sources = [t for body in node.bodies for t in body.outputs] or node.needs
        if node.op_type in ("Shape", "Size"):
            counted.update(node.outputs)
        elif node.is_random or not data.isdisjoint(sources) or _looks_up(node):
            data.update(node.outputs)
        elif not counted.isdisjoint(sources):
            counted.update(node.outputs)
            found.add(node)
    for node in reversed(graph.nodes):
        readers = [reader for tensor in node.outputs for reader in tensor.consumers]
        is_constant = data.isdisjoint(node.outputs) and counted.isdisjoint(node.outputs)
        if is_constant and (not found.isdisjoint(readers) or not all(map(is_float32, node.outputs))):
            found.add(node)
    return found


def _in_order_of_results(scope: Scope) -> Iterator[Node]:
    """Yield the nodes in an order in which each comes after those of its subgraphs."""
    for node in scope.nodes:
        for body in node.bodies:
            yield from _in_order_of_results(body)
        yield node


def _is_data(tensor: Tensor) -> bool:
    """Return whether it holds floats, or narrow integers such as pixels. Ids and sizes are wide ones."""
    dtype = tensor.dtype
    if tensor.kind in ("input", "argument"):
        return dtype is None or dtype.kind == "float" or (dtype.kind == "integer" and dtype.bits <= 16)
    return is_matrix(tensor) and (
        tensor.is_float or bool(dtype and dtype.kind == "integer" and dtype.bits <= 8)
    )


def _looks_up(node: Node) -> bool:
    table = node.inputs[0] if node.op_type.startswith("Gather") else None
    return bool(table and table.is_fixed and table.is_float)


def _fills_with_mask(node: Node) -> bool:
    value = node.attribute("value") if node.op_type == "ConstantOfShape" else None
    return value is not None and float(numpy_helper.to_array(value).min()) <= -FLOAT16_MAX
