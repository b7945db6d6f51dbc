"""A ConvTranspose that does not enlarge its input."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.convolution import Convolution
from lar.remedies.speed.tools.operands import operand


class TransposedWithoutStride(GraphRemedy):
    name = "transposed-without-stride"
    cause = "A ConvTranspose with a stride of 1 is an ordinary convolution, but misses the fast kernels."
    cure = "It becomes a Conv with the kernel reversed."
    order = 55

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("ConvTranspose"):
            layer = Convolution.of(editor, node, "ConvTranspose")
            if (
                layer is None
                or set(layer.strides) != {1}
                or any(node.attributes.get_ints("output_padding", []))
            ):
                continue
            reach = (np.array(layer.kernel) - 1) * layer.dilations
            pads = np.tile(reach, 2) - layer.pads
            if pads.min() >= 0:
                grouped = layer.weight.reshape(layer.group, -1, *layer.weight.shape[1:]).swapaxes(1, 2)
                weight = grouped.reshape(layer.outputs, -1, *layer.kernel)
                weight = np.flip(weight, tuple(range(2, weight.ndim))).copy()
                layer = replace(layer, weight=weight, pads=tuple(pads.tolist()))
                yield editor.replace(node.outputs[0], layer.on(editor, operand(node)))
