"""Constant scales and shifts of a layer's result."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.scales.layers import LAYERS, LinearLayer
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.scaling import scaling_after


class ScaleAfterLayer(GraphRemedy):
    name = "scale-after-layer"
    cause = (
        "The result of a convolution or a linear layer is scaled or shifted by constants in further passes."
    )
    cure = "The constants are folded into the layer's weight and bias."
    order = 60

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes(*LAYERS):
            if (layer := LinearLayer.of(node)) is None:
                continue
            channels = layer.axis, layer.rank, layer.outputs
            run = scaling_after(editor, node.outputs[0], *channels)
            is_own_bias = node.op_type == "MatMul" and [step.op_type for step in run.nodes] == ["Add"]
            if not run.nodes or is_own_bias or (constants := run.per_channel(*channels)) is None:
                continue
            if weights := layer.with_scaled_result(editor, *constants):
                yield editor.replace(run.result, layer.on(editor, operand(node), *weights))
