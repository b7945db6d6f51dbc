"""Multiply-accumulates of a kernel, from the shapes of one call. Biases and activations do not count."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from lar.profiling.kernels import Kernel, Shape


class ShapedKernel(NamedTuple):
    op_type: str
    kernel: Kernel
    inputs: Sequence[Any]
    """A shape, or None, for each position."""
    outputs: Sequence[Shape]


Formula = Callable[[ShapedKernel], int | None]
FORMULAS: dict[str, Formula] = {}


def count_macs(call: ShapedKernel) -> int | None:
    """Return a call's multiply-accumulates, or None if there is no formula or a shape is missing."""
    if call.op_type not in FORMULAS or not call.outputs:
        return None
    if not any(map(prod, call.outputs)):
        return 0
    try:
        return FORMULAS[call.op_type](call)
    except (IndexError, TypeError, ValueError):
        return None


def filter_shape(call: ShapedKernel) -> Shape | None:
    """Return the shape of a convolution's filter, and None for any other kernel."""
    if FORMULAS.get(call.op_type) not in (_convolution, _transposed_convolution):
        return None
    if call.kernel.written_filter is not None:
        return call.kernel.written_filter or None
    shape: Shape | None = _filter(call)
    return shape


def _formula(*op_types: str) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys(op_types, formula))
        return formula

    return register


def _filter(call: ShapedKernel) -> Any:
    return call.inputs[3 if call.op_type.startswith("QLinear") else 1]


@_formula("Conv", "ConvInteger", "DeformConv", "FusedConv", "NhwcConv", "NhwcFusedConv", "QLinearConv")
def _convolution(call: ShapedKernel) -> int | None:
    """Count the whole filter at each position. That holds for any groups and any layout."""
    written = filter_shape(call)
    return prod(call.outputs[0]) // _filter(call)[0] * prod(written) if written else None


@_formula("ConvTranspose", "ConvTransposeWithDynamicPads", "QLinearConvTranspose")
def _transposed_convolution(call: ShapedKernel) -> int:
    return prod(call.inputs[0]) * prod(_filter(call)[1:])


@_formula("CausalConvWithState")
def _causal_convolution(call: ShapedKernel) -> int:
    return prod(call.outputs[0]) * prod(call.inputs[1][1:])


@_formula("MatMul", "FusedMatMul", "FusedMatMulActivation", "TransposeMatMul", "GemmFastGelu")
@_formula(
    "DynamicQuantizeMatMul", "MatMulInteger", "MatMulInteger16", "MatMulIntegerToFloat", "QLinearMatMul"
)
@_formula("MatMulBnb4", "MatMulFpQ4", "MatMulNBits")
def _matrix_product(call: ShapedKernel) -> int:
    left, attributes = call.inputs[0], call.kernel.attributes
    axis = -1
    if attributes.get("transA") and len(left) > 1:
        axis = 0 if attributes.get("transBatchA") else -2
    return prod(call.outputs[0]) * int(left[axis])


@_formula("Gemm", "FusedGemm", "GemmFloat8", "QGemm")
def _gemm(call: ShapedKernel) -> int:
    return prod(call.inputs[0]) * call.outputs[0][-1]


@_formula("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
def _recurrence(call: ShapedKernel) -> int:
    """Count both weights for each step of each sequence, in all directions."""
    data, weights, recurrent = call.inputs[:3]
    return prod(data[:2]) * (prod(weights) + prod(recurrent))


@_formula("Einsum")
def _einsum(call: ShapedKernel) -> int:
    """Count the products in pairs from the left, as the engine does them.

    An axis that nothing else has is summed beforehand.
    """
    terms, arrow, result = call.kernel.attributes["equation"].decode().replace(" ", "").partition("->")
    operands = [_axes(term, shape) for term, shape in zip(terms.split(","), call.inputs, strict=True)]
    letters = terms.replace(".", "").replace(",", "")
    kept: set[str | int] = set(result if arrow else (c for c in letters if letters.count(c) == 1))
    kept.update(axis for operand in operands for axis in operand if isinstance(axis, int))
    total, (left, *rest) = 0, operands
    for number, right in enumerate(rest, 1):
        later = kept.union(*rest[number:])
        both = {
            a: max(left.get(a, 1), right.get(a, 1))
            for a in left | right
            if a in later or (a in left and a in right)
        }
        total += prod(both.values())
        left = {axis: size for axis, size in both.items() if axis in later}
    return total


def _axes(term: str, shape: Shape) -> dict[str | int, int]:
    """Return the size of each of a term's axes.

    The axes of an ellipsis are numbered from its end, as they are broadcast.
    """
    before, _, after = term.partition("...")
    names: list[str | int] = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
    return dict(zip(names, shape, strict=True))


@_formula("Attention", "QAttention")
def _attention(call: ShapedKernel) -> int:
    """Count the scores and their weighted sum over all keys, as no mask saves any."""
    result = call.outputs[0]
    if not call.kernel.domain.startswith("com.microsoft"):
        query, key, _, _, past, *_ = *call.inputs, None, None
        return (prod(query) + prod(result)) * int(key[-2] + (past[-2] if past else 0))
    # This one projects its input first.
    data, weights = call.inputs[:2]
    keys = call.outputs[1][-2] if len(call.outputs) > 1 else data[1]
    query_width = (weights[1] - result[-1]) // 2
    return prod(data[:2]) * (prod(weights) + int(keys * (query_width + result[-1])))


@_formula("MultiHeadAttention")
def _multi_head_attention(call: ShapedKernel) -> int:
    query, key, *_ = *call.inputs, None
    is_packed = len(query) == 5  # With the keys and the values.
    keys = query[1] if is_packed else key[2] if len(key) == 4 else key[1]
    if len(call.outputs) > 1:
        keys = call.outputs[1][2]
    return (prod(query) // (3 if is_packed else 1) + prod(call.outputs[0])) * int(keys)


@_formula("GroupQueryAttention")
def _group_query_attention(call: ShapedKernel) -> int:
    return 2 * prod(call.outputs[0]) * call.outputs[1][2]
