"""A matrix product that is written as a broadcast Mul and a sum."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.products.contraction import Contraction, Factor
from lar.remedies.speed.tools.building import along
from lar.remedies.speed.tools.operands import axes_of, made_by, operand
from lar.remedies.speed.tools.sizes import is_small, product_of, rank_of, same_size, size_at, sizes_of


class SumOfProducts(NodeRemedy):
    name = "sum-of-products"
    cause = "A Mul writes out all the products that a sum then adds up."
    cure = "The two are a MatMul."
    op_types = ("ReduceMean", "ReduceSum")

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        products = operand(node)
        mul, sizes = made_by(products, "Mul"), sizes_of(products)
        if not (mul and sizes and editor.only_reader(mul.outputs[0])) or is_small(products):
            return None
        factors, summed = [operand(mul, 0), operand(mul, 1)], axes_of(editor, node, len(sizes))
        if not summed or products.dtype not in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
            return None
        kept = [axis for axis in range(-len(sizes), 0) if axis not in summed]
        count = product_of([sizes[axis] for axis in summed])
        if not _is_matrix_product(factors, summed, kept) or (node.op_type == "ReduceMean" and not count):
            return None
        keeps_axes = node.attributes.get_int("keepdims", 1)
        labels = [str(axis) for axis in range(-len(sizes), 0) if keeps_axes or axis in kept]
        size_of = {str(axis): size for axis, size in enumerate(sizes, -len(sizes))}
        contraction = Contraction(editor, size_of, [str(axis) for axis in kept if sizes[axis] != 1])
        total = contraction.of([_factor(editor, factor) for factor in factors])
        ones = [at for at, label in enumerate(labels) if int(label) in summed or size_of[label] == 1]
        total = along(editor, "Unsqueeze", total, ones)
        if node.op_type == "ReduceMean":
            return editor.op.Div(total, np.array(count, products.dtype.numpy()))
        return total


def _is_matrix_product(factors: Sequence[ir.Value], summed: Sequence[int], kept: Sequence[int]) -> bool:
    """Return whether both factors span the summed axes, and one is used again along another axis."""
    if any(factor.shape is None for factor in factors):
        return False
    pairs = {axis: [size_at(factor, axis) for factor in factors] for axis in (*summed, *kept)}
    is_shared = all(same_size(*pairs[axis]) for axis in summed)
    return is_shared and any(sum(same_size(size, 1) for size in pairs[axis]) == 1 for axis in kept)


def _factor(editor: Editor, factor: ir.Value) -> Factor:
    rank, sizes = rank_of(factor) or 0, sizes_of(factor) or []
    squeezed = along(editor, "Squeeze", factor, [axis for axis, size in enumerate(sizes) if size == 1])
    labels = [str(axis - rank) for axis, size in enumerate(sizes) if size != 1]
    return Factor(squeezed, labels, factor.const_value is not None)
