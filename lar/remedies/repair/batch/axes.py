"""Along which axes each operator works on its elements side by side, written like the terms of an Einsum."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from lar.remedies.repair.batch.flow import BatchFlow

Term = Sequence[Hashable]
"""A label for each axis. The operator works along an axis that has None, or whose label no output has."""

_ELEMENTWISE = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max
    Mean Min Mod Mul Or PRelu Pow StringConcat Sub Sum Where Xor""".split()  # noqa: SIM905
)
_LAST_AXIS = frozenset(
    """BiasGelu BiasSplitGelu DynamicQuantizeMatMul FastGelu MatMulBnb4 MatMulNBits SkipLayerNormalization
    SkipSimplifiedLayerNormalization""".split()  # noqa: SIM905
)
_PRODUCTS = ("MatMul", "MatMulInteger", "MatMulIntegerToFloat", "QLinearMatMul")
_OF_ITEMS = frozenset(
    """Attention Classifier Col2Im Conv DFT GridSample GroupNorm LRN Normalization Normalizer Pool Regressor
    Rotary STFT ToDepth ToSpace ZipMap""".split()  # noqa: SIM905
)
"""An operator with one of these words takes its items along the first axis only."""
_ITEM_INPUTS = {
    "Attention": (1, 2, 3, 4, 5),
    "DeformConv": (2, 4),
    "EmbedLayerNormalization": (1, 7),
    "GridSample": (1,),
    "MaxUnpool": (1,),
    "MultiHeadAttention": (1, 2, 4, 6, 7),
    "RotaryEmbedding": (3,),
}
"""The further inputs of those that have the items too."""


class Terms(NamedTuple):
    inputs: dict[int, Term]
    """An input that is left out must be the same for all items."""
    outputs: Sequence[Term]
    broadcasts: bool = False


def axes_of(flow: BatchFlow, node: ir.Node, index: int) -> list[int] | None:
    """Return the axes that a node has as an attribute or as this input."""
    if "axes" in node.attributes:
        return list(node.attributes["axes"].as_ints())
    known = flow.sizes.measured(node.inputs[index]) if index < len(node.inputs) else None
    return None if known is None else known.ravel().tolist()


def terms_of(flow: BatchFlow, node: ir.Node) -> Terms:
    op, get = node.op_type, node.attributes.get_int
    ranks = {index: len(flow.shape(value)) for index, value in enumerate(node.inputs) if value}
    rank = ranks.get(0, 0)
    if op in _ELEMENTWISE:
        return Terms({i: _aligned(r) for i, r in ranks.items()}, [_aligned(max(ranks.values()))], True)
    if op in _PRODUCTS or (op == "FusedMatMul" and not (get("transA") or get("transB"))):
        return _product(ranks, 3 if op == "QLinearMatMul" else 1)
    if op in ("Gemm", "FusedGemm"):
        first, second = "km" if get("transA") else "mk", "nk" if get("transB") else "kn"
        return Terms({0: first, 1: second, 2: "mn"[2 - ranks.get(2, 0) :]}, ["mn"], True)
    if op == "Einsum":
        return _einsum(node.attributes["equation"].as_string(), ranks)
    if op == "Transpose":
        return Terms({0: range(rank)}, [node.attributes.get_ints("perm") or range(rank)[::-1]])
    if op in ("LSTM", "GRU", "RNN"):
        steps, whole = ("b..", "b...") if get("layout") else (".b.", "..b.")
        terms = {0: _only(steps), 4: "b", 5: _only(steps), 6: _only(steps)}
        return Terms(terms, [_only(whole), _only(steps), _only(steps)])
    if op == "ReverseSequence":
        term = _only("b." if get("batch_axis", 1) == 0 else ".b")
        return Terms({0: [*term, *[None] * (rank - 2)], 1: "b"}, [term])
    if op == "OneHot":
        axis = get("axis", -1) % (rank + 1)
        return Terms({0: range(rank)}, [[*range(axis), None, *range(axis, rank)]])
    if op in ("GatherElements", "ScatterElements", "Scatter"):
        term = _without(rank, [get("axis", 0)])
        return Terms(dict.fromkeys(ranks, term), [term])
    if (worked := _worked_axes(flow, node, rank)) is not None:
        term = _without(rank, worked)
        kept = [label for label in term if label is not None]
        outputs = [term if len(flow.shape(result)) >= rank else kept for result in node.outputs]
        return Terms(dict.fromkeys((0, 1) if op.startswith("Skip") else (0,), term), outputs)
    return _by_shapes(flow, node, ranks)


