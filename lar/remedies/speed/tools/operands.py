"""Reading what is known of a node's operands: their makers, scalars and axes."""

import math

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.sizes import rank_of, sizes_of

MAX_STEPS = 12


def is_standard(node: ir.Node | None, *op_types: str) -> bool:
    """Return whether the node is an operator of ONNX itself, and of one of the types if any are given."""
    return node is not None and not node.domain and (not op_types or node.op_type in op_types)


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Return the node that makes a value, if it is of one of these types."""
    maker = unchanged_source(value).producer() if value else None
    return maker if maker and is_standard(maker, *op_types) else None


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """Return an input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def all_inputs(node: ir.Node, count: int) -> list[ir.Value | None]:
    """Return the inputs of an operator that has so many, with None for each that the node leaves out."""
    return [*node.inputs, *[None] * count][:count]


def unchanged_source(value: ir.Value) -> ir.Value:
    """Return the value before any Identity, and before any Cast to the type that it has already."""
    while (node := value.producer()) and is_standard(node, "Cast", "Identity"):
        source = operand(node)
        if node.op_type == "Cast" and source.dtype != node.attributes.get_int("to"):
            break
        value = source
    return value


def scalar_of(value: ir.Value | None) -> float | None:
    """Return the number that a constant of one element holds. A larger weight is not read."""
    tensor = None if value is None else unchanged_source(value).const_value
    return None if tensor is None or tensor.size != 1 else float(tensor.numpy().item())


def axes_of(editor: Editor, node: ir.Node, rank: int | None) -> tuple[int, ...] | None:
    """Return the constant axes of a reduction or an Unsqueeze, sorted, and from the end if that is known."""
    given = editor.constant(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    if given is None:
        return None
    return tuple(sorted(int(axis - rank if rank and axis >= 0 else axis) for axis in given))


def order_of(transpose: ir.Node) -> list[int] | None:
    """Return a Transpose's permutation. Without one it reverses the axes."""
    if (given := transpose.attributes.get("perm")) is not None:
        return None if given.is_ref() else list(given.as_ints())
    return list(reversed(range(rank_of(operand(transpose)) or 0))) or None


def softmax_axis(editor: Editor, node: ir.Node) -> int:
    """Return the axis of a Softmax or LogSoftmax. Until opset 13 it takes all later ones too."""
    return node.attributes.get_int("axis", -1 if editor.opset >= 13 else 1)


def integer_of(value: ir.Value | None) -> int | None:
    number = number_of(value)
    return number if isinstance(number, int) else None


def number_of(value: ir.Value | None, depth: int = 0) -> float | None:
    """Return the one number that a value holds, also if that is worked out from fixed sizes."""
    if value is None or value.dtype is None or depth > MAX_STEPS:
        return None
    if value.const_value is not None:
        return value.const_value.numpy().item() if value.const_value.size == 1 else None
    if not (node := value.producer()) or not is_standard(node):
        return None
    if node.op_type in ("Gather", "Shape", "Slice"):
        return _picked_size(node)
    if node.op_type not in ("Cast", "Div", "Identity", "Reshape", "Sqrt", "Unsqueeze"):
        return None
    if (number := number_of(node.inputs[0], depth + 1)) is None:
        return None
    if node.op_type == "Sqrt":
        return math.sqrt(number) if number >= 0 else None
    if node.op_type == "Div":
        if not (divisor := number_of(node.inputs[1], depth + 1)):
            return None
        number /= divisor
    if value.dtype.is_floating_point():
        return float(number)
    return int(number) if value.dtype.is_integer() and math.isfinite(number) else None


def _picked_size(node: ir.Node) -> int | None:
    """Return the fixed size that a node picks from a shape, if it picks one."""
    shape = node if node.op_type == "Shape" else made_by(node.inputs[0], "Shape")
    if not (shape and (sizes := sizes_of(operand(shape)))):
        return None
    sizes = sizes[shape.attributes.get_int("start") : shape.attributes.get_int("end")]
    match node.op_type, [integer_of(value) for value in node.inputs[1:]]:
        case "Gather", [int(index)]:
            sizes = sizes[index:][:1]
        case "Slice", [int(start), int(end)] | [int(start), int(end), 0] | [int(start), int(end), 0, 1]:
            sizes = sizes[start:end]
        case "Gather" | "Slice", _:
            return None
    return sizes[0] if len(sizes) == 1 else None
