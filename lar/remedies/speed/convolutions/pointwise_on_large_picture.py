"""A pointwise convolution on the larger side of a Resize or an average pool."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.resizing import Enlarging
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.convolution import ConvSite, convolutions
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.speed.tools.operands import is_standard


class PointwiseOnLargePicture(GraphRemedy):
    name = "pointwise-on-large-picture"
    cause = "A 1×1 convolution runs right after a picture is enlarged, or right before it is averaged."
    cure = "The two change places, so that the convolution works on the smaller picture."
    order = 61

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            site = ConvSite.at(editor, node) if shape[2:] == (1, 1) else None
            if site is None or not site.layer.is_pointwise or site.layer.group > 1:
                continue
            if enlarging := Enlarging.of(editor, site.source):
                yield editor.replace(
                    site.result, enlarging.on(editor, site.layer.on(editor, enlarging.small))
                )
            elif (pool := editor.only_reader(site.result)) and _is_shrinking_average(pool):
                yield editor.replace(pool.outputs[0], site.layer.on(editor, clone(editor, pool, site.source)))


def _is_shrinking_average(node: ir.Node) -> bool:
    if not is_standard(node, "AveragePool", "GlobalAveragePool") or not is_plain(node):
        return False
    attributes = node.attributes
    is_padded = (
        any(attributes.get_ints("pads", [])) or attributes.get_string("auto_pad", "NOTSET") != "NOTSET"
    )
    if attributes.get_int("count_include_pad", 0) and (is_padded or attributes.get_int("ceil_mode", 0)):
        return False  # The zeros would have no bias.
    return node.op_type == "GlobalAveragePool" or max(attributes.get_ints("strides", [1])) > 1
