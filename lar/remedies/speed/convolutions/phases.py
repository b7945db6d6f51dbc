"""Putting in order the results of a 2D convolution that has computed neighbouring positions as channels."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.convolutions.detour import sliced
from lar.remedies.speed.convolutions.layer import Site, size_of
from lar.tensors import Array


def with_item(items: tuple[int, ...], index: int, item: int) -> tuple[int, ...]:
    return (*items[:index], item, *items[index + 1 :])


def interleaved(editor: Editor, packed: ir.Value, channels: int, axis: int, phases: int) -> ir.Value:
    """Turn [N, channels × phases, H, W] into [N, channels, H, W], with a spatial axis `phases` times as long."""
    op, sizes = editor.op, editor.op.Shape(packed)
    kept = op.Mul(op.Gather(sizes, _ints([0, 0, 0, 2, 3])), _ints([1, 0, 0, 1, 1]))
    apart = op.Reshape(packed, op.Add(kept, _ints([0, channels, phases, 0, 0])))
    ordered = op.Transpose(apart, perm=[0, 1, 3, 4, 2] if axis else [0, 1, 3, 2, 4])
    grown = op.Mul(sizes, _ints(with_item((1, 0, 1, 1), 2 + axis, phases)))
    result: ir.Value = op.Reshape(ordered, op.Add(grown, _ints([0, channels, 0, 0])))
    return result


def cut_to_length(editor: Editor, spread: ir.Value, site: Site, axis: int, phases: int) -> ir.Value:
    """Drop the positions that only fill the last set of phases, and that the site's result does not have."""
    if length := size_of(site.result, 2 + axis):
        return sliced(editor, spread, 2 + axis, length) if length % phases else spread
    op, layer = editor.op, site.layer
    stride, size = layer.strides[axis], op.Gather(op.Shape(site.source), _ints([2 + axis]))
    margin = layer.pads[axis] + layer.pads[2 + axis] - layer.kernel[axis] + stride
    return sliced(editor, spread, 2 + axis, op.Div(op.Add(size, _ints([margin])), _ints([stride])))


def _ints(items: Sequence[int]) -> Array:
    return np.array(items, np.int64)
