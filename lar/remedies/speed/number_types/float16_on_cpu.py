"""A float16 model on a CPU, which computes in float32."""

from collections.abc import Iterator
from functools import partial

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.number_types.retyping import Retyping
from lar.remedies.speed.tools.building import cast
from lar.remedies.speed.tools.kinds import MOVING, is_pure
from lar.remedies.tools.ir_graphs import is_read

_HALF = ir.DataType.FLOAT16
_TYPE_BOUND = ("BitCast", "Cast", "CastLike", "DequantizeLinear", "EyeLike", "QuantizeLinear")
_COPYING = MOVING | {"Concat", "Shape", "Size", "Split"}
"""These have kernels for float16, so they are widened only to spare a Cast."""


class Float16OnCpu(GraphRemedy):
    name = "float16-on-cpu"
    cause = "The CPU computes float16 layers in float32, and casts their weights and results in each run."
    cure = "The layers say float32, so the engine casts the weights once. They take twice the memory."
    order = 26
    undoes_conversion = True

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        engine = editor.working_copy.engine
        if not engine.device.is_cpu or engine.strict_float16:
            return
        widen, narrow = (partial(cast, editor, dtype=dtype) for dtype in (ir.DataType.FLOAT, _HALF))
        retyping = Retyping(editor, _HALF, widen, narrow)
        for node in editor.nodes():
            if _can_widen(node) and (node.op_type not in _COPYING or retyping.follows(node)):
                yield retyping.move(node)


def _can_widen(node: ir.Node) -> bool:
    if not any(value and value.dtype == _HALF for value in node.inputs):
        return False
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    is_typed = all(isinstance(value.type, ir.TensorType) for value in values)
    return is_typed and is_pure(node) and node.op_type not in _TYPE_BOUND and any(map(is_read, node.outputs))
