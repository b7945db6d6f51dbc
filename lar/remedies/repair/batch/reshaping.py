"""The rules for operators that are told their result's shape, which is where tracing freezes a batch."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from lar.inputs import names
from lar.remedies.repair.batch.alignment import follow_terms
from lar.remedies.repair.batch.axes import Terms, axes_of
from lar.remedies.repair.batch.flow import BatchFlow
from lar.remedies.repair.batch.growth import Growth, one_hot
from lar.remedies.repair.batch.per_item import items_first
from lar.remedies.repair.batch.places import Entangled, Place, Shape, grown, places_after_reshape
from lar.remedies.tools.indices import integers
from lar.tensors import Array


def reshape(flow: BatchFlow, node: ir.Node) -> None:
    target = node.inputs[1]
    source, before, after = _moved(flow, node)
    copies_zeros = not node.attributes.get_int("allowzero")
    as_written = _resolved(flow.sizes.grown(target), grown(before, source), copies_zeros)
    options = places_after_reshape(before, source, after, flow.batch)
    unedited = [place for place in options if grown(after, place) == as_written]
    is_meant = target in flow.sizes.following
    place = _choose(flow, node, options, unedited, is_meant=is_meant)
    if place in unedited:
        flow.trust(node, 1)
        return
    sizes = flow.sizes.measured(target)
    sizes = np.array(after) if sizes is None or flow.is_scalar(node.outputs[0]) else sizes
    copied = [a for a in {source.axis, place.axis} if copies_zeros and a < len(after) and sizes[a] == 0]
    is_constant = flow.editor.constant(target) is not None or flow.is_scalar(node.outputs[0])
    keeps_axis = source == place and before[source.axis] == after[place.axis] == flow.batch
    is_static = 0 not in after and _has_static_axes(node.inputs[0], but=source.axis)

    def resized(grow: Growth, given: ir.Value) -> Any:
        here = one_hot(place.axis, len(after))
        if is_constant and is_static:
            return np.where(here, -1, after)
        if is_constant and keeps_axis and (copies_zeros or 0 not in sizes):
            node.attributes.pop("allowzero", None)
            return np.where(here, 0, sizes)
        if is_constant and -1 not in sizes and set(copied) <= {place.axis}:
            return np.where(here, -1, sizes)
        for axis in copied:
            size = grow.size(node.inputs[0], axis)
            size = grow.unscaled(size, 0, 1) if axis == source.axis else size
            given = grow.with_entry(given, axis, len(after), size)
        return given if sizes[place.axis] == -1 else grow.scaled(given, place.axis, len(after))

    flow.change_input(node, 1, resized)


def flatten(flow: BatchFlow, node: ir.Node) -> None:
    source, before, after = _moved(flow, node)
    cut = node.attributes.get_int("axis", 1)
    side = 0 if source.axis < (cut + len(before) if cut < 0 else cut) else 1
    options = places_after_reshape(before, source, after, flow.batch)
    unedited = [place for place in options if place.axis == side]
    options = [place for place in options if place in unedited or after[place.axis] == flow.batch]
    place = _choose(flow, node, options, unedited)
    if place not in unedited:
        flow.replace_node(
            node,
            lambda grow: grow.op.Reshape(
                node.inputs[0], grow.op.Mul(grow.factors(place.axis, 2), 2 * one_hot(place.axis, 2) - 1)
            ),
        )


def squeeze(flow: BatchFlow, node: ir.Node) -> None:
    source, before, _ = _moved(flow, node)
    given = axes_of(flow, node, 1)
    dropped = [axis % len(before) for axis in given] if given else [a for a, n in enumerate(before) if n == 1]
    kept = [axis for axis in range(len(before)) if axis not in dropped]
    if source.axis in dropped:
        pick_axes(flow, node, kept)
        return
    flow.put(node.outputs[0], Place(kept.index(source.axis), source.outer))
    if not given and before[source.axis] == flow.batch:  # It would drop a batch of 1 as well.
        flow.replace_node(
            node, lambda grow: grow.op.Reshape(node.inputs[0], _sizes(grow, node.inputs[0], kept))
        )


def unsqueeze(flow: BatchFlow, node: ir.Node) -> None:
    source, before, after = _moved(flow, node)
    added = [axis % len(after) for axis in axes_of(flow, node, 1) or ()]
    rest = iter(range(len(before)))
    origins = [-1 if axis in added else next(rest) for axis in range(len(after))]
    unedited = [Place(origins.index(source.axis), source.outer)] if source.axis in origins else []
    # An axis that is added beside a merged batch is often the one that a Squeeze has taken.
    own = [p for p in places_after_reshape(before, source, after, flow.batch) if after[p.axis] == flow.batch]
    place = flow.choose(node.outputs[0], unedited if unedited[:1] and unedited[0] in own else own + unedited)
    flow.put(node.outputs[0], place)
    if place not in unedited:
        flow.replace_node(node, lambda grow: rearranged(grow, node.inputs[0], before, source, origins, place))


def pick_axes(flow: BatchFlow, node: ir.Node, kept: Sequence[int]) -> None:
    """Plan a Reshape for a node that only drops axes of size 1, the batch's among them."""
    source, before, _ = _moved(flow, node)
    place = place_after_dropping(flow, node, before, source)
    flow.replace_node(
        node, lambda grow: rearranged(grow, node.inputs[0], before, source, kept or [-1], place)
    )


