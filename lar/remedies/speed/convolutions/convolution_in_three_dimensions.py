"""Convolutions of volumes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import sliced, transposed
from lar.remedies.speed.tools.convolution import Convolution, ConvSite, convolutions
from lar.remedies.tools.indices import END, integers

_DEPTH_FIRST = [0, 2, 1, 3, 4]


class ConvolutionInThreeDimensions(GraphRemedy):
    name = "convolution-in-three-dimensions"
    cause = "The engine's fast kernels for convolutions take only two dimensions, and these have three."
    cure = "The planes of the volume become a batch for 2D convolutions, or the rows of one picture."
    order = 62

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            site = ConvSite.at(editor, node) if len(shape) == 5 and shape[2:] != (1, 1, 1) else None
            if site and site.layer.weight.dtype == np.float32 and editor.reaches_opset(11):
                rewrite = _along_depth if _keeps_planes(site.layer) else _by_planes
                yield editor.replace(site.result, rewrite(editor, site.layer, site.source))


def _keeps_planes(layer: Convolution) -> bool:
    """Return whether a kernel reaches only along the depth, as the temporal half of a video's layer does."""
    return layer.kernel[1:] == layer.strides[1:] == (1, 1) and not any(layer.pads[1:3] + layer.pads[4:])


def _along_depth(editor: Editor, layer: Convolution, x: ir.Value) -> ir.Value:
    """Return one 2D convolution, in whose picture each plane is a row."""
    op, pads = editor.op, (layer.pads[0], 0, layer.pads[3], 0)
    flat = Convolution(
        layer.weight[..., 0], layer.bias, layer.strides[:2], layer.dilations[:2], pads, layer.group
    )
    plane = sliced(editor, op.Shape(x), 0, 3, 5)
    rows = op.Reshape(x, op.Concat(integers(0, 0, 0), op.ReduceProd(plane), axis=0))
    return op.Reshape(flat.on(editor, rows), op.Concat(integers(0, 0, 0), plane, axis=0))


def _by_planes(editor: Editor, layer: Convolution, x: ir.Value) -> ir.Value:
    op, (front, top, left, back, bottom, right) = editor.op, layer.pads
    volume = transposed(editor, x, _DEPTH_FIRST)
    if front or back:
        volume = op.Pad(volume, integers(0, front, 0, 0, 0, 0, back, 0, 0, 0))
    flat = replace(
        layer, strides=layer.strides[1:], dilations=layer.dilations[1:], pads=(top, left, bottom, right)
    )
    batched = op.Concat(integers(-1), op.Gather(op.Shape(x), integers(1, 3, 4)), axis=0)
    total, reach = None, (layer.kernel[0] - 1) * layer.dilations[0]
    for tap in range(layer.kernel[0]):
        start = tap * layer.dilations[0]
        planes = sliced(editor, volume, 1, start, start - reach or END, layer.strides[0])
        plane = replace(
            flat, weight=layer.weight[:, :, tap].copy(), bias=layer.bias if tap == 0 else 0 * layer.bias
        )
        result = plane.on(editor, op.Reshape(planes, batched))
        total = result if total is None else op.Add(total, result)
    leading = op.Gather(op.Shape(planes), integers(0, 1))
    shape = op.Concat(leading, op.Gather(op.Shape(total), integers(1, 2, 3)), axis=0)
    return transposed(editor, op.Reshape(total, shape), _DEPTH_FIRST)
