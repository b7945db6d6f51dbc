"""Operators that rearrange, join or repeat values."""

from lar.graph import Backward, Gradients
from lar_plugins.transform.train.rules.common import (
    attributes,
    axis_of,
    join,
    rank,
    reshape,
    shaped_like,
    total,
)
from lar_plugins.transform.train.rules.table import rule


@rule("Identity")
def identity(b: Backward) -> Gradients:
    return [b.grad]


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def view(b: Backward) -> Gradients:
    return [shaped_like(b, b.grad, b.inputs[0])]


@rule("Transpose")
def transpose(b: Backward) -> Gradients:
    order = b.node.attribute("perm")
    return [b("Transpose", b.grad, perm=order and [order.index(axis) for axis in range(len(order))])]


@rule("Expand")
def expand(b: Backward) -> Gradients:
    return [b.unbroadcast(b.grad, b.inputs[0])]


@rule("Concat")
def concat(b: Backward) -> Gradients:
    axis = axis_of(b, 0)
    sizes = join(b, *(b.shape(x, axis, axis + 1) for x in b.inputs))
    return b.several(len(b.inputs), "Split", b.grad, sizes, axis=axis)


@rule("Split")
def split(b: Backward) -> Gradients:
    return [b("Concat", *b.grads, axis=axis_of(b, 0))]


@rule("Tile")
def tile(b: Backward) -> Gradients:
    x, repeats = b.inputs
    axes = rank(b, x)
    pairs = [index for axis in range(axes) for index in (axis, axes + axis)]
    tiles = reshape(b, b.grad, b("Gather", join(b, repeats, b.shape(x)), pairs))
    return [total(b, tiles, range(0, 2 * axes, 2), keep=False)]


@rule("DepthToSpace")
def depth_to_space(b: Backward) -> Gradients:
    x, size = b.inputs[0], b.node.attribute("blocksize")
    height, width = b.shape(x, 2, 3), b.shape(x, 3, 4)
    blocks = reshape(b, b.grad, b.shape(b.outputs[0], 0, 2), height, [size], width, [size])
    order = [0, 1, 3, 5, 2, 4] if b.node.attribute("mode") == b"CRD" else [0, 3, 5, 1, 2, 4]
    return [shaped_like(b, b("Transpose", blocks, perm=order), x)]


@rule("SpaceToDepth")
def space_to_depth(b: Backward) -> Gradients:
    return [b("DepthToSpace", b.grad, **attributes(b))]


@rule("Trilu")
def triangle(b: Backward) -> Gradients:
    return [b("Trilu", b.grad, *b.inputs[1:], **attributes(b))]
