"""The rule for most operators: all operands get the batch where the one that leads has it."""

import numpy as np
import onnx_ir as ir

from lar.remedies.repair.batch.axes import Term, Terms
from lar.remedies.repair.batch.flow import BatchFlow
from lar.remedies.repair.batch.places import Entangled, Place, Shape
from lar.tensors import Array

_INDEXING = {"Gather", "GatherND", "ScatterND", "Concat", "Flatten", "Reshape", "Shape", "Unsqueeze"}


def follow_terms(flow: BatchFlow, node: ir.Node, terms: Terms) -> None:
    batched = {index: place for index, value in enumerate(node.inputs) if (place := flow.place(value))}
    shapes = [flow.shape(value) for value in node.inputs]
    if any(index not in terms.inputs for index in batched):
        raise Entangled(node, "takes for all items an operand that differs from item to item")
    lead = max(batched, key=lambda index: (shapes[index][batched[index].axis], len(shapes[index])))
    label, size = terms.inputs[lead][batched[lead].axis], shapes[lead][batched[lead].axis]
    if label is None or terms.inputs[lead].count(label) > 1:
        raise Entangled(node)
    for result, term in zip(node.outputs, terms.outputs, strict=False):
        if not result.name:
            continue
        if label not in term or flow.shape(result)[term.index(label) :][:1] not in ((size,), ()):
            raise Entangled(node)
        flow.put(result, Place(term.index(label), batched[lead].outer))
    for index, term in terms.inputs.items():
        if index == lead or index >= len(node.inputs) or not node.inputs[index]:
            continue
        if label in term:
            _align(flow, node, index, Place(term.index(label), batched[lead].outer), lead, terms.broadcasts)
        elif index in batched:
            _lift(flow, node, index, lead, term, terms)


def spread_input(
    flow: BatchFlow, node: ir.Node, index: int, place: Place, *, broadcasts: bool = False
) -> None:
    """Plan to give each item its copy of an input that has no batch."""
    shape = flow.shape(node.inputs[index])
    if flow.batch > 1 and (known := flow.sizes.measured(node.inputs[index])) is not None:
        copies = np.moveaxis(known, place.axis, 0).reshape(place.outer, flow.batch, -1)
        # Integers that rise evenly are the items' offsets for a Gather, which `indexing.py` makes anew.
        are_offsets = known.dtype.kind == "i" and _rises_evenly(copies, node)
        if np.any(copies != copies[:, :1]) and not are_offsets:
            raise Entangled(node, f"has a constant with other values for each of {flow.batch} items")
    flow.change_input(
        node, index, lambda grow, value: grow.spread(value, shape, place, broadcasts=broadcasts)
    )


def _align(flow: BatchFlow, node: ir.Node, index: int, wanted: Place, lead: int, broadcasts: bool) -> None:
    place, size = flow.place(node.inputs[index]), flow.shape(node.inputs[index])[wanted.axis]
    shape, leading = _leading(flow, node, lead)
    if place is None:
        if size == shape[leading.axis] and not (size == 1 and broadcasts):
            spread_input(flow, node, index, wanted, broadcasts=broadcasts)
    elif place.axis == wanted.axis and size == flow.batch < shape[leading.axis] and broadcasts:
        _repeat(flow, node, index, wanted.axis, lead)
    elif place != wanted or size != shape[leading.axis]:
        raise Entangled(node, "sets each item of a batch against the others")


def _lift(flow: BatchFlow, node: ir.Node, index: int, lead: int, term: Term, terms: Terms) -> None:
    """Give more axes to an operand, such as a mask, whose batch of 1 was broadcast along another axis."""
    shape, leading = _leading(flow, node, lead)
    missing = len(shape) - len(term)
    is_broadcast = terms.broadcasts and all(isinstance(label, int) for label in term)
    has_own_axis = flow.place(node.inputs[index]) == Place(0) and flow.shape(node.inputs[index])[0] == 1
    if not (is_broadcast and has_own_axis and leading.axis < missing):
        raise Entangled(node, "sets each item of a batch against the others")
    added = [axis for axis in range(missing + 1) if axis != leading.axis]
    flow.change_input(node, index, lambda grow, value: grow.unsqueezed(value, added))
    if shape[leading.axis] > 1:
        _repeat(flow, node, index, leading.axis, lead)


def _repeat(flow: BatchFlow, node: ir.Node, index: int, axis: int, lead: int) -> None:
    """Repeat each item of an operand, as the leading one has the batch merged with another axis."""
    shape, leading = _leading(flow, node, lead)
    flow.change_input(
        node,
        index,
        lambda grow, value: grow.op.Gather(
            value, grow.items_along(node.inputs[lead], shape, leading), axis=axis
        ),
    )


def _leading(flow: BatchFlow, node: ir.Node, lead: int) -> tuple[Shape, Place]:
    value = node.inputs[lead]
    assert value
    return flow.shape(value), flow.places[value]


def _rises_evenly(copies: Array, node: ir.Node) -> bool:
    readers = [reader.op_type for result in node.outputs for reader in result.consumers()]
    steps = np.diff(copies, axis=1)
    return bool(readers) and set(readers) <= _INDEXING and bool(np.all(steps == steps.max(initial=0)))
