"""Finding the parts of a graph that compute an element-wise function of one float32 tensor."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.speed.activations.terms import FUNCTIONS, Operand, Term, X
from lar.remedies.speed.tools.operands import all_inputs
from lar.remedies.speed.tools.scaling import MAX_CONSTANT_SIZE
from lar.remedies.speed.tools.sizes import keeps_shape
from lar.remedies.tools.ir_graphs import has_references

MAX_NODES = 20


@dataclass(frozen=True, eq=False)
class Region:
    """Nodes that read one tensor and constants, and of whose results only the last is read elsewhere."""

    nodes: list[ir.Node]
    formula: Term
    """A constant of several values is a column in it, so that each value gives a row of results."""
    shape: tuple[int, ...]
    """The shape of those constants, or () if all are scalars."""
    entry: tuple[ir.Node, int]

    @property
    def source(self) -> ir.Value:
        """The tensor that it reads now, which may be the replacement of another region."""
        node, index = self.entry
        value = node.inputs[index]
        assert value is not None
        return value

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]


def regions(editor: Editor) -> Iterator[Region]:
    """Yield every region, also those within others. Do not edit meanwhile."""
    if editor.opset < 7:  # Until then, operators broadcast by other rules.
        return
    # For each result, the tensors of which it is a function, from itself to the farthest.
    origins: dict[ir.Value, list[ir.Value]] = {}
    for node in editor.nodes(*FUNCTIONS):
        variables = _variables(node)
        if not variables or not _is_element_wise(node, variables[0]):
            continue
        first, *others = (origins.get(value, [value]) for value in variables)
        shared = [value for value in first[:MAX_NODES] if all(value in other for other in others)]
        origins[node.outputs[0]] = [node.outputs[0], *shared]
        for source in shared:
            if source.dtype == node.outputs[0].dtype == ir.DataType.FLOAT:
                nodes = _nodes_between(source, node)
                if nodes and _is_closed(nodes) and (region := _region(editor, source, nodes)):
                    yield region


def _variables(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and value.const_value is None]


def _is_element_wise(node: ir.Node, variable: ir.Value) -> bool:
    if has_references(node):
        return False
    if node.op_type == "Cast":
        return (variable.dtype, node.outputs[0].dtype) == (ir.DataType.BOOL, ir.DataType.FLOAT)
    constants = [value.const_value for value in node.inputs if value and value.const_value is not None]
    return all(
        each.size <= MAX_CONSTANT_SIZE and keeps_shape(each.shape.numpy(), variable) for each in constants
    )


def _nodes_between(source: ir.Value, last: ir.Node) -> list[ir.Node] | None:
    """Return the nodes from a tensor to a function of it, in order, or None if they are too many."""
    ordered: list[ir.Node] = []
    waiting = [last]
    while waiting:
        if len(ordered) + len(waiting) > MAX_NODES:
            return None
        makers = (value.producer() for value in _variables(waiting[-1]) if value is not source)
        if maker := next((maker for maker in makers if maker not in ordered), None):
            waiting.append(maker)
        else:
            ordered.append(waiting.pop())
    return ordered


def _is_closed(nodes: list[ir.Node]) -> bool:
    return all(
        node.graph is nodes[-1].graph
        and not node.outputs[0].is_graph_output()
        and all(use.node in nodes for use in node.outputs[0].uses())
        for node in nodes[:-1]
    )


def _region(editor: Editor, source: ir.Value, nodes: list[ir.Node]) -> Region | None:
    terms: dict[ir.Value | None, Term] = {source: X}
    shapes = set()
    for node in nodes:
        operands: list[Operand] = []
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        for index, value in enumerate(all_inputs(node, 3) if node.op_type == "Clip" else node.inputs):
            if value in terms:
                operands.append(terms[value])
            elif (constant := editor.constant(value)) is None:  # A bound that is absent, or an attribute.
                operands.append(
                    attributes.pop("min", -math.inf) if index == 1 else attributes.pop("max", math.inf)
                )
            elif constant.size == 1:
                operands.append(float(constant.item()))
            else:
                operands.append(constant.reshape(-1, 1))
                shapes.add(np.shape(constant))
        terms[node.outputs[0]] = Term(node.op_type, tuple(operands), attributes)
    if len(shapes) > 1:
        return None
    entry = nodes[0], list(nodes[0].inputs).index(source)
    return Region(nodes, terms[nodes[-1].outputs[0]], next(iter(shapes), ()), entry)
