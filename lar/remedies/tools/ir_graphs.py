"""Walking and pruning graphs as onnx-ir holds them."""

from collections.abc import Collection, Sequence

import onnx_ir as ir


def values_of(graph: ir.Graph) -> Sequence[ir.Value]:
    return [*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs)]


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    attributes = node.attributes.values()
    return [each.value for each in attributes if each.type == ir.AttributeType.GRAPH and not each.is_ref()]


def has_references(node: ir.Node) -> bool:
    """Return whether a node takes an attribute from the call of its function."""
    return any(attribute.is_ref() for attribute in node.attributes.values())


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def remove_unused(last: ir.Node, reused_bodies: Collection[int] = ()) -> list[ir.Node]:
    """Remove a node if nothing reads it, with all that only it needs. Return the nodes, first to last."""
    removed, waiting = [], [last]
    while waiting:
        node = waiting.pop()
        if node.graph is None or any(map(is_read, node.outputs)):
            continue
        bodies = [body for body in bodies_of(node) if id(body) not in reused_bodies]
        inner = [each for body in bodies for each in body.all_nodes()]
        sources = [value for each in (node, *inner) for value in each.inputs if value is not None]
        for each in inner:
            for index in range(len(each.inputs)):
                each.replace_input_with(index, None)
            if each.graph is not None:
                each.graph.remove(each)
        node.graph.remove(node, safe=True)
        removed.append(node)
        for value in sources:
            if maker := value.producer():
                waiting.append(maker)
            else:
                remove_if_unused_weight(value)
    return removed[::-1]


def remove_if_unused_weight(value: ir.Value) -> None:
    if value.graph is not None and value.is_initializer() and not (is_read(value) or value.is_graph_input()):
        del value.graph.initializers[value.name or ""]
