"""Einsum, whose kernel transposes its operands in each run and packs none."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.products.contraction import Contraction, Factor
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import sizes_of


class EinsumAsMatMul(NodeRemedy):
    name = "einsum-as-matmul"
    cause = "An Einsum transposes its operands in each run, and the engine neither packs nor fuses it."
    cure = "It is a MatMul, or the other plain operators that its equation means."
    order = 35
    op_types = ("Einsum",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        equation = node.attributes.get_string("equation", "").replace(" ", "")
        given, arrow, wanted = equation.partition("->")
        factors = [_factor(text, operand(node, place)) for place, text in enumerate(given.split(","))]
        if not all(factors):
            return None
        known = [factor for factor in factors if factor]
        result = _result(wanted if arrow else None, known)
        sizes = _sizes(known, result)
        return None if sizes is None else Contraction(editor, sizes, result).of(known)


def _factor(text: str, value: ir.Value) -> Factor | None:
    """Return an operand with its labels, unless it takes a diagonal. An ellipsis counts from the end."""
    before, ellipsis, after = text.partition("...")
    letters = before + after
    if len(set(letters)) < len(letters) or (ellipsis and value.shape is None):
        return None
    hidden = 0 if value.shape is None else len(value.shape) - len(letters)
    return Factor(value, [*before, *map(str, range(-hidden, 0)), *after], value.const_value is not None)


def _result(text: str | None, factors: Sequence[Factor]) -> list[str]:
    counts = Counter(label for factor in factors for label in factor.labels)
    hidden = sorted((label for label in counts if not label.isalpha()), key=int)
    if text is None:
        return hidden + sorted(label for label, count in counts.items() if label.isalpha() and count == 1)
    before, ellipsis, after = text.partition("...")
    return [*before, *(hidden if ellipsis else []), *after]


def _sizes(factors: Sequence[Factor], result: Sequence[str]) -> dict[str, int | None] | None:
    """Return each label's size where it is fixed, or None if a label that is summed over is broadcast."""
    seen = defaultdict[str, set[int | None]](set)
    for factor in factors:
        for label, size in zip(
            factor.labels, sizes_of(factor.value) or [None] * len(factor.labels), strict=True
        ):
            seen[label].add(size)
    if any(1 in sizes and len(sizes) > 1 for label, sizes in seen.items() if label not in result):
        return None
    return {
        label: None if sizes == {1, None} else max(filter(None, sizes), default=None)
        for label, sizes in seen.items()
    }
