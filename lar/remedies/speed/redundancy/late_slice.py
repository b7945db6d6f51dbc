"""Layers that compute many rows, of which a Slice or Gather keeps a few."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.building import along, copied, sliced
from lar.remedies.speed.kinds import ELEMENT_WISE, is_pure
from lar.remedies.speed.node_remedy import NodeRemedy
from lar.remedies.speed.operands import axes_of, operand, rank_of
from lar.remedies.speed.redundancy.picks import Pick, pick_of
from lar.remedies.speed.sizes import from_end, same_size, size_at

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
        pick = pick_of(editor, node)
        if not pick or same_size(size_at(operand(node), pick.axis), 1):
            return None
        region = _region_before(editor, node, pick)
        if not any(each.op_type == "MatMul" for each in region):
            return None
        parts: dict[ir.Value, ir.Value] = {}
        for each, places in reversed(region.items()):
            inputs = list(each.inputs)
            for place in places:
                if (whole := operand(each, place)) not in parts:
                    parts[whole] = sliced(editor, whole, pick.axis, pick.start, pick.end, pick.step)
                inputs[place] = parts[whole]
            parts[each.outputs[0]] = copied(editor, each, inputs)[0]
        return along(editor, "Squeeze", parts[operand(node)], [pick.axis] if pick.drops_axis else [])


def _region_before(editor: Editor, last: ir.Node, pick: Pick) -> dict[ir.Node, list[int]]:
    """Return the nodes that need only compute the part, the last first, each with the inputs to cut."""
    region, waiting = {last: [0]}, [operand(last)]
    while waiting:
        value = waiting.pop()
        node = value.producer()
        if node is None or node in region or node.graph is not last.graph or value.is_graph_output():
            continue
        if len(node.outputs) > 1 or not all(place in region.get(each, ()) for each, place in value.uses()):
            continue
        if places := _inputs_to_cut(editor, node, pick):
            region[node] = places
            waiting += (operand(node, place) for place in places)
    del region[last]
    return region


def _inputs_to_cut(editor: Editor, node: ir.Node, pick: Pick) -> list[int] | None:
    """Return the places of the inputs whose part gives that of the result, if the node works so."""
    if not is_pure(node) or not node.inputs:
        return None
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