def place_after_dropping(flow: BatchFlow, node: ir.Node, before: Shape, source: Place) -> Place:
    after = flow.shape(node.outputs[0]) or (1,)
    return _choose(flow, node, places_after_reshape(before, source, after, flow.batch), [])


def rearranged(
    grow: Growth, value: Any, shape: Shape, source: Place, origins: Sequence[int], to: Place
) -> Any:
    """Return a Reshape in which each axis is one of the value's, or new for an origin of -1."""
    sizes = grow.op.Concat(grow.unscaled(grow.op.Shape(value), source.axis, len(shape)), integers(1), axis=0)
    picked = grow.op.Gather(sizes, integers(*(axis % (len(shape) + 1) for axis in origins)))
    return grow.op.Reshape(value, grow.scaled(picked, to.axis, len(origins)))


def expand(flow: BatchFlow, node: ir.Node) -> None:
    source, before, after = _moved(flow, node)
    follow_terms(flow, node, Terms({0: range(-len(before), 0)}, [range(-len(after), 0)]))
    target, place = node.inputs[1], flow.places[node.outputs[0]]
    (length,) = flow.shape(target) or (1,)
    position = place.axis - len(after) + length
    if _broadcast(grown(before, source), flow.sizes.grown(target)) == grown(after, place):
        flow.trust(node, 1)
    elif position >= 0 and after[place.axis] > 1:
        flow.change_input(node, 1, lambda grow, sizes: grow.with_entry(sizes, position, length, integers(1)))


def fill(flow: BatchFlow, node: ir.Node) -> None:
    """Follow an Expand, a Tile or a ConstantOfShape that makes a copy for each item by itself."""
    index, after = len(node.inputs) - 1, flow.shape(node.outputs[0])
    sizes, before = flow.sizes.grown(node.inputs[index]), flow.shape(node.inputs[0]) if index else ()
    if node.inputs[index] not in flow.sizes.following or sizes is None:
        return
    as_written = tuple(sizes * before) if node.op_type == "Tile" else _broadcast(before, sizes)
    for axis, size in enumerate(after):
        if size == flow.batch and grown(after, Place(axis)) == as_written:
            flow.put(node.outputs[0], Place(axis))
            flow.trust(node, index)


