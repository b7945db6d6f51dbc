"""The rules for Gather and its kin. An index into the batch's axis is moved to the item that it is for."""

from typing import Any

import numpy as np
import onnx_ir as ir

from lar.remedies.repair.batch.alignment import follow_terms, spread_input
from lar.remedies.repair.batch.axes import Terms
from lar.remedies.repair.batch.flow import BatchFlow
from lar.remedies.repair.batch.growth import Growth, one_hot
from lar.remedies.repair.batch.places import Entangled, Place, Shape
from lar.remedies.repair.batch.reshaping import pick_axes, place_after_dropping, rearranged
from lar.remedies.tools.indices import integers

PICKS = "picks some of the items of a batch"


def gather(flow: BatchFlow, node: ir.Node) -> None:
    data, indices = node.inputs[:2]
    shape, source, picks = flow.shape(data), flow.place(data), flow.shape(indices)
    axis = node.attributes.get_int("axis", node.attributes.get_int("gather_axis", 0)) % len(shape)
    if source is None or source.axis != axis:
        if source and flow.place(indices):
            _gather_per_item(flow, node, axis)
            return
        picked = [f"pick {each}" for each in range(len(picks))]
        result = [*range(axis), *picked, *range(axis + 1, len(shape))]
        follow_terms(flow, node, Terms({0: range(len(shape)), 1: picked}, [result]))
    elif picks:
        place = _relocate(flow, node, picks, source)
        flow.put(node.outputs[0], Place(axis + place.axis, place.outer))
    elif flow.batch > 1:
        raise Entangled(node, PICKS)
    elif shape[axis] == 1:
        pick_axes(flow, node, [each for each in range(len(shape)) if each != axis])
    else:
        _gather_row(flow, node, source)


def gather_nd(flow: BatchFlow, node: ir.Node) -> None:
    shape, source, picks = flow.shape(node.inputs[0]), flow.place(node.inputs[0]), flow.shape(node.inputs[1])
    shared = node.attributes.get_int("batch_dims", 0)
    if source and shared <= source.axis < shared + picks[-1]:
        flow.put(node.outputs[0], _relocate(flow, node, picks, source, coordinate=source.axis - shared))
        return
    picked = [*range(shared), *(f"pick {each}" for each in range(shared, len(picks) - 1))]
    result = [*picked, *range(shared + picks[-1], len(shape))]
    follow_terms(flow, node, Terms({0: range(len(shape)), 1: [*picked, None]}, [result]))


def scatter_nd(flow: BatchFlow, node: ir.Node) -> None:
    data, indices, updates = node.inputs
    shape, picks = flow.shape(data), flow.shape(indices)
    source, given = flow.place(data), flow.place(updates)
    is_indexed = source.axis < picks[-1] if source else not given or given.axis < len(picks) - 1
    if not is_indexed:
        rest = range(picks[-1], len(shape))
        terms = {0: range(len(shape)), 2: [*[None] * (len(picks) - 1), *rest]}
        follow_terms(flow, node, Terms(dict(terms), [range(len(shape))]))
        return
    if source is None:
        own = [Place(axis) for axis in range(picks[-1]) if shape[axis] == flow.batch]
        if not own:
            raise Entangled(node, "writes all items into one tensor")
        source = flow.choose(node.outputs[0], own)
        spread_input(flow, node, 0, source)
    place = _relocate(flow, node, picks, source, coordinate=source.axis, wanted=given)
    if given is None:
        spread_input(flow, node, 2, place)
    flow.put(node.outputs[0], source)


