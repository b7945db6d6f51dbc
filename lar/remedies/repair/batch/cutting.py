"""The rules for Concat, Split and Slice, which may cut the batch's axis between whole batches."""

from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.repair.batch.alignment import follow_terms, spread_input
from lar.remedies.repair.batch.axes import Terms, axes_of
from lar.remedies.repair.batch.flow import BatchFlow
from lar.remedies.repair.batch.growth import Growth
from lar.remedies.repair.batch.places import Entangled, Place, grown
from lar.remedies.tools.indices import END, integers


def concat(flow: BatchFlow, node: ir.Node) -> None:
    after = flow.shape(node.outputs[0])
    axis = node.attributes.get_int("axis", 0) % len(after)
    batched = [(flow.shape(value), place) for value in node.inputs if (place := flow.place(value))]
    if all(place.axis != axis for _, place in batched):
        term = [None if each == axis else each for each in range(len(after))]
        follow_terms(flow, node, Terms(dict.fromkeys(range(len(node.inputs)), term), [term]))
        return
    inner = flow.inner(*batched[0])
    if any(place.axis != axis or flow.inner(shape, place) != inner for shape, place in batched):
        raise Entangled(node, "joins parts that have the batch in different places")
    for index, value in enumerate(node.inputs):
        if not flow.place(value) and (size := flow.shape(value)[axis]):
            spread_input(flow, node, index, Place(axis, _blocks(flow, node, size, inner)))
    flow.put(node.outputs[0], Place(axis, _blocks(flow, node, after[axis], inner)))


def split(flow: BatchFlow, node: ir.Node) -> None:
    before, source = flow.shape(node.inputs[0]), flow.place(node.inputs[0])
    if not source or source.axis != node.attributes.get_int("axis", 0) % len(before):
        _keep_axes(flow, node)
        return
    for part in node.outputs:
        size = flow.shape(part)[source.axis]
        flow.put(part, Place(source.axis, _blocks(flow, node, size, flow.inner(before, source))))
    if "split" in node.attributes:
        flow.editor.reaches_opset(13)
    if any(node.inputs[1:]):
        flow.change_input(node, 1, lambda grow, sizes: grow.scaled(sizes, 0, 1))


def slice_(flow: BatchFlow, node: ir.Node) -> None:
    before, source = flow.shape(node.inputs[0]), flow.place(node.inputs[0])
    starts, ends = (_entries(flow, node, name, index) for index, name in ((1, "starts"), (2, "ends")))
    count = len(starts) if starts is not None else flow.shape(node.inputs[1])[0]
    axes = [axis % len(before) for axis in axes_of(flow, node, 3) or range(count)]
    if not source or source.axis not in axes or any(map(flow.place, node.inputs[1:])):
        _keep_axes(flow, node)
        return
    position, size = axes.index(source.axis), before[source.axis]
    steps = _entries(flow, node, "steps", 4) or [1] * count
    if starts is None or ends is None or steps[position] != 1:
        raise Entangled(node, "picks some of the items of a batch")
    start, end, _ = slice(starts[position], ends[position]).indices(size)
    inner = flow.inner(before, source)
    first, last = (_blocks(flow, node, bound, inner) for bound in (start, end))
    if last <= first:
        raise Entangled(node, "picks some of the items of a batch")
    flow.put(node.outputs[0], Place(source.axis, last - first))
    if "starts" not in node.attributes:
        bounds = [flow.sizes.grown(value) for value in node.inputs[1:3]]
        taken = range(grown(before, source)[source.axis])[
            slice(*(b[position] for b in bounds if b is not None))
        ]
        if taken == range(*(grown((bound,), Place(0))[0] for bound in (start, end))):
            flow.trust(node, 1)
            flow.trust(node, 2)
            return
    elif start == 0 and ends[position] > np.iinfo(np.int32).max // 2:
        return
    flow.editor.reaches_opset(10)

    def bound(grow: Growth, given: ir.Value, blocks: int) -> Any:
        if blocks in (0, source.outer):
            return grow.with_entry(given, position, count, integers(END if blocks else 0))
        block = grow.op.Div(grow.size(node.inputs[0], source.axis), integers(source.outer))
        return grow.with_entry(given, position, count, grow.op.Mul(block, integers(blocks)))

    flow.change_input(node, 1, lambda grow, given: bound(grow, given, first))
    flow.change_input(node, 2, lambda grow, given: bound(grow, given, last))
    for index, value in enumerate(node.inputs[3:], 3):
        if value and value.dtype != ir.DataType.INT64:  # All four must have one type.
            flow.change_input(node, index, Growth.wide)


def _keep_axes(flow: BatchFlow, node: ir.Node) -> None:
    term = range(len(flow.shape(node.inputs[0])))
    follow_terms(flow, node, Terms({0: term}, [term] * len(node.outputs)))


def _entries(flow: BatchFlow, node: ir.Node, name: str, index: int) -> list[int] | None:
    if name in node.attributes:
        return list(node.attributes[name].as_ints())
    known = flow.sizes.measured(node.inputs[index]) if index < len(node.inputs) else None
    return None if known is None else known.tolist()


def _blocks(flow: BatchFlow, node: ir.Node, size: int, inner: int) -> int:
    """Return how many times a length holds the whole batch."""
    blocks, rest = divmod(size, inner * flow.batch)
    if rest:
        raise Entangled(node, "cuts across the items of a batch")
    return blocks