def tile(flow: BatchFlow, node: ir.Node) -> None:
    source, before, after = _moved(flow, node)
    flow.put(node.outputs[0], Place(source.axis, source.outer * after[source.axis] // before[source.axis]))


def resize(flow: BatchFlow, node: ir.Node) -> None:
    source, before, _ = _moved(flow, node)
    follow_terms(flow, node, Terms({0: range(len(before))}, [range(len(before))]))
    axes = [axis % len(before) for axis in node.attributes.get_ints("axes") or range(len(before))]
    sizes = node.inputs[3] if len(node.inputs) > 3 else None
    if source.axis not in axes or flow.shape(sizes) != (len(axes),):
        return
    position, known = axes.index(source.axis), flow.sizes.grown(sizes)
    as_written = grown(flow.shape(node.outputs[0]), source)
    if known is not None and known.tolist() == [as_written[axis] for axis in axes]:
        flow.trust(node, 3)
        return
    flow.change_input(
        node,
        3,
        lambda grow, given: grow.with_entry(
            given, position, len(axes), grow.size(node.inputs[0], source.axis)
        ),
    )


def first_edit_merges(flow: BatchFlow) -> bool:
    """Return whether the first node to edit is a Reshape to [1, ...] whose -1 takes in more than the items.

    One whose -1 takes only them gives a sequence a batch of 1, and is meant so.
    """
    node = next((node for node in flow.editor.nodes() if flow.edits.get(node)), None)
    if node is None or node.op_type != "Reshape" or (target := flow.sizes.measured(node.inputs[1])) is None:
        return False
    sizes = target.tolist()
    return sizes[:1] == [1] and -1 in sizes and flow.shape(node.outputs[0])[sizes.index(-1)] > 1


def unmerge_outputs(flow: BatchFlow) -> None:
    """Plan to move the batch of an output to an axis of its own, if the output has one that is left at 1."""
    outputs = flow.editor.model.graph.outputs

    def move(index: int, shape: Shape, source: Place, place: Place, grow: Growth) -> None:
        flow.substitute(
            outputs[index], rearranged(grow, outputs[index], shape, source, range(len(shape)), place)
        )

    def bring_forward(index: int, shape: Shape, source: Place, grow: Growth) -> None:
        stacked = items_first(grow, outputs[index], shape, source)
        sizes = _sizes(grow, stacked, [0, *range(2, len(shape) + 1)])
        flow.substitute(outputs[index], grow.op.Reshape(stacked, sizes))

    for index, output in enumerate(outputs):
        shape, source, node = flow.shape(output), flow.place(output), output.producer()
        if source and node and shape and shape[source.axis] != flow.batch and not output.uses():
            options = places_after_reshape(shape, source, shape, flow.batch)
            if own := [place for place in options if shape[place.axis] == flow.batch]:
                flow.places[output] = own[0]
                flow.edits[node].append(partial(move, index, shape, source, own[0]))
            elif shape[0] == flow.batch == 1:  # At this size a Reshape could stand in for a Transpose.
                flow.places[output] = Place(0)
                flow.edits[node].append(partial(bring_forward, index, shape, source))


def _moved(flow: BatchFlow, node: ir.Node) -> tuple[Place, Shape, Shape]:
    """Return the batch's place in the first input, that input's shape, and the result's."""
    place = flow.place(node.inputs[0])
    if place is None or any(map(flow.place, node.inputs[1:])):
        raise Entangled(node, "gives a shape that depends on the values of an item")
    return place, flow.shape(node.inputs[0]), flow.shape(node.outputs[0]) or (1,)


def _choose(
    flow: BatchFlow, node: ir.Node, options: list[Place], unedited: list[Place], *, is_meant: bool = False
) -> Place:
    """Settle the result's place. An axis of the batch's own size is preferred to a merged one."""
    after, source = flow.shape(node.outputs[0]) or (1,), flow.place(node.inputs[0])
    own = [place for place in options if after[place.axis] == flow.batch]
    options = [*(unedited if is_meant else ()), *(own or options)]
    if not options:
        raise Entangled(node, "cuts across the items of a batch")
    options = sorted(dict.fromkeys(options), key=lambda place: (place not in unedited, place != source))
    place: Place = flow.choose(node.outputs[0], options)
    flow.put(node.outputs[0], place)
    return place


def _has_static_axes(value: ir.Value | None, but: int) -> bool:
    """Return whether no size of an item is free."""
    if value is None or value.shape is None:
        return False
    free = [dim for dim in value.shape if not isinstance(dim, int)]
    return not free or (free == [value.shape[but]] and names.is_items(free[0].value))


def _sizes(grow: Growth, value: Any, axes: Sequence[int]) -> Any:
    return grow.op.Gather(grow.op.Shape(value), integers(*axes))


def _resolved(target: Array | None, shape: Shape, copies_zeros: bool) -> Shape | None:
    """Return the shape that a Reshape is asked for."""
    if target is None:
        return None
    sizes = [shape[axis] if size == 0 and copies_zeros else size for axis, size in enumerate(target.tolist())]
    known = math.prod(size for size in sizes if size != -1)
    return tuple(math.prod(shape) // max(known, 1) if size == -1 else size for size in sizes)


def _broadcast(shape: Shape, sizes: Array | None) -> Shape | None:
    try:
        return None if sizes is None else np.broadcast_shapes(shape, tuple(sizes.ravel().tolist()))
    except ValueError:
        return None