def _relocate(
    flow: BatchFlow,
    node: ir.Node,
    picks: Shape,
    source: Place,
    *,
    coordinate: int | None = None,
    wanted: Place | None = None,
) -> Place:
    """Plan to move a node's indices into the batch's axis, and return the batch's place among them."""
    place, listed = flow.place(node.inputs[1]), len(picks) - (coordinate is not None)
    if place is None:
        own = [Place(axis) for axis in range(listed) if picks[axis] == flow.batch]
        place = wanted or (flow.choose(node.outputs[0], own) if own else Place(0))
        if place.axis >= listed or picks[place.axis] % (flow.batch * place.outer):
            raise Entangled(node, PICKS)
        _require_own_items(flow, node, place, source, coordinate)
        flow.change_input(node, 1, lambda grow, indices: grow.spread(indices, picks, place))
    elif place.axis >= listed or wanted not in (None, place):
        raise Entangled(node)
    shape = flow.shape(node.inputs[0])

    def moved(grow: Growth, indices: ir.Value) -> Any:
        items = grow.unsqueezed(grow.items_along(indices, picks, place), range(1, len(picks) - place.axis))
        new = _moved_index(grow, node.inputs[0], shape, source, grow.wide(indices), items)
        if coordinate is None:
            return new
        chosen = one_hot(coordinate, picks[-1])
        return grow.op.Add(grow.op.Mul(indices, 1 - chosen), grow.op.Mul(new, chosen))

    flow.change_input(node, 1, moved)
    return place


def _require_own_items(
    flow: BatchFlow, node: ir.Node, place: Place, source: Place, column: int | None
) -> None:
    """Raise unless the constant indices for each item point into that item."""
    if flow.batch > 1 and (known := flow.sizes.measured(node.inputs[1])) is not None:
        known = known if column is None else known[..., column]
        items = known // flow.inner(flow.shape(node.inputs[0]), source) % flow.batch
        by_item = np.moveaxis(items, place.axis, 0).reshape(place.outer, flow.batch, -1)
        if np.any(by_item != np.arange(flow.batch)[:, None]):
            raise Entangled(node, "gives an item the values of another")


def _moved_index(grow: Growth, data: Any, shape: Shape, source: Place, index: Any, items: Any) -> Any:
    op, each = grow.op, grow.each(data, source)
    inner = grow.inner(each, shape, source)
    index = op.Mod(index, op.Mul(each, integers(grow.batch)))  # A negative one counts from the end.
    block = op.Div(index, op.Mul(inner, integers(grow.batch)))
    return op.Add(op.Mul(op.Add(op.Mul(block, grow.count), items), inner), op.Mod(index, inner))


def _gather_row(flow: BatchFlow, node: ir.Node, source: Place) -> None:
    """Plan for one index into an axis that the batch is merged with, which leaves a row for each item."""
    shape, axis = flow.shape(node.inputs[0]), source.axis
    rows = (*shape[:axis], 1, *shape[axis + 1 :])
    place = place_after_dropping(flow, node, rows, Place(axis))
    kept = [each for each in range(len(shape)) if each != axis] or [-1]

    def rebuilt(grow: Growth) -> Any:
        data, index = node.inputs
        assert index
        items = grow.positions(integers(1), integers(1))[1]
        picked = grow.op.Gather(
            data, _moved_index(grow, data, shape, source, grow.wide(index), items), axis=axis
        )
        return rearranged(grow, picked, rows, Place(axis), kept, place)

    flow.replace_node(node, rebuilt)


def _gather_per_item(flow: BatchFlow, node: ir.Node, axis: int) -> None:
    """Plan for indices of each item into that item, as in `x[:, best[0]]`."""
    data, indices = node.inputs[:2]
    shape, picks = flow.shape(data), flow.shape(indices)
    is_plain = flow.place(data) == flow.place(indices) == Place(0) and shape[0] == 1 and len(picks) == 1
    if not (is_plain and axis == 1 and indices and flow.editor.reaches_opset(12)):
        raise Entangled(node, "applies the indices of each item to all items")
    sizes = integers(1) if flow.is_scalar(indices) else integers(-1, 1)
    flow.put(node.outputs[0], Place(0))

    def rebuilt(grow: Growth) -> Any:
        by_item = grow.op.Concat(grow.count, sizes, axis=0)
        return grow.op.GatherND(
            node.inputs[0], grow.op.Reshape(grow.wide(node.inputs[1]), by_item), batch_dims=1
        )

    flow.replace_node(node, rebuilt)
