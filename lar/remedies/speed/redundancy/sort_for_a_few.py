"""A sort of which only the beginning is used."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import clone, clone_outputs
from lar.remedies.speed.tools.operands import made_by, operand, scalar_of
from lar.remedies.speed.tools.picks import pick_of
from lar.remedies.speed.tools.sizes import from_end
from lar.remedies.tools.indices import integers
from lar.remedies.tools.ir_graphs import is_read


class SortForAFew(GraphRemedy):
    name = "sort-for-a-few"
    cause = "A TopK sorts many elements, of which only the first few are used."
    cure = "It finds only those."
    order = 40

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("TopK"):
            if len(node.inputs) < 2 or not (needed := _needed(editor, node)):
                continue
            count, limit = operand(node, 1), made_by(node.inputs[1], "Min")
            bounds = [scalar_of(value) for value in (limit.inputs if limit else [count])]
            if any(bound is not None and bound <= needed for bound in bounds):
                continue
            if count.const_value is not None:
                fewer = editor.store(integers(needed))
            elif editor.opset >= 12:
                fewer = editor.op.Min(count, integers(needed))
            else:
                continue
            for old, new in zip(
                node.outputs, clone_outputs(editor, node, [node.inputs[0], fewer]), strict=True
            ):
                if is_read(old):
                    # The readers are made anew, as the shorter results cannot stand for the old ones.
                    for reader in old.consumers():
                        part = clone(editor, reader, new, *reader.inputs[1:])
                        yield editor.replace(reader.outputs[0], part)


def _needed(editor: Editor, node: ir.Node) -> int | None:
    """Return how many of the sorted elements are read, if that is fixed."""
    axis, ends = from_end(node.attributes.get_int("axis", -1), operand(node)), []
    if not node.attributes.get_int("sorted", 1) or any(value.is_graph_output() for value in node.outputs):
        return None
    for reader in (reader for value in node.outputs for reader in value.consumers()):
        pick = pick_of(editor, reader)
        if not pick or pick.axis != axis or min(pick.start, pick.end, pick.step) < 0:
            return None
        if reader.graph is not node.graph:
            return None
        ends.append(pick.end)
    return max(ends, default=None)
