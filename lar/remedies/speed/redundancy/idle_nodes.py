"""Nodes that hand on their input."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.operands import operand, scalar_of
from lar.remedies.speed.tools.sizes import FEW_ELEMENTS, from_end, rank_of, same_shape, same_size, size_at
from lar.remedies.tools.indices import LEAST_END
from lar.remedies.tools.ir_graphs import is_read

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


class IdleNodes(NodeRemedy):
    name = "idle-nodes"
    cause = "Nodes copy a tensor without changing it, such as a Mul by one or a Slice of everything."
    cure = "They are gone."
    order = 24
    op_types = (
        *_NEUTRAL, "Cast", "Concat", "Dropout", "Expand", "Identity", "Max", "Mean", "Min", "Pad", "Reshape",
        "Slice", "Sum", "Tile", "Transpose",
    )  # fmt: skip

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        if node.op_type in _NEUTRAL:
            return _beside_neutral(editor, node)
        if node.op_type == "Identity" and node.outputs[0].is_graph_output():
            return None
        return node.inputs[0] if _is_idle(editor, node) else None


def _is_idle(editor: Editor, node: ir.Node) -> bool:
    source, result = operand(node), node.outputs[0]
    setting = editor.constant(node.inputs[1]) if node.op_type in ("Pad", "Tile") and node.inputs[1:] else None
    match node.op_type:
        case "Cast":
            return source.dtype == node.attributes.get_int("to")
        case "Dropout":
            is_training = any(value and scalar_of(value) != 0 for value in node.inputs[2:])
            drops = is_training and scalar_of(node.inputs[1]) != 0
            return not drops and not any(map(is_read, node.outputs[1:]))
        case "Expand" | "Reshape":
            return same_shape(source, result)
        case "Pad":
            pads = node.attributes.get_ints("pads") if setting is None else setting.tolist()
            return pads is not None and not any(pads)
        case "Tile":
            return setting is not None and bool((setting == 1).all())
        case "Slice":
            return _takes_everything(editor, node)
        case "Transpose":
            order = node.attributes.get_ints("perm")
            return order is not None and list(order) == sorted(order)
    return len(node.inputs) == 1


def _takes_everything(editor: Editor, node: ir.Node) -> bool:
    given = [editor.constant(value) for value in node.inputs[1:]]
    if not given or any(value and each is None for value, each in zip(node.inputs[1:], given, strict=True)):
        return False
    starts, ends, axes, steps = (*given, None, None)[:4]
    if starts is None or ends is None or starts.any() or (steps is not None and (steps != 1).any()):
        return False
    for axis, end in zip(range(len(ends)) if axes is None else axes.tolist(), ends.tolist(), strict=True):
        place = from_end(axis, operand(node))
        size = None if place is None else size_at(operand(node), place)
        if end < (size if isinstance(size, int) else LEAST_END):
            return False
    return True


def _beside_neutral(editor: Editor, node: ir.Node) -> ir.Value | None:
    """Return the operand whose partner changes neither its values nor its shape."""
    for place in (1, 0) if node.op_type in ("Add", "Mul") else (1,):
        kept, values = operand(node, 1 - place), editor.constant(node.inputs[place])
        if values is None or values.ndim > (rank_of(kept) or 0):
            continue
        sizes = enumerate(values.shape, -values.ndim)
        if not all(size == 1 or same_size(size, size_at(kept, axis)) for axis, size in sizes):
            continue
        if all((part == _NEUTRAL[node.op_type]).all() for part in (values.flat[:FEW_ELEMENTS], values)):
            return kept
    return None
