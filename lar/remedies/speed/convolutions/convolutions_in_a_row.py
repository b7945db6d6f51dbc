"""Two convolutions with nothing between them that is not linear."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.convolution import Convolution, ConvSite, convolutions, site_behind
from lar.remedies.speed.tools.operands import operand


class ConvolutionsInARow(GraphRemedy):
    name = "convolutions-in-a-row"
    cause = "Two convolutions follow each other with nothing non-linear between them, and one of them is 1×1."
    cure = "They are multiplied out into one convolution, where that has fewer weights than the two."
    order = 61

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, _ in convolutions(editor):
            first = site_behind(editor, operand(node))
            if (
                first
                and (second := ConvSite.at(editor, node))
                and (both := _product(first.layer, second.layer))
            ):
                yield editor.replace(second.result, both.on(editor, first.source))


def _product(first: Convolution, second: Convolution) -> Convolution | None:
    if first.group > 1 or second.group > 1:
        return None
    # The second pads with zeros, where the product would see the first's bias.
    is_exact = second.is_pointwise or (first.is_pointwise and not (any(second.pads) and first.bias.any()))
    windowed = first if second.is_pointwise else second
    size = second.outputs * first.inputs * np.prod(windowed.kernel)
    if not is_exact or size > first.weight.size + second.weight.size:
        return None
    earlier = first.weight.reshape(first.outputs, first.inputs, -1).astype(np.float64)
    later = second.weight.reshape(second.outputs, second.inputs, -1).astype(np.float64)
    weight = np.tensordot(later, earlier, (1, 0)).swapaxes(1, 2).reshape(second.outputs, -1, *windowed.kernel)
    bias = second.bias + later.sum(axis=2) @ first.bias
    return replace(windowed, weight=weight.astype(first.weight.dtype), bias=bias)
