"""Dense convolutions whose weights spell out groups, a dilation or a smaller kernel with zeros."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.convolution import BLOCK, Convolution, convolutions
from lar.remedies.speed.tools.operands import operand


class ZerosInKernels(GraphRemedy):
    name = "zeros-in-kernels"
    cause = "A convolution's weight is mostly zeros that stand for groups, a dilation or a smaller kernel."
    cure = "The convolution uses those settings instead, and its weight drops the zeros."
    order = 40

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, _ in convolutions(editor):
            layer = Convolution.of(editor, node)
            if layer is None or not layer.weight.size or layer.weight[0].all() or not layer.weight.any():
                continue
            if layer.group > 1 and max(layer.strides) > 2:  # Such are the transforms of Winograd's algorithm.
                continue
            lean = _grouped(layer)
            for axis in range(len(layer.kernel)):
                lean = _without_empty_taps(lean, axis)
            if 3 * lean.weight.size <= 2 * layer.weight.size:
                yield editor.replace(node.outputs[0], lean.on(editor, operand(node)))


def _grouped(layer: Convolution) -> Convolution:
    """Return the convolution with the most groups that the zeros allow, and that has a fast kernel."""
    outputs, inputs = layer.weight.shape[:2]
    if layer.group > 1:
        return layer
    written, read = np.nonzero(layer.weight.reshape(outputs, inputs, -1).any(-1))
    for group in range(min(outputs, inputs), 1, -1):
        fills_blocks = outputs % (group * BLOCK) == inputs % (group * BLOCK) == 0
        if not (fills_blocks or outputs == inputs == group):
            continue
        height, width = outputs // group, inputs // group
        if np.array_equal(written // height, read // width):
            blocks = layer.weight.reshape(group, height, group, width, *layer.kernel)
            weight = blocks[range(group), :, range(group)].reshape(outputs, width, *layer.kernel)
            return replace(layer, weight=weight, group=group)
    return layer


def _without_empty_taps(layer: Convolution, axis: int) -> Convolution:
    """Return the convolution without the places along one axis of its kernel where all weights are zero."""
    width, dilation, end_pad = layer.kernel[axis], layer.dilations[axis], axis + len(layer.kernel)
    used = np.flatnonzero(np.moveaxis(layer.weight, axis + 2, 0).reshape(width, -1).any(1))
    # The padding shrinks with the kernel, and cannot fall below nothing.
    first = min(int(used[0]), layer.pads[axis] // dilation)
    last = max(int(used[-1]), width - 1 - layer.pads[end_pad] // dilation)
    step = int(np.gcd.reduce([*used - first, last - first])) or 1
    pads, dilations = list(layer.pads), list(layer.dilations)
    pads[axis] -= first * dilation
    pads[end_pad] -= (width - 1 - last) * dilation
    dilations[axis] *= step
    weight = layer.weight.take(range(first, last + 1, step), axis + 2)
    return replace(layer, weight=weight, pads=tuple(pads), dilations=tuple(dilations))
