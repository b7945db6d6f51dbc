"""Finding the masks and the index arithmetic of a graph, from its structure alone."""

from collections.abc import Collection

from onnx import numpy_helper

from lar.graph import Graph, Node, Tensor, read_stored
from lar.inputs import names
from lar_plugins.transform.convert.float16.forms import is_float32
from lar_plugins.transform.convert.ranges import ValueRange

FLOAT16_MAX = 65504.0

_CARRY_MASKS = frozenset(
    """Add Cast CastLike Clip Concat ConstantOfShape Expand Flatten Gather GatherND Identity Max Min Mul Pad
    Reshape ScatterElements ScatterND Slice Split Squeeze Sub Sum Tile Transpose Trilu Unsqueeze Where
    """.split()  # noqa: SIM905
)


def stored_span(tensor: Tensor) -> ValueRange:
    ends = [(float(chunk.min()), float(chunk.max())) for chunk in read_stored(tensor) if chunk.size]
    return ValueRange(min([0, *(low for low, _ in ends)]), max([0, *(high for _, high in ends)]))


def is_matrix(tensor: Tensor) -> bool:
    """Return whether it is a stored table, matrix or filter, as opposed to a scalar or a vector."""
    shape = tensor.stored_shape or ()
    return tensor.is_fixed and sum(size > 1 for size in shape) > 1


def find_masks(graph: Graph, stored: dict[Tensor, ValueRange]) -> set[Tensor]:
    """Return the tensors that may hold a huge negative value which stands for "not here".

    That goes by the constants, as the examples may have had nothing to mask.
    """
    masks = {tensor for tensor, span in stored.items() if span.low <= -FLOAT16_MAX < -span.high}
    masks |= {t for t in graph.main.given if t.kind == "input" and is_float32(t) and names.is_mask(t.name)}
    for node in _in_order_of_results(graph):
        if node.op_type == "If":
            for body in node.bodies:
                masks |= {ours for ours, its in zip(node.outputs, body.outputs, strict=False) if its in masks}
        elif node.op_type in _CARRY_MASKS and (_fills_with_mask(node) or not masks.isdisjoint(node.needs)):
            masks.update(filter(is_float32, node.outputs))
    return masks


def find_index_arithmetic(graph: Graph) -> set[Node]:
    """Return the nodes that compute with sizes, positions and masks alone, and the constants behind them.

    float16 cannot count past 2,048, which no example need show.
    """
    data = {tensor for tensor in graph.tensors.values() if _is_data(tensor)}
    counted = {t for t in graph.tensors.values() if t.kind in ("input", "argument") and t not in data}
    found: set[Node] = set()
    for node in _in_order_of_results(graph):
        sources = [t for body in node.bodies for t in body.outputs] or node.needs
        if node.op_type in ("Shape", "Size"):
            counted.update(node.outputs)
        elif node.is_random or not data.isdisjoint(sources) or _looks_up(node):
            data.update(node.outputs)
        elif not counted.isdisjoint(sources):
            counted.update(node.outputs)
            found.add(node)
    for node in reversed(graph.nodes):
        readers = [reader for tensor in node.outputs for reader in tensor.consumers]
        is_constant = data.isdisjoint(node.outputs) and counted.isdisjoint(node.outputs)
        if is_constant and (not found.isdisjoint(readers) or not all(map(is_float32, node.outputs))):
            found.add(node)
    return found


def _in_order_of_results(graph: Graph) -> list[Node]:
    """Return the nodes in an order in which each comes after those of its subgraphs."""

    def walk(nodes: Collection[Node]) -> list[Node]:
        return [each for n in nodes for each in (*(x for body in n.bodies for x in walk(body.nodes)), n)]

    return walk(graph.main.nodes)


def _is_data(tensor: Tensor) -> bool:
    """Return whether it holds floats, or narrow integers such as pixels. Ids and sizes are wide ones."""
    dtype = tensor.dtype
    if tensor.kind in ("input", "argument"):
        return dtype is None or dtype.kind == "float" or (dtype.kind == "integer" and dtype.bits <= 16)
    return is_matrix(tensor) and (
        tensor.is_float or bool(dtype and dtype.kind == "integer" and dtype.bits <= 8)
    )


def _looks_up(node: Node) -> bool:
    table = node.inputs[0] if node.op_type.startswith("Gather") else None
    return bool(table and table.is_fixed and table.is_float)


def _fills_with_mask(node: Node) -> bool:
    value = node.attribute("value") if node.op_type == "ConstantOfShape" else None
    return value is not None and float(numpy_helper.to_array(value).min()) <= -FLOAT16_MAX
