"""Work on each of the copies that an Expand, a Tile or a nearest Resize has just made."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import clone, sliced
from lar.remedies.speed.tools.kinds import ELEMENT_WISE, is_pure
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import is_small, product_of, rank_of, same_size, size_at
from lar.remedies.tools.indices import integers


class EarlyCopies(GraphRemedy):
    name = "early-copies"
    cause = "A tensor is repeated or enlarged, and the same work is then done on each copy."
    cure = "The work comes first, and its result is repeated."
    order = 83  # After the fusions, which look for the expanded masks.

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for repeat in editor.nodes("Expand", "Resize", "Tile"):
            if editor.opset < 11 or not _only_repeats(repeat) or not (steps := _steps_after(editor, repeat)):
                continue
            result, large = operand(repeat), repeat.outputs[0]
            for step in steps:
                inputs = [result if value is large else value for value in step.inputs]
                result, large = clone(editor, step, *inputs), step.outputs[0]
            settings = list(repeat.inputs[1:])
            if repeat.op_type == "Expand" and any(step.op_type == "MatMul" for step in steps):
                rows = sliced(editor, operand(repeat, 1), 0, 0, -1)
                settings = [editor.op.Concat(rows, integers(1), axis=0)]
            yield editor.replace(large, clone(editor, repeat, result, *settings))


def _only_repeats(node: ir.Node) -> bool:
    """Return whether a node makes a large tensor, all of whose elements are those of a smaller one."""
    source, result = operand(node), node.outputs[0]
    if source.const_value is not None or is_small(result):
        return False
    before, after = product_of(source.shape), product_of(result.shape)
    if before is not None and after is not None and after < 2 * before:
        return False
    crops = node.attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
    return node.attributes.get_string("mode", "nearest") == "nearest" and not crops


def _steps_after(editor: Editor, repeat: ir.Node) -> list[ir.Node]:
    """Return the chain of nodes that treat all copies alike."""
    steps, value = [], repeat.outputs[0]
    while (step := editor.only_reader(value)) and is_pure(step) and step.outputs[0].dtype == value.dtype:
        others = [each for each in step.inputs if each is not None and each is not value]
        if step.op_type == "MatMul":
            is_alike = step.inputs[1] in others and rank_of(others[0]) == 2 and _keeps_rows(editor, repeat)
        else:
            is_alike = step.op_type in ELEMENT_WISE and all(_is_alike(editor, repeat, v) for v in others)
        if not is_alike:
            break
        steps.append(step)
        value = step.outputs[0]
    return steps


def _is_alike(editor: Editor, repeat: ir.Node, other: ir.Value) -> bool:
    """Return whether an operand is one number, or one row that each copy of a row meets."""
    rank = rank_of(other)
    if rank is None or rank > (rank_of(operand(repeat)) or 0):
        return False
    return product_of(other.shape) == 1 or (rank == 1 and _keeps_rows(editor, repeat))


def _keeps_rows(editor: Editor, repeat: ir.Node) -> bool:
    """Return whether the last axis is not among those that are repeated."""
    if repeat.op_type == "Tile":
        counts = editor.constant(repeat.inputs[1])
        return counts is not None and counts[-1:].tolist() == [1]
    length = size_at(operand(repeat), -1)
    return repeat.op_type == "Expand" and isinstance(length, int) and not same_size(length, 1)
