"""The spellings of a GELU that onnxruntime fuses by itself, and that no remedy should disturb."""

import math

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.activations.regions import regions
from lar.remedies.speed.activations.terms import Term, X, term


def gelu_spellings(*, is_tanh: bool) -> list[Term]:
    if is_tanh:
        gate = term("Tanh", (X + term("Pow", X, 3.0) * 0.044715) * math.sqrt(2 / math.pi)) + 1.0
        return [X * 0.5 * gate]
    gate = term("Erf", X / math.sqrt(2)) + 1.0
    return [X * gate * 0.5, X * 0.5 * gate]


def nodes_of_fused_gelus(editor: Editor) -> set[ir.Node]:
    if not any(True for _ in editor.nodes("Erf", "Tanh")):
        return set()
    exact, by_tanh = ({each.spelling for each in gelu_spellings(is_tanh=kind)} for kind in (False, True))
    nodes: set[ir.Node] = set()
    for region in regions(editor):
        spelling = region.formula.spelling
        if spelling in exact or (spelling in by_tanh and not region.result.is_graph_output()):
            nodes.update(region.nodes)
    return nodes


def needs_gelu_operator(formula: Term, result: ir.Value) -> bool:
    """Return whether no spelling would do: the engine fuses no GELU by Tanh that ends in an output."""
    return formula.op_type == "Gelu" and bool(formula.attributes) and result.is_graph_output()
