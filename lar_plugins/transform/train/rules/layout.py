"""Operators that rearrange, join, repeat, pick, place or interpolate elements."""

from lar.graph import Backward, Gradients, Operand, Ref
from lar_plugins.transform.train.rules.common import (
    RULES,
    attributes,
    axis_of,
    back_along,
    count,
    counting,
    identity_matrix,
    integers,
    join,
    rank,
    reshape,
    rule,
    scatter_add,
    shaped_like,
    total,
)

RULES.update(
    Identity=lambda b: [b.grad],
    Expand=lambda b: [b.unbroadcast(b.grad, b.inputs[0])],
    Split=lambda b: [b("Concat", *b.grads, axis=axis_of(b, 0))],
    SpaceToDepth=lambda b: [b("DepthToSpace", b.grad, **attributes(b))],
    Trilu=lambda b: [b("Trilu", b.grad, *b.inputs[1:], **attributes(b))],
)


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def view(b: Backward) -> Gradients:
    return [shaped_like(b, b.grad, b.inputs[0])]


@rule("Transpose")
def transpose(b: Backward) -> Gradients:
    order = b.node.attribute("perm")
    return [b("Transpose", b.grad, perm=order and [order.index(axis) for axis in range(len(order))])]


@rule("Concat")
def concat(b: Backward) -> Gradients:
    axis = axis_of(b, 0)
    sizes = join(b, *(b.shape(x, axis, axis + 1) for x in b.inputs))
    return b.several(len(b.inputs), "Split", b.grad, sizes, axis=axis)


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


@rule("Gather")
def gather(b: Backward) -> Gradients:
    x, indices = b.inputs
    axis = axis_of(b, 0)
    rows = reshape(b, b.grad, b.shape(x, 0, axis), count(b, indices), b.shape(x, axis + 1))
    places = b("Reshape", indices, [-1] + [1] * (rank(b, x) - axis - 1))
    return [scatter_add(b, b.shape(x), b("Expand", places, b.shape(rows)), rows, axis)]


@rule("GatherElements")
def gather_elements(b: Backward) -> Gradients:
    x, indices = b.inputs
    return [scatter_add(b, b.shape(x), indices, b.grad, axis_of(b, 0))]


@rule("TopK")
def top_k(b: Backward) -> Gradients:
    return [scatter_add(b, b.shape(b.inputs[0]), b.outputs[1], b.grad, axis_of(b, -1))]


@rule("GatherND", "Compress")
def picked(b: Backward) -> Gradients:
    return [_put_back(b, *b.inputs[1:])]


@rule("Slice")
def sliced(b: Backward) -> Gradients:
    x, y = b.inputs[0], b.outputs[0]
    steps = integers(b, b.inputs[4]) if b.has(4) else [1]
    if steps is None or set(steps) != {1}:
        return picked(b)
    starts = b.cast(b.inputs[1], "int64")
    axes = b.cast(b.inputs[3], "int64") if b.has(3) else counting(b, b.shape(starts))
    sizes, kept = b("Gather", b.shape(x), axes), b("Gather", b.shape(y), axes)
    before = b("Min", b("Max", b("Where", b("Less", starts, 0), b("Add", starts, sizes), starts), 0), sizes)
    return [b("Pad", b.grad, join(b, before, b("Sub", b("Sub", sizes, kept), before)), 0, axes)]


@rule("Pad")
def pad(b: Backward) -> Gradients:
    if b.node.attribute("mode", b"constant") != b"constant":
        return [_put_back(b, b.inputs[1], 0, *b.inputs[3:])]
    inner = b("Pad", b.grad, b("Neg", b.inputs[1]), 0, *b.inputs[3:])
    if not b.has(2):
        return [inner]
    border = b("Sub", b("ReduceSum", b.grad, keepdims=0), b("ReduceSum", inner, keepdims=0))
    return [inner, None, shaped_like(b, border, b.inputs[2])]


@rule("ScatterND", "ScatterElements")
def scatter(b: Backward) -> Gradients:
    _, indices, updates = b.inputs
    reduction = b.node.attribute("reduction", b"none").decode()
    if reduction not in ("none", "add"):
        raise NotImplementedError(f"no rule for the reduction {reduction}")
    where = {"axis": axis_of(b, 0)} if b.node.op_type == "ScatterElements" else {}
    zeros = b("Expand", b.constant(0, updates.dtype), b.shape(updates))
    kept = b.grad if reduction == "add" else b(b.node.op_type, b.grad, indices, zeros, **where)
    return [kept, None, b(b.node.op_type.replace("Scatter", "Gather"), b.grad, indices, **where)]


@rule("Resize")
def resize(b: Backward) -> Gradients:
    """Apply the weights that resizing an identity matrix shows. Each mode is linear along each axis."""
    x, y, settings = b.inputs[0], b.outputs[0], attributes(b)
    mode = settings.get("coordinate_transformation_mode", b"").decode()
    if mode.startswith("tf_"):
        raise NotImplementedError(f"no rule for the mode {mode}")
    if settings.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        raise NotImplementedError("no rule for keep_aspect_ratio_policy")
    grad, axes, absent = b.grad, rank(b, x), Ref("", "")
    known = b.known(b.inputs[2]) if b.has(2) else None
    for number, given in enumerate(settings.pop("axes", range(axes))):
        axis = given % axes
        size = b.shape(x, axis, axis + 1)
        if b.has(3):
            if b.dims(x)[axis] is not None and b.dims(x)[axis] == b.dims(y)[axis]:
                continue
            extent = [absent, join(b, [1, 1], size, b.shape(y, axis, axis + 1))]
        elif known is not None and known[number] == 1:
            continue
        else:
            extent = [join(b, b.constant([1, 1, 1], "float32"), b("Gather", b.inputs[2], [number]))]
        image = b("Unsqueeze", identity_matrix(b, size, "float32"), [0, 1])
        matrix = b("Squeeze", b("Resize", image, absent, *extent, **settings), [0, 1])
        grad = back_along(b, grad, axes, axis, b.cast(matrix, grad.dtype))
    return [grad]


def _put_back(b: Backward, *arguments: Operand) -> Ref:
    """Put the gradient where each output came from, which the node shows when it is run on positions."""
    x = b.inputs[0]
    positions = shaped_like(b, counting(b, count(b, x)), x)
    sources = b(b.node.op_type, positions, *arguments, **attributes(b))
    flat = scatter_add(b, count(b, x), b("Reshape", sources, [-1]), b("Reshape", b.grad, [-1]))
    return shaped_like(b, flat, x)
