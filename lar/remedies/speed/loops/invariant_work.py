"""Work in a loop's body that gives the same in each trip."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.loops.bodies import LoopBody, loop_bodies
from lar.remedies.speed.tools.building import clone_outputs
from lar.remedies.speed.tools.kinds import ELEMENT_WISE, is_pure
from lar.remedies.speed.tools.operands import scalar_of
from lar.remedies.tools.ir_graphs import is_read

_HARMLESS = ELEMENT_WISE | {"Concat", "Conv", "Gemm", "MatMul", "Shape", "Transpose", "Unsqueeze"}
"""Operators that no value makes fail. Others may rely on a Loop that makes no trip when a list is empty."""


class InvariantWork(GraphRemedy):
    name = "invariant-work"
    cause = "A loop's body computes the same values in each trip."
    cure = "They are computed once, before the loop."
    order = 18

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for body in loop_bodies(editor):
            for node in body.nodes():
                if not _can_leave(body, node):
                    continue
                results = clone_outputs(editor, node, [body.outside(value) for value in node.inputs])
                for old, new in zip(node.outputs, results, strict=True):
                    if is_read(old):
                        new.type, new.shape = old.type, old.shape
                        yield editor.replace(old, editor.put_before(body.loop, new))


def _can_leave(body: LoopBody, node: ir.Node) -> bool:
    if node.op_type in ("Constant", "Identity") or not (is_pure(node) and any(map(is_read, node.outputs))):
        return False
    if not all(map(body.is_invariant, node.inputs)):
        return False
    if node.op_type == "DequantizeLinear":  # The engine fuses it with its reader only within one graph.
        return False
    trips = body.loop.inputs[0]
    if body.is_scan or (body.starts and (trips is None or (scalar_of(trips) or 0) > 0)):
        return True
    dtype = node.outputs[0].dtype
    divides_integers = node.op_type == "Div" and not (dtype and dtype.is_floating_point())
    return node.op_type in _HARMLESS and not divides_integers