def _worked_axes(flow: BatchFlow, node: ir.Node, rank: int) -> Sequence[int] | None:
    """Return the axes of its first input that an operator works along, if it treats all others alike."""
    op, get = node.op_type, node.attributes.get_int
    if op.startswith("Reduce"):
        return axes_of(flow, node, 1) or ([] if get("noop_with_empty_axes") else range(rank))
    if op in ("Softmax", "LogSoftmax", "Hardmax") and flow.editor.opset < 13:
        return range(get("axis", 1) % rank, rank)
    if op in ("Softmax", "LogSoftmax", "Hardmax", "TopK", "LpNormalization"):
        return [get("axis", -1)]
    if op in ("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization"):
        return range(get("axis", -1) % rank, rank)
    if op in ("ArgMax", "ArgMin"):
        return [get("axis", 0)]
    if op in ("CumSum", "CumProd"):
        return axes_of(flow, node, 1) or range(rank)
    if op == "MeanVarianceNormalization":
        return node.attributes.get_ints("axes") or [0, 2, 3]
    if op == "Compress":
        return [get("axis", 0)] if "axis" in node.attributes else range(rank)
    if op in ("Trilu", "Det", "Inverse"):
        return [-2, -1]
    return [-1] if op in _LAST_AXIS else None


def _by_shapes(flow: BatchFlow, node: ir.Node, ranks: dict[int, int]) -> Terms:
    """Return the terms of any other operator. For one that is not listed here, they rest on the proof."""
    shapes = [flow.shape(result) for result in node.outputs]
    if not any(word in node.op_type for word in _OF_ITEMS):
        alike = [index for index in ranks if flow.place(node.inputs[index])]
        if all(ranks[index] == len(shapes[0]) for index in alike) or not shapes[0]:
            term = range(ranks[alike[0]])
            return Terms(dict.fromkeys(alike, term), [term] * len(shapes))
    further = () if node.domain and node.op_type == "Attention" else _ITEM_INPUTS.get(node.op_type, ())
    if "Conv" not in node.op_type:
        further += tuple(index for index in ranks if flow.place(node.inputs[index]))
    terms = {index: ["b", *[None] * (ranks[index] - 1)] for index in (0, *further) if index in ranks}
    if node.op_type == "Attention" and not node.domain and 3 in ranks:  # The mask is broadcast.
        terms[3] = ["b", None, None, None][4 - ranks[3] :]
    return Terms(dict(terms), ["b"] * len(shapes))


def _aligned(rank: int) -> Term:
    """Return labels that count from the last axis, as broadcasting does."""
    return range(-rank, 0)


def _only(pattern: str) -> Term:
    return [None if letter == "." else letter for letter in pattern]


def _without(rank: int, worked: Sequence[int]) -> Term:
    return [None if axis in worked or axis - rank in worked else axis for axis in range(rank)]


def _product(ranks: dict[int, int], second: int) -> Terms:
    left = [*_aligned(ranks[0] - 2), "m", "k"] if ranks[0] > 1 else ["k"]
    right = [*_aligned(ranks[second] - 2), "k", "n"] if ranks[second] > 1 else ["k"]
    result = [*_aligned(max(ranks[0], ranks[second]) - 2), *(x for x in "mn" if x in (*left, *right))]
    return Terms({0: left, second: right}, [result], True)


def _einsum(equation: str, ranks: dict[int, int]) -> Terms:
    def labels(term: str, hidden: int) -> list[Hashable]:
        before, dots, after = term.partition("...")
        return [*before, *_aligned(hidden if dots else 0), *after]

    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [ranks[index] - len(term.replace("...", "")) for index, term in enumerate(terms)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in given if x.isalpha() and given.count(x) == 1))
    inputs: dict[int, Term] = {index: labels(term, hidden[index]) for index, term in enumerate(terms)}
    return Terms(inputs, [labels(result, max(hidden))], True)
