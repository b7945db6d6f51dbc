"""The last resort for a node that cannot keep the items apart: a Scan runs it for each.

That is so in dynamic quantisation, and where code drops a batch of 1, as `x[0]` does, and then works along
the first axis, with which the batch is merged by then.
"""

from typing import Any

import onnx_ir as ir

from lar.remedies.repair.batch.flow import BatchFlow
from lar.remedies.repair.batch.growth import Growth
from lar.remedies.repair.batch.places import Place, Shape
from lar.remedies.tools.indices import integers


def has_one_item(flow: BatchFlow, node: ir.Node) -> bool:
    """Return whether the node met one item in the measured run, in tensors that a Scan can take."""
    batched = [value for value in node.inputs if value and flow.place(value)]
    return flow.batch == 1 and all(v.dtype and flow.is_measured(v) for v in (*batched, *node.outputs))


def can_run_per_item(flow: BatchFlow, node: ir.Node) -> bool:
    """Return whether the node meets several items only because lar has merged them, or their scales."""
    merged = [v for v in node.inputs if (place := flow.place(v)) and flow.shape(v)[place.axis] > 1]
    is_own_doing = not (flow.dropped.isdisjoint(merged) and flow.scales.isdisjoint(node.inputs))
    return is_own_doing and has_one_item(flow, node)


def run_per_item(flow: BatchFlow, node: ir.Node) -> None:
    flow.editor.reaches_opset(9)
    flow.edits.pop(node, None)
    sources = {
        index: (flow.shape(v), place) for index, v in enumerate(node.inputs) if (place := flow.place(v))
    }
    for result in node.outputs:
        flow.put(result, Place(0))

    def edit(grow: Growth) -> None:
        flow.scanned.append(node)
        stacked = [items_first(grow, node.inputs[index], *source) for index, source in sources.items()]
        scan = ir.node("Scan", stacked, num_outputs=len(node.outputs))
        scan.attributes.add(ir.AttrGraph("body", _body(node, list(sources))))
        scan.attributes.add(ir.AttrInt64("num_scan_inputs", len(stacked)))
        for old, new in zip(node.outputs, scan.outputs, strict=True):
            if old.uses() or old.is_graph_output():
                rest = [grow.size(new, axis) for axis in range(2, len(flow.shape(old)) + 1)]
                flow.substitute(old, grow.op.Reshape(new, grow.op.Concat(integers(-1), *rest, axis=0)))

    flow.edits[node].append(edit)


def items_first(grow: Growth, value: Any, shape: Shape, place: Place) -> Any:
    """Return the value with a new first axis for the items."""
    op, each = grow.op, grow.each(value, place)
    whole = op.Concat(grow.count, grow.unscaled(op.Shape(value), place.axis, len(shape)), axis=0)
    if place != Place(0):
        outer = op.Div(each, grow.inner(each, shape, place))
        parts = op.Concat(integers(0), outer, grow.count, integers(-1), axis=0)
        value = op.Transpose(op.Reshape(op.Flatten(value, axis=place.axis), parts), perm=[2, 0, 1, 3])
    return op.Reshape(value, whole)


def _body(node: ir.Node, scanned: list[int]) -> ir.Graph:
    inputs = list(node.inputs)
    items = [ir.val(f"{node.name}/item_{index}", (inputs[index] or ir.Value()).dtype) for index in scanned]
    for index, item in zip(scanned, items, strict=True):
        inputs[index] = item
    results = [ir.val(f"{old.name}/of_item", old.dtype) for old in node.outputs]
    twin = ir.Node(
        node.domain, node.op_type, inputs, node.attributes.values(), outputs=results, name=node.name
    )
    return ir.Graph(items, results, nodes=[twin], name=f"{node.name}/per_item")
