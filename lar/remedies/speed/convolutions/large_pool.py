"""Pools whose large windows overlap."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.convolution import explicit_pads
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import size_of


class LargePool(GraphRemedy):
    name = "large-pool"
    cause = "A pool with large, overlapping windows reads each value many times."
    cure = "It pools along one axis, and then along the other."
    order = 55

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in filter(is_plain, editor.nodes("AveragePool", "MaxPool")):
            attributes = node.attributes
            kernel = tuple(attributes.get_ints("kernel_shape", []))
            is_dilated = set(attributes.get_ints("dilations", [1])) != {1}
            if len(kernel) != 2 or is_dilated or attributes.get_int("ceil_mode", 0) == 1:
                continue
            (height, width), (down, across) = kernel, attributes.get_ints("strides", [1, 1])
            pads = explicit_pads(node, kernel, (down, across), (1, 1))
            if pads is None or height * width < 2 * (height * across + width):
                continue
            if size_of(node.outputs[0], 3) == 1:  # The window covers the picture, and overlaps no other.
                continue
            top, left, bottom, right = pads
            result = operand(node)
            for window in (
                {"kernel_shape": [height, 1], "strides": [down, 1], "pads": [top, 0, bottom, 0]},
                {"kernel_shape": [1, width], "strides": [1, across], "pads": [0, left, 0, right]},
            ):
                result = clone(editor, node, result, auto_pad="NOTSET", **window)
            yield editor.replace(node.outputs[0], result)
