"""Convolutions of a picture that is one column wide."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import transposed
from lar.remedies.speed.tools.convolution import ConvSite, convolutions
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import rank_of, size_of


class ConvolutionDownAColumn(GraphRemedy):
    name = "convolution-down-a-column"
    cause = "A convolution works on a picture of one column, and the engine's kernels run along rows."
    cure = "It works on the same values as one row."
    order = 62

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        columns = [(node, shape) for node, shape in convolutions(editor) if _is_column(operand(node))]
        if all(shape[2] == 1 for _, shape in columns):  # A pointwise kernel is as fast either way.
            return
        for node, _ in columns:
            site = ConvSite.at(editor, node)
            if site is None or any(site.layer.pads[1::2]):
                continue
            layer, (top, _, bottom, _) = site.layer, site.layer.pads
            turned = replace(
                layer,
                weight=layer.weight.swapaxes(2, 3),
                strides=layer.strides[::-1],
                dilations=layer.dilations[::-1],
                pads=(0, top, 0, bottom),
            )
            # The engine cancels the Transposes between two such convolutions.
            row = turned.on(editor, transposed(editor, site.source, [0, 1, 3, 2]))
            yield editor.replace(site.result, transposed(editor, row, [0, 1, 3, 2]))


def _is_column(x: ir.Value) -> bool:
    return rank_of(x) == 4 and size_of(x, 3) == 1 != size_of(x, 2)
