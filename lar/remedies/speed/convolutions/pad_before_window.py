"""A Pad before an operator that has pads of its own."""

import math

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.operands import all_inputs, made_by, scalar_of
from lar.tensors import Array


class PadBeforeWindow(NodeRemedy):
    name = "pad-before-window"
    cause = "A Pad copies a whole tensor for a convolution or a MaxPool that can pad by itself."
    cure = "The padding becomes theirs."
    op_types = ("Conv", "MaxPool")
    order = 45

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        pad, attributes = made_by(node.inputs[0], "Pad"), node.attributes
        if pad is None or not (is_plain(node) and is_plain(pad)) or attributes.get_int("ceil_mode", 0) == 1:
            return None
        added = _spatial_pads(editor, pad, filling=0 if node.op_type == "Conv" else -math.inf)
        if added is None or attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
            return None
        pads = added + attributes.get_ints("pads", [0] * len(added))
        if node.op_type == "MaxPool":  # Each of its windows must hold a real value.
            is_dilated = set(attributes.get_ints("dilations", [1])) != {1}
            if is_dilated or (pads >= np.tile(attributes["kernel_shape"].as_ints(), 2)).any():
                return None
        return clone(editor, node, pad.inputs[0], *node.inputs[1:], pads=pads.tolist(), auto_pad="NOTSET")


def _spatial_pads(editor: Editor, pad: ir.Node, filling: float) -> Array | None:
    """Return what a Pad adds around the spatial axes, if it adds nothing else and fills it with this."""
    _, listed, value, axes = all_inputs(pad, 4)
    given = editor.constant(listed) if listed else pad.attributes.get_ints("pads")
    filled = scalar_of(value) if value else pad.attributes.get_float("value", 0.0)
    if (
        given is None
        or axes
        or filled != filling
        or pad.attributes.get_string("mode", "constant") != "constant"
    ):
        return None
    sides = np.reshape(given, (2, -1))
    return None if sides[:, :2].any() or sides.min() < 0 else sides[:, 2:].ravel()
