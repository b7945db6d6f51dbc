"""Results that a loop appends to a list or to a growing tensor, as scripted Python does."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.loops.bodies import LoopBody, loop_bodies
from lar.remedies.speed.tools.building import transposed
from lar.remedies.speed.tools.operands import is_standard, made_by, operand
from lar.remedies.speed.tools.sizes import rank_of, sizes_of
from lar.remedies.tools.indices import integers
from lar.remedies.tools.ir_graphs import has_references, is_read


class GrowingResults(GraphRemedy):
    name = "growing-results"
    cause = "A loop appends each trip's result to a sequence or a tensor, and so copies what it has so far."
    cure = "The results are a scan output."
    order = 11  # What is then carried unchanged goes next.

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for body in loop_bodies(editor):
            if body.is_scan or editor.opset < 11 or len(body.loop.outputs) != len(body.graph.outputs) - 1:
                continue
            for state in range(body.states):
                if (append := _append(editor, body, state)) and (join := _join(editor, body, state, append)):
                    yield _collect(editor, body, state, append, join)


def _append(editor: Editor, body: LoopBody, state: int) -> ir.Node | None:
    """Return the node that adds a piece to the end of a carried value, if the body does no more with it."""
    taken = body.graph.inputs[body.first_state + state]
    returned = body.graph.outputs[body.first_result + state]
    node = editor.only_reader(taken)
    if not node or node is not returned.producer() or not is_standard(node, "Concat", "SequenceInsert"):
        return None
    if len(node.inputs) != 2 or node.inputs[1] is taken or list(body.graph.outputs).count(returned) > 1:
        return None
    is_wanted = is_read(body.loop.outputs[state]) and not returned.uses()
    return node if is_wanted and operand(node, 1).dtype is not None else None


def _join(editor: Editor, body: LoopBody, state: int, append: ir.Node) -> ir.Node | None:
    """Return the node that says how the pieces are joined, if they all have one shape."""
    piece, join = operand(append, 1), append
    if append.op_type == "SequenceInsert":
        reader = editor.only_reader(body.loop.outputs[state])
        is_new = made_by(body.loop.inputs[body.first_state + state], "SequenceEmpty")
        if not (is_new and reader and is_standard(reader, "ConcatFromSequence")):
            return None
        join = reader
    if has_references(join):
        return None
    if join.attributes.get_int("new_axis"):  # It would fail on pieces of different shapes.
        return join if join.attributes.get_int("axis") == 0 or rank_of(piece) is not None else None
    return join if all(sizes_of(piece) or [None]) else None


def _collect(editor: Editor, body: LoopBody, state: int, append: ir.Node, join: ir.Node) -> Change:
    """Hand a carried value on as it is, and join the pieces after the loop."""
    loop, graph, piece = body.loop, body.graph, operand(append, 1)
    assert loop.graph is not None
    graph.outputs[body.first_result + state] = _body_output(editor, append, operand(append))
    graph.outputs.append(_body_output(editor, append, piece))
    loop.resize_outputs(len(loop.outputs) + 1)
    stack = loop.outputs[-1]
    stack.name = f"{graph.outputs[-1].name}_of_all_trips"
    whole = _joined(editor, stack, piece, join)
    if join is append:
        initial = operand(loop, body.first_state + state)
        whole = editor.op.Concat(initial, whole, axis=join.attributes.get_int("axis"))
        editor.put_before(loop, whole)
        first_reader = stack.consumers()[0]
        editor.replace(loop.outputs[state], whole)
        loop.graph.insert_before(first_reader, loop)
    else:
        editor.replace(join.outputs[0], whole)
    return Change([loop.name or "", *editor.remove(append).nodes])


def _body_output(editor: Editor, place: ir.Node, value: ir.Value) -> ir.Value:
    output = editor.put_before(place, editor.op.Identity(value))
    output.type, output.shape = value.type, value.shape
    return output


def _joined(editor: Editor, stack: ir.Value, piece: ir.Value, join: ir.Node) -> ir.Value:
    """Return the pieces along the axis of a join, from a tensor that has them along its first."""
    sizes, is_new_axis = [size or 0 for size in sizes_of(piece) or []], join.attributes.get_int("new_axis", 0)
    axis = join.attributes.get_int("axis", 0) % (len(sizes) + is_new_axis)
    order = [*range(1, axis + 1), 0, *range(axis + 1, len(sizes) + 1)]
    if is_new_axis:
        return transposed(editor, stack, order)
    if axis:  # After no trip at all, the stack may have any rank.
        stack = transposed(editor, editor.op.Reshape(stack, integers(-1, *sizes)), order)
    return editor.op.Reshape(stack, integers(*sizes[:axis], -1, *sizes[axis + 1 :]))
