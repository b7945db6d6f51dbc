"""Winograd's algorithm along one axis, in the engine's own convolutions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import ceil
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.phases import interleaved, with_item
from lar.remedies.speed.tools.convolution import Convolution, ConvSite, convolutions
from lar.remedies.speed.tools.sizes import size_of
from lar.remedies.tools.indices import integers
from lar.tensors import Array

_TILE = 4
"""How many neighbouring results are computed together. Larger tiles would lose digits."""
_POINTS = (1, 0, -1, 2, -0.5, 0.5, -2)
"""Where the polynomials are evaluated, besides at infinity. Powers of 2 keep the transforms exact."""
_OVERHEAD = 100
"""What it costs to transform a value of the input or of the result, in products."""
_MAX_WEIGHTS = 1 << 23


class Tiling(NamedTuple):
    saving: float
    """The products that are saved for each position."""
    axis: int
    width: int
    """The kernel is cut into pieces of this width."""


class Winograd(GraphRemedy):
    name = "winograd"
    cause = "A wide convolution computes each position from scratch, though neighbours share most inputs."
    cure = "Winograd's algorithm makes four neighbours with half the products, from up to twice the weights."
    order = 70
    undoes_conversion = True  # A conversion is there to make the weights smaller.

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            if len(shape) != 4 or max(shape[2:]) < 3 or min(shape[:2]) < 32 or np.prod(shape) > _MAX_WEIGHTS:
                continue
            site = ConvSite.at(editor, node)
            if site is None or site.layer.group > 1 or site.layer.weight.dtype != np.float32:
                continue
            saving, axis, width = max(_tilings(site), key=lambda each: each.saving, default=Tiling(0, 0, 0))
            is_worth_it = saving > _OVERHEAD * (site.layer.inputs + site.layer.outputs)
            if is_worth_it and not _is_transformed(editor, site.source) and editor.reaches_opset(10):
                yield editor.replace(site.result, _by_tiles(editor, site, axis, width))


def _tilings(site: ConvSite) -> Iterator[Tiling]:
    layer = site.layer
    for axis, size in enumerate(layer.kernel):
        length = size_of(site.result, 2 + axis) or 64
        if layer.strides[axis] == layer.dilations[axis] == 1 and size >= 3 and length > _TILE:
            width = size if size <= 5 else _TILE  # Pieces as wide as a tile all read the same transforms.
            products = ceil(size / width) * (_TILE + width - 1) * ceil(length / _TILE) / length
            yield Tiling(layer.weight.size * (1 - products / size), axis, width)
            return  # Rows come first, as they are cheaper to interleave.


def _is_transformed(editor: Editor, value: ir.Value) -> bool:
    """Return whether this remedy has made the tensor. A second transform would lose more digits."""
    layer = Convolution.of(editor, value.producer())
    return layer is not None and layer.group > 1 and _TILE in layer.strides and min(layer.kernel) == 1


def _by_tiles(editor: Editor, site: ConvSite, axis: int, width: int) -> ir.Value:
    of_input, of_kernel, of_result = _transforms(width)
    products = [
        _multiplier(site.layer, axis, of_kernel[point], has_bias=point == 0).on(
            editor, _input_transform(site.layer, axis, of_input[point]).on(editor, site.source)
        )
        for point in range(len(of_input))
    ]
    op, stacked = editor.op, editor.op.Concat(*products, axis=1)
    area = op.ReduceProd(op.Gather(op.Shape(stacked), integers(2, 3)))
    shape = op.Add(op.Mul(area, integers(0, 0, site.layer.outputs)), integers(0, len(products), 0))
    phases = op.MatMul(of_result.astype(np.float32), op.Reshape(stacked, shape))
    return interleaved(editor, phases, stacked, site, axis, _TILE)


def _input_transform(layer: Convolution, axis: int, row: Array) -> Convolution:
    """Return the depthwise convolution that gives one weighted sum of each tile's inputs."""
    size, width = layer.kernel[axis], len(row) - _TILE + 1
    filling = -size % width + _TILE - 1
    pads = with_item(
        with_item((0, 0, 0, 0), axis, layer.pads[axis]), 2 + axis, layer.pads[2 + axis] + filling
    )
    weight = np.tile(row.astype(np.float32), (layer.inputs, 1)).reshape(
        -1, 1, *with_item((1, 1), axis, len(row))
    )
    return Convolution(
        weight, np.zeros(layer.inputs), with_item((1, 1), axis, _TILE), (1, 1), pads, layer.inputs
    )


def _multiplier(layer: Convolution, axis: int, row: Array, *, has_bias: bool) -> Convolution:
    """Return the convolution by one weighted sum of each piece of the kernel."""
    taps = np.moveaxis(layer.weight, 2 + axis, -1)
    taps = np.pad(taps, [(0, 0)] * 3 + [(0, -taps.shape[-1] % len(row))])
    weight = np.moveaxis((taps.reshape(-1, len(row)) @ row).reshape(*taps.shape[:3], -1), -1, 2 + axis)
    return replace(
        layer,
        weight=weight.astype(np.float32, order="C"),
        bias=layer.bias if has_bias else np.zeros_like(layer.bias),  # The first point adds to every result.
        pads=with_item(with_item(layer.pads, axis, 0), 2 + axis, 0),
    )


@cache
def _transforms(width: int) -> tuple[Array, Array, Array]:
    """Return the matrices B, G and A of Toom and Cook: a tile's results are A((Gw) * (Bx))."""
    count = _TILE + width - 1
    points = np.array(_POINTS[: count - 1], np.float64)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Moving the denominators of the interpolation to the kernel's side leaves B exact in float32.
    scales = np.append((points[:, None] - points + np.eye(count - 1)).prod(axis=1), 1)[:, None]
    of_input = np.round(np.linalg.inv(evaluation(count)).T * scales, 9)
    return of_input, evaluation(width) / scales, evaluation(_TILE).T
