"""Reading what a Resize does."""

from typing import NamedTuple, Self

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.operands import all_inputs, is_standard, operand
from lar.remedies.speed.tools.sizes import same_size, size_of
from lar.tensors import Array


class Enlarging(NamedTuple):
    """A Resize whose pixels are weighted means, so that it can change places with a pointwise convolution."""

    node: ir.Node
    factors: tuple[int, int]

    @classmethod
    def of(cls, editor: Editor, large: ir.Value) -> Self | None:
        """Return the Resize that makes a picture, if one node alone reads that."""
        node = large.producer()
        if node is None or not editor.only_reader(large) or not (factors := enlargement(editor, node)):
            return None
        return cls(node, factors) if node.attributes.get_string("mode") != "cubic" else None

    @property
    def small(self) -> ir.Value:
        return operand(self.node)

    def on(self, editor: Editor, x: ir.Value) -> ir.Value:
        return clone(editor, self.node, x, *_resize_operands(editor, self.factors))


def enlargement(editor: Editor, node: ir.Node | None) -> tuple[int, int] | None:
    """Return the whole factors by which a Resize enlarges a picture's height and width, if that is all."""
    if node is None or not is_standard(node, "Resize") or not is_plain(node) or editor.opset < 11:
        return None
    policy = node.attributes.get_string("keep_aspect_ratio_policy", "stretch")
    if "axes" in node.attributes or policy != "stretch":
        return None
    if node.attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    scales = editor.constant(all_inputs(node, 4)[2])
    if scales is None or not scales.size:
        scales = _scales_of_sizes(node)
    if scales is None or len(scales) != 4:
        return None
    if (scales[:2] != 1).any() or (scales % 1).any() or scales.min() < 1:
        return None
    return (int(scales[2]), int(scales[3])) if scales.max() > 1 else None


def _scales_of_sizes(node: ir.Node) -> Array | None:
    """Return the ratios of the sizes after and before, if they are the same in every run."""
    x, result = operand(node), node.outputs[0]
    if x.shape is None or result.shape is None or len(x.shape) != 4:
        return None
    before, after = ([size_of(value, axis) for axis in (1, 2, 3)] for value in (x, result))
    if None in (*before, *after) or not same_size(x.shape[0], result.shape[0]):
        return None
    return np.array([1, *(np.array(after) / np.array(before))])


def repeated(editor: Editor, x: ir.Value, factors: tuple[int, int]) -> ir.Value:
    """Return a picture with each pixel repeated, as the engine's fast Resize does it. It needs opset 11."""
    fast = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return editor.op.Resize(x, *_resize_operands(editor, factors), **fast)


def _resize_operands(editor: Editor, factors: tuple[int, int]) -> tuple[Array | None, Array]:
    """Return the region of interest, which older opsets require, and the scales."""
    return np.zeros(0, np.float32) if editor.opset < 13 else None, np.array([1, 1, *factors], np.float32)
