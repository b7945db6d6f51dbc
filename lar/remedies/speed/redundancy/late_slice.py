"""Layers that compute many rows, of which a Slice or Gather keeps a few."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import along, clone, sliced
from lar.remedies.speed.tools.convolution import BLOCK
from lar.remedies.speed.tools.kinds import ELEMENT_WISE, is_pure
from lar.remedies.speed.tools.operands import axes_of, made_by, operand
from lar.remedies.speed.tools.picks import Pick, pick_of
from lar.remedies.speed.tools.sizes import from_end, is_small, rank_of, same_size, size_at, sizes_of
from lar.remedies.tools.indices import END

_LONG_AXIS = 1024
"""What a free size counts for."""
_LAYERS = ("Conv", "Gemm", "MatMul")
_NORMALISATIONS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_REDUCTIONS = ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum")


class LateSlice(NodeRemedy):
    name = "late-slice"
    cause = "Layers compute all rows, such as those of all tokens, and only a part is used afterwards."
    cure = "The part is taken before those layers."
    order = 83  # After the fusions, whose patterns it would cut.
    op_types = ("Gather", "Slice")
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        fixed = pick_of(editor, node)
        pick = fixed or _listed_rows(node)
        if not pick or same_size(size_at(operand(node), pick.axis), 1):
            return None
        region = _region_before(editor, node, pick)
        has_layer = any(each.op_type in _LAYERS for each in region)
        is_fused = any(made_by(value, "Conv") for each in region for value in each.inputs)
        if not has_layer and (is_fused or not (region and fixed and _drops_most(operand(node), fixed))):
            return None
        parts: dict[tuple[ir.Value, int], ir.Value] = {}
        for each, axes in reversed(region.items()):
            inputs = list(each.inputs)
            for place, axis in axes.items():
                if (whole := operand(each, place), axis) not in parts and fixed:
                    parts[whole, axis] = sliced(editor, whole, axis, pick.start, pick.end, pick.step)
                elif (whole, axis) not in parts:
                    parts[whole, axis] = editor.op.Gather(whole, node.inputs[1], axis=axis)
                inputs[place] = parts[whole, axis]
            parts[each.outputs[0], pick.axis] = clone(editor, each, *inputs)
        part = parts[operand(node), pick.axis]
        return along(editor, "Squeeze", part, [pick.axis] if pick.drops_axis else [])


def _listed_rows(node: ir.Node) -> Pick | None:
    """Return the axis of a Gather with a list of indices, as a pick of all, unless it takes most anyway."""
    axis = from_end(node.attributes.get_int("axis", 0), operand(node))
    if node.op_type != "Gather" or axis is None or rank_of(operand(node, 1)) != 1:
        return None
    length, count = size_at(operand(node), axis), size_at(operand(node, 1), -1)
    if isinstance(length, int) and isinstance(count, int) and 2 * count > length:
        return None
    return Pick(axis, 0, END)


def _drops_most(whole: ir.Value, pick: Pick) -> bool:
    """Return whether so little of a large tensor is kept that even element-wise work is worth sparing."""
    length = size_at(whole, pick.axis)
    if not isinstance(length, int):
        length = _LONG_AXIS
    is_large = not is_small(whole) and whole.dtype is not None and whole.dtype.is_floating_point()
    return is_large and 2 * len(range(length)[pick.start : pick.end : pick.step]) <= length


def _region_before(editor: Editor, last: ir.Node, pick: Pick) -> dict[ir.Node, dict[int, int]]:
    """Return the nodes that need only compute the part, the last first, each with its inputs' axes to cut."""
    region, waiting = {last: {0: pick.axis}}, [operand(last)]
    while waiting:
        value = waiting.pop()
        node = value.producer()
        if node is None or node in region or node.graph is not last.graph or value.is_graph_output():
            continue
        if len(node.outputs) > 1 or not is_pure(node) or not node.inputs:
            continue
        if not all(region.get(each, {}).get(place) == pick.axis for each, place in value.uses()):
            continue
        if axes := _axes_to_cut(editor, node, pick):
            region[node] = axes
            waiting += (operand(node, place) for place in axes)
    del region[last]
    return region


def _axes_to_cut(editor: Editor, node: ir.Node, pick: Pick) -> dict[int, int]:
    """Return the places of the inputs whose part gives that of the result, each with the axis to cut."""
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    if node.op_type == "Gemm":
        place, is_transposed = (0, "transA") if pick.axis == -2 else (1, "transB")
        axes = {place: -3 - pick.axis if node.attributes.get_int(is_transposed) else pick.axis}
        if bias is None or same_size(size_at(bias, pick.axis), 1):
            return axes
        return axes | {2: pick.axis} if isinstance(size_at(bias, pick.axis), int) else {}
    if node.op_type == "Conv":
        kernel = sizes_of(operand(node, 1)) or []
        if pick.axis != 1 - len(kernel) or node.attributes.get_int("group", 1) > 1 or not kernel[0]:
            return {}
        kept = len(range(kernel[0])[pick.start : pick.end : pick.step])
        if not 0 < kept <= kernel[0] - 2 * BLOCK:  # Fewer channels may be there to fill a block.
            return {}
        return {1: pick.axis - 1, 2: -1} if bias else {1: pick.axis - 1}
    return dict.fromkeys(_inputs_to_cut(editor, node, pick) or (), pick.axis)


def _inputs_to_cut(editor: Editor, node: ir.Node, pick: Pick) -> list[int] | None:
    """Return the places of the inputs to cut, if the node keeps the axis where it is."""
    first = operand(node)
    if node.op_type == "MatMul":
        if any(value is None or (rank_of(value) or 0) < 2 for value in node.inputs):
            return None
        if pick.axis >= -2:
            return [0 if pick.axis == -2 else 1]
    elif node.op_type in (*_NORMALISATIONS, "LogSoftmax", "Softmax"):
        is_last_by_default = node.op_type in _NORMALISATIONS or editor.opset >= 13
        first_axis = from_end(node.attributes.get_int("axis", -1 if is_last_by_default else 1), first)
        if first_axis is None or pick.axis >= first_axis:
            return None
    elif node.op_type in _REDUCTIONS:
        axes = axes_of(editor, node, rank_of(first))
        if not axes or max(axes) >= 0 or pick.axis in axes:
            return None
        return [0] if node.attributes.get_int("keepdims", 1) else None
    elif node.op_type not in ELEMENT_WISE:
        return None
    return _broadcast_inputs(node, pick)


def _broadcast_inputs(node: ir.Node, pick: Pick) -> list[int] | None:
    given = {place: value for place, value in enumerate(node.inputs) if value is not None}
    sizes = {place: size_at(value, pick.axis) for place, value in given.items()}
    places = [place for place, size in sizes.items() if not same_size(size, 1)]
    widest = max(rank_of(value) or 0 for value in given.values())
    is_alone = len({given[place] for place in places}) <= 1
    if any(given[place].shape is None for place in places):  # It may lack the axis, if another has it.
        return places if is_alone and widest < -pick.axis else None
    # A free size may be one in some run, and then be broadcast.
    return places if pick.is_at_an_end or all(same_size(sizes[p], sizes[places[0]]) for p in places) else None
