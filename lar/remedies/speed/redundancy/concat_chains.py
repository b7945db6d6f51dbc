"""Concats of Concats."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.operands import is_standard
from lar.remedies.speed.tools.sizes import from_end, is_small


class ConcatChains(GraphRemedy):
    name = "concat-chains"
    cause = "A tensor grows through a chain of Concats, each of which copies all that came before."
    cure = "One Concat joins all the parts."
    order = 40

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Concat"):
            if is_small(node.outputs[0]) or _is_link(editor, node.outputs[0]):
                continue
            parts, waiting = [], list(reversed(node.inputs))
            while waiting:
                part = waiting.pop()
                if part and (maker := part.producer()) and _is_link(editor, part):
                    waiting += reversed(maker.inputs)
                else:
                    parts.append(part)
            if parts != list(node.inputs):
                yield editor.replace(node.outputs[0], clone(editor, node, *parts))


def _is_link(editor: Editor, value: ir.Value) -> bool:
    """Return whether a value only leads from one Concat to another along the same axis."""
    ends = value.producer(), editor.only_reader(value)
    axes = [end.attributes.get_int("axis", 0) for end in ends if end and is_standard(end, "Concat")]
    if len(axes) < 2 or len(value.uses()) > 1:
        return False
    return axes[0] == axes[1] or from_end(axes[0], value) == from_end(axes[1], value) is not None
