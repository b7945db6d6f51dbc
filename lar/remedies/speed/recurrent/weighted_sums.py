"""Reading a value as a sum of matrix products and a bias, however those are joined and cut."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.tools.operands import is_standard, made_by, operand, unchanged_source
from lar.remedies.speed.tools.picks import stretch_of
from lar.remedies.speed.tools.plain_layers import is_plain_layer
from lar.remedies.speed.tools.sizes import from_end, rank_of, size_of
from lar.remedies.tools.indices import LEAST_END
from lar.tensors import Array

MAX_DEPTH = 6


class WeightedSum(NamedTuple):
    weights: dict[ir.Value, Array]
    """The matrix by which each source, a batch of rows, is multiplied."""
    bias: Array


def weighted_sum(editor: Editor, value: ir.Value, depth: int = 0) -> WeightedSum | None:
    value = unchanged_source(value)
    if (bias := editor.constant(value)) is not None:
        return WeightedSum({}, bias.ravel()) if bias.shape in ((bias.size,), (1, bias.size)) else None
    node = made_by(value, "Add", "Gemm", "MatMul", "Slice", "Split")
    if not node or depth > MAX_DEPTH or rank_of(value) != 2:
        return None
    if is_standard(node, "Add"):
        return _sum([weighted_sum(editor, operand(node, place), depth + 1) for place in (0, 1)])
    if is_standard(node, "Gemm", "MatMul"):
        biases = [weighted_sum(editor, each, depth + 1) for each in node.inputs[2:] if each]
        return _sum([_product(editor, node), *biases])
    columns = _columns(editor, node, value)
    if not (columns and (whole := weighted_sum(editor, operand(node), depth + 1))):
        return None
    return WeightedSum(
        {source: each[:, columns] for source, each in whole.weights.items()}, whole.bias[columns]
    )


def _sum(given: list[WeightedSum | None]) -> WeightedSum | None:
    terms = [term for term in given if term]
    if len(terms) < len(given) or len({len(term.bias) for term in terms}) > 1:
        return None
    weights = {source: weight for term in terms for source, weight in term.weights.items()}
    if len(weights) < sum(len(term.weights) for term in terms):
        return None
    return WeightedSum(weights, np.sum([term.bias for term in terms], 0))


def _product(editor: Editor, node: ir.Node) -> WeightedSum | None:
    weight = editor.constant(unchanged_source(operand(node, 1)))
    if weight is None or weight.dtype != np.float32 or not is_plain_layer(node):
        return None
    weight = weight.T if node.attributes.get_int("transB") else weight
    source, zeros = unchanged_source(operand(node)), np.zeros(weight.shape[1], np.float32)
    concat = made_by(source, "Concat")
    if concat and len(concat.inputs) == 2 and from_end(concat.attributes.get_int("axis", 0), source) == -1:
        first, second = (unchanged_source(operand(concat, place)) for place in (0, 1))
        if first is not second and (width := size_of(first, 1)):
            return WeightedSum({first: weight[:width], second: weight[width:]}, zeros)
    return WeightedSum({source: weight}, zeros)


def _columns(editor: Editor, node: ir.Node, part: ir.Value) -> slice | None:
    if stretch := stretch_of(editor, part, -1):
        return slice(stretch.places.start, stretch.places.stop)
    # TensorFlow's exporter slices the batch too, and takes all of it.
    settings = [editor.constant(each) for each in node.inputs[1:]] if node.op_type == "Slice" else []
    match [None if each is None else each.tolist() for each in settings]:
        case [[0, start], [rows, end], *rest] if rows >= LEAST_END and rest in (
            [],
            [[0, 1]],
            [[0, 1], [1, 1]],
        ):
            return slice(start, end)
    return None
