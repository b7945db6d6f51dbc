"""Blurs and other filters whose kernel is a column times a row."""

from collections.abc import Iterator

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.convolution import Convolution, convolutions
from lar.remedies.speed.tools.exact_values import needs_last_bit
from lar.remedies.speed.tools.operands import operand
from lar.tensors import Array

MIN_WIDTH = 5
ROUNDING = 4 * np.finfo(np.float32).eps


class SeparableFilter(GraphRemedy):
    name = "separable-filter"
    cause = "A large filter, such as a Gaussian blur, is applied in both directions at once."
    cure = "It is applied down the columns and then along the rows."
    order = 41

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            if len(shape) != 4 or shape[1] != 1 or min(shape[2:]) < MIN_WIDTH:
                continue
            if needs_last_bit(node.outputs[0]):
                continue
            layer = Convolution.of(editor, node)
            if layer is None or layer.weight.dtype != np.float32 or not (factors := _factors(layer.weight)):
                continue
            (top, left, bottom, right), strides, dilations = layer.pads, layer.strides, layer.dilations
            down = Convolution(
                factors[0], np.zeros(1), (strides[0], 1), (dilations[0], 1), (top, 0, bottom, 0), layer.group
            )
            across = Convolution(
                factors[1], layer.bias, (1, strides[1]), (1, dilations[1]), (0, left, 0, right), shape[0]
            )
            yield editor.replace(node.outputs[0], across.on(editor, down.on(editor, operand(node))))


def _factors(weight: Array) -> tuple[Array, Array] | None:
    """Return the column and the row of each filter, if their product gives each weight up to rounding."""
    filters, each = weight[:, 0].astype(np.float64), np.arange(len(weight))
    row, column = np.divmod(np.abs(filters).reshape(len(weight), -1).argmax(1), weight.shape[3])
    largest = filters[each, row, column]
    if not (largest.all() and np.isfinite(largest).all()):
        return None
    columns = (filters[each, :, column] / largest[:, None])[:, None, :, None]
    rows = filters[each, row][:, None, None, :]
    if not np.allclose(columns * rows, weight, rtol=ROUNDING, atol=0):
        return None
    return columns.astype(np.float32), rows.astype(np.float32)
