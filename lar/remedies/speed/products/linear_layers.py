"""Linear layers in a row or side by side, with nothing between them that is not linear."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.exact_values import needs_last_bit
from lar.remedies.speed.tools.kinds import is_pure
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import product_of, rank_of
from lar.tensors import Array

MAX_DEPTH = 8


class LinearMap(NamedTuple):
    """A value as `source @ weight + bias`. No weight is read until the merger is certain."""

    source: ir.Value
    shape: tuple[int, ...]
    cost: int
    """The multiplications for each row, as the graph has it."""
    arrays: Callable[[], tuple[Array, Array]]


class LinearLayers(NodeRemedy):
    name = "linear-layers"
    cause = "Linear layers follow each other, or are added up as an adapter is, with no activation between."
    cure = "They are one layer, where that has fewer weights."
    order = 60
    op_types = ("Add", "Gemm", "MatMul")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        if node.outputs[0].dtype != ir.DataType.FLOAT:
            return None
        merged = _map_of(editor, node, MAX_DEPTH)
        if not merged or merged.shape[0] * merged.shape[1] >= merged.cost or needs_last_bit(node.outputs[0]):
            return None
        with np.errstate(all="ignore"):
            weight, bias = (values.astype(np.float32) for values in merged.arrays())
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            return None
        product = editor.op.MatMul(merged.source, weight)
        return editor.op.Add(product, bias) if bias.any() else product


def _map_behind(editor: Editor, value: ir.Value, depth: int) -> LinearMap | None:
    node = value.producer()
    return _map_of(editor, node, depth - 1) if node and depth and editor.only_reader(value) else None


def _map_of(editor: Editor, node: ir.Node, depth: int) -> LinearMap | None:
    if not is_pure(node):
        return None
    if node.op_type in ("Gemm", "MatMul"):
        layer = _layer(editor, node)
        before = layer and _map_behind(editor, layer.source, depth)
        return _chained(before, layer) if before and layer else layer
    if node.op_type not in ("Add", "Mul"):
        return None
    first, second = (_map_behind(editor, operand(node, place), depth) for place in (0, 1))
    if first and second:
        is_parallel = node.op_type == "Add" and (first.source, first.shape) == (second.source, second.shape)
        return _added(first, second) if is_parallel else None
    linear, other = (first, operand(node, 1)) if first else (second, operand(node, 0))
    if not linear or (row := _row(editor, other, linear)) is None:
        return None

    def arrays() -> tuple[Array, Array]:
        weight, bias = linear.arrays()
        return (weight, bias + row) if node.op_type == "Add" else (weight * row, bias * row)

    return linear._replace(arrays=arrays)


def _layer(editor: Editor, node: ir.Node) -> LinearMap | None:
    stored, settings = editor.constant(node.inputs[1]), node.attributes
    if stored is None or stored.ndim != 2 or settings.get_int("transA"):
        return None
    weight, bias = stored.T if settings.get_int("transB") else stored, np.zeros(1)

    def arrays() -> tuple[Array, Array]:
        shift = np.broadcast_to(bias * settings.get_float("beta", 1.0), weight.shape[1:])
        return weight.astype(np.float64) * settings.get_float("alpha", 1.0), shift

    layer = LinearMap(operand(node), weight.shape, weight.size, arrays)
    for given in filter(None, node.inputs[2:]):
        if (row := _row(editor, given, layer)) is None:
            return None
        bias = row
    return layer


def _row(editor: Editor, value: ir.Value, linear: LinearMap) -> Array | None:
    """Return a constant that is the same for all rows of a map's result, and leaves its shape alone."""
    values = editor.constant(value)
    if values is None or values.ndim > (rank_of(linear.source) or 1) or product_of(values.shape[:-1]) != 1:
        return None
    return values.ravel().astype(np.float64) if values.size in (1, linear.shape[1]) else None


def _chained(first: LinearMap, second: LinearMap) -> LinearMap:
    def arrays() -> tuple[Array, Array]:
        (inner, shift), (outer, bias) = first.arrays(), second.arrays()
        return inner @ outer, shift @ outer + bias

    return LinearMap(first.source, (first.shape[0], second.shape[1]), first.cost + second.cost, arrays)


def _added(first: LinearMap, second: LinearMap) -> LinearMap:
    def arrays() -> tuple[Array, Array]:
        (weight, bias), (other_weight, other_bias) = first.arrays(), second.arrays()
        return weight + other_weight, bias + other_bias

    return first._replace(cost=first.cost + second.cost, arrays=arrays)
