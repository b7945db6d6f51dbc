"""The rules for If, Loop and Scan, and for the sequences that loops carry."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from lar.remedies.repair.batch.alignment import spread_input
from lar.remedies.repair.batch.flow import BatchFlow
from lar.remedies.repair.batch.growth import Growth
from lar.remedies.repair.batch.places import Entangled, Place

ONE_COURSE = "takes one course for all items, which the values of an item decide"


def branch(flow: BatchFlow, node: ir.Node) -> None:
    if flow.place(node.inputs[0]):
        raise Entangled(node, ONE_COURSE)
    bodies = [node.attributes[name].as_graph() for name in ("then_branch", "else_branch")]
    bodies = [body for body in bodies if flow.enter(node, body)]
    for index, result in enumerate(node.outputs):
        place = next(filter(None, (flow.place(body.outputs[index]) for body in bodies)), None)
        for body in bodies:
            _return_at(flow, node, body, index, place)
        flow.put(result, place)


def loop(flow: BatchFlow, node: ir.Node) -> None:
    body, carried = node.attributes["body"].as_graph(), len(node.inputs) - 2
    _carry(flow, node, body, range(2, len(node.inputs)), first_result=1)
    if any(map(flow.place, (*node.inputs[:2], body.outputs[0]))):
        raise Entangled(node, ONE_COURSE)
    _return_at(flow, node, body, 0, None)
    _stack(flow, node, body, carried + 1, [0] * (len(node.outputs) - carried))


def scan(flow: BatchFlow, node: ir.Node) -> None:
    body, count = node.attributes["body"].as_graph(), node.attributes.get_int("num_scan_inputs", 0)
    carried = len(node.inputs) - count
    axes = node.attributes.get_ints("scan_input_axes") or [0] * count
    for value, argument, axis in zip(node.inputs[carried:], body.inputs[carried:], axes, strict=True):
        place, axis = flow.place(value), axis % max(len(flow.shape(value)), 1)
        if place and place.axis == axis:
            raise Entangled(node, "steps from one item to the next")
        flow.put(argument, place and Place(place.axis - 1 if place.axis > axis else place.axis, place.outer))
    _carry(flow, node, body, range(carried), first_result=0)
    stacked = node.attributes.get_ints("scan_output_axes") or [0] * (len(node.outputs) - carried)
    _stack(flow, node, body, carried, stacked)


def sequence(flow: BatchFlow, node: ir.Node) -> None:
    """Follow an operator of sequences. The place of a sequence is that of its elements."""
    given = node.inputs if node.op_type in ("SequenceConstruct", "SequenceInsert") else node.inputs[:1]
    places = set(filter(None, map(flow.place, given)))
    if len(places) != 1:
        raise Entangled(node)
    (place,), get = places, node.attributes.get_int
    for index, value in enumerate(given[:2] if node.op_type == "SequenceInsert" else given):
        if value and not flow.place(value) and flow.is_measured(value):
            spread_input(flow, node, index, place)
    if node.op_type == "SplitToSequence":
        axis = get("axis", 0) % len(flow.shape(node.inputs[0]))
        if axis == place.axis:
            raise Entangled(node, "takes the items of a batch apart")
        if axis < place.axis and not (get("keepdims", 1) or any(node.inputs[1:])):
            place = Place(place.axis - 1, place.outer)
    elif node.op_type == "ConcatFromSequence":
        axis = get("axis", 0) % len(flow.shape(node.outputs[0]))
        if get("new_axis"):
            place = _after_new_axis(place, axis)
        elif axis == place.axis:
            raise Entangled(node)
    flow.put(node.outputs[0], None if node.op_type == "SequenceLength" else place)


def _carry(flow: BatchFlow, node: ir.Node, body: ir.Graph, indices: range, first_result: int) -> None:
    """Follow the states of a loop. One that starts without the batch may get it in a trip."""
    places = [flow.place(node.inputs[index]) for index in indices]
    while True:
        for index, place in zip(indices, places, strict=True):
            flow.put(body.inputs[index], place)
        flow.enter(node, body)
        results = [flow.place(result) for result in body.outputs[first_result:]]
        settled = [place or result for place, result in zip(places, results, strict=False)]
        if settled == places:
            break
        places = settled
    for number, (index, place) in enumerate(zip(indices, places, strict=True)):
        start = node.inputs[index]
        if place and start and not flow.place(start) and flow.is_measured(start):
            spread_input(flow, node, index, place)
        _return_at(flow, node, body, first_result + number, place)
        flow.put(node.outputs[number], place)


def _stack(flow: BatchFlow, node: ir.Node, body: ir.Graph, first: int, axes: Sequence[int]) -> None:
    results = node.outputs[len(node.outputs) - len(axes) :]
    for index, (result, axis) in enumerate(zip(results, axes, strict=True), first):
        place = flow.place(body.outputs[index])
        _return_at(flow, node, body, index, place)
        flow.put(result, place and _after_new_axis(place, axis % max(len(flow.shape(result)), 1)))


def _after_new_axis(place: Place, axis: int) -> Place:
    return Place(place.axis + 1, place.outer) if axis <= place.axis else place


def _return_at(flow: BatchFlow, node: ir.Node, body: ir.Graph, index: int, place: Place | None) -> None:
    """See to it that a subgraph's result has the batch in this place."""
    result, shape = body.outputs[index], flow.shape(body.outputs[index])
    if result in flow.sizes.following:
        _change_result(flow, node, body, index, lambda grow, value: flow.sizes.as_measured(value, grow))
    if place == flow.place(result) or body in flow.unseen or not flow.is_measured(result):
        return
    if flow.place(result) or place is None or place.axis >= len(shape):
        raise Entangled(node, "has the batch in different places, depending on its course")
    _change_result(flow, node, body, index, lambda grow, value: grow.spread(value, shape, place))


def _change_result(
    flow: BatchFlow, node: ir.Node, body: ir.Graph, index: int, make: Callable[[Growth, ir.Value], Any]
) -> None:
    def edit(grow: Growth) -> None:
        old = body.outputs[index]
        last = ir.node("Identity", [old], name=f"{node.name}__{old.name}")
        last.outputs[0].name, last.outputs[0].type = f"{old.name}/per_item", old.type
        body.append(last)
        body.outputs[index] = last.outputs[0]
        flow.editor.set_input(last, 0, make(flow.growth(), old))

    flow.edits[node].append(edit)
