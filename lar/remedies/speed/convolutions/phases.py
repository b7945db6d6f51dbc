"""Putting in order the results of a 2D convolution that has computed neighbouring positions as channels."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.building import sliced
from lar.remedies.speed.tools.convolution import ConvSite
from lar.remedies.speed.tools.sizes import size_of
from lar.remedies.tools.indices import integers


def with_item(items: tuple[int, ...], index: int, item: int) -> tuple[int, ...]:
    return (*items[:index], item, *items[index + 1 :])


def interleaved(
    editor: Editor, packed: ir.Value, sized: ir.Value, site: ConvSite, axis: int, phases: int
) -> ir.Value:
    """Return a site's result from its phases along a spatial axis.

    `packed` has the elements of [N, phases, channels, H, W], where N, H and W are the sizes of `sized`.
    """
    op, sizes, channels = editor.op, editor.op.Shape(sized), site.layer.outputs
    kept = op.Mul(op.Gather(sizes, integers(0, 0, 0, 2, 3)), integers(1, 0, 0, 1, 1))
    apart = op.Reshape(packed, op.Add(kept, integers(0, phases, channels, 0, 0)))
    ordered = op.Transpose(apart, perm=[0, 2, 3, 4, 1] if axis else [0, 2, 3, 1, 4])
    grown = op.Mul(sizes, integers(*with_item((1, 0, 1, 1), 2 + axis, phases)))
    spread = op.Reshape(ordered, op.Add(grown, integers(0, channels, 0, 0)))
    return _cut_to_length(editor, spread, site, axis, phases)


def _cut_to_length(editor: Editor, spread: ir.Value, site: ConvSite, axis: int, phases: int) -> ir.Value:
    """Drop the positions that only fill the last set of phases, and that the site's result does not have."""
    if length := size_of(site.result, 2 + axis):
        return sliced(editor, spread, 2 + axis, 0, length) if length % phases else spread
    op, layer = editor.op, site.layer
    stride, size = layer.strides[axis], op.Gather(op.Shape(site.source), integers(2 + axis))
    margin = layer.pads[axis] + layer.pads[2 + axis] - layer.kernel[axis] + stride
    end = op.Div(op.Add(size, integers(margin)), integers(stride))
    return editor.op.Slice(spread, integers(0), end, integers(2 + axis))
