"""Reading which channels a Split or a Slice takes."""

from typing import NamedTuple

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.kinds import is_pure
from lar.remedies.speed.tools.operands import is_standard, operand
from lar.remedies.speed.tools.sizes import size_of


class ChannelRange(NamedTuple):
    whole: ir.Value
    start: int
    end: int
    channels: int
    """How many the whole tensor has."""


def channel_range(editor: Editor, part: ir.Value) -> ChannelRange | None:
    """Return the channels that a value is of another tensor, if it is all of those and nothing else."""
    node = part.producer()
    if node is None or not is_standard(node, "Slice", "Split") or not is_pure(node):
        return None
    whole = operand(node)
    if not (channels := size_of(whole, 1)) or whole.shape is None:
        return None
    axes = (1, 1 - len(whole.shape))
    if node.op_type == "Split":
        sizes = [size for value in node.outputs if (size := size_of(value, 1))]
        if node.attributes.get_int("axis", 0) not in axes or len(sizes) < len(node.outputs):
            return None
        index = list(node.outputs).index(part)
        return ChannelRange(whole, sum(sizes[:index]), sum(sizes[: index + 1]), channels)
    constants = [editor.constant(value) for value in node.inputs[1:]]
    numbers = [int(each.item()) for each in constants if each is not None and each.size == 1]
    if len(numbers) < max(3, len(constants)) or numbers[2] not in axes or numbers[3:] not in ([], [1]):
        return None
    start, end, _ = slice(*numbers[:2]).indices(channels)
    return ChannelRange(whole, start, end, channels) if start < end else None
