"""ScatterND and GatherND at fixed places, which is how exporters write `x[:, a:b] = y`."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.building import END, integers, made, sliced
from lar.remedies.speed.constants.evaluation import KnownValues
from lar.remedies.speed.operands import operand, sizes_of
from lar.remedies.speed.sizes import product_of
from lar.tensors import Array

_COMBINATIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


class FixedCoordinates(GraphRemedy):
    name = "fixed-coordinates"
    cause = "A ScatterND or GatherND works out the same coordinates for each element in each run."
    cure = "A block is assigned by Slice and Concat, and other elements are gathered by their offsets."
    order = 50

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        nodes = list(editor.nodes("GatherND", "ScatterND"))
        if not nodes:
            return
        known = KnownValues(editor)
        for node in nodes:
            sizes = sizes_of(operand(node)) or []
            if node.graph is None or not (sizes and product_of(sizes)) or operand(node) in known:
                continue
            if node.attributes.get_int("batch_dims") or (places := known.value_of(operand(node, 1))) is None:
                continue
            shape = [size or 0 for size in sizes]
            bounds = integers(shape[: places.shape[-1]])
            if not places.size or ((places < -bounds) | (places >= bounds)).any():
                continue
            rewrite = _gathered if node.op_type == "GatherND" else _assigned
            if (new := rewrite(editor, node, shape, places % bounds)) is not None:
                yield editor.replace(node.outputs[0], new)


def _gathered(editor: Editor, node: ir.Node, shape: Sequence[int], places: Array) -> ir.Value:
    depth = places.shape[-1]
    offsets = np.asarray(np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), shape[:depth]), np.int64)
    flat = made(editor, "Reshape", operand(node), integers([-1, *shape[depth:]]))
    if depth < len(shape):
        return made(editor, "Gather", flat, offsets)
    elements = made(editor, "GatherElements", flat, offsets.ravel())
    return made(editor, "Reshape", elements, integers(offsets.shape))


def _assigned(editor: Editor, node: ir.Node, shape: Sequence[int], places: Array) -> ir.Value | None:
    """Return the result of a ScatterND whose places fill a block, in order."""
    rows = places.reshape(-1, places.shape[-1])
    starts, extents = rows[0].tolist(), (rows[-1] - rows[0] + 1).tolist()
    if min(extents) < 1 or product_of(extents) != len(rows):
        return None
    if not np.array_equal(rows - starts, np.indices(extents).reshape(len(extents), -1).T):
        return None
    cuts = [
        (axis, start, start + extents[axis])
        for axis, start in enumerate(starts)
        if extents[axis] < shape[axis]
    ]
    # Each entry is the part of the one before that the block lies in.
    parts = [operand(node)]
    for axis, start, end in cuts[:-1]:
        parts.append(sliced(editor, parts[-1], axis, start, end))
    block = made(editor, "Reshape", operand(node, 2), integers([*extents, *shape[len(extents) :]]))
    if combination := _COMBINATIONS.get(node.attributes.get_string("reduction", "none")):
        block = made(editor, combination, sliced(editor, parts[-1], *cuts[-1]) if cuts else parts[0], block)
    for (axis, start, end), around in reversed(list(zip(cuts, parts, strict=False))):
        before = [sliced(editor, around, axis, 0, start)] if start else []
        after = [sliced(editor, around, axis, end, END)] if end < shape[axis] else []
        block = made(editor, "Concat", *before, block, *after, axis=axis)
    return block
