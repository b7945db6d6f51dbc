"""Finding the float16 tensor that is too small to store, where that ruins an output."""

import numpy as np

from lar import Finding, GraphModel, Iteration, text
from lar.graph import Node, Tensor, read_stored
from lar.graph.ancestry import nodes_behind
from lar.judging import error_at
from lar.tensors import Discrepancy, Tolerance
from lar_plugins.checks.range.result import CHECK

RUINED = 0.5
"""The least error of an output, against its norm, that is looked into."""
LEAST_NORMAL = 2.0**-14
"""An output below this, such as the score of an absent object, may rightly become 0."""
SCALING_OPS = ("Mul", "Div", "Pow", "Cast", "MatMul", "Gemm", "Conv", "ReduceMean", "ReduceProd")
"""These make hardly a zero of operands that have none, unless the result underflows."""
MOST_ZEROS = 0.5
"""A result is lost if its share of zeros exceeds those of all its operands by this."""


def find_underflow(model: GraphModel, iteration: Iteration) -> Finding | None:
    """Return the finding of an output that is right only while the CPU computes float16 in float32."""
    if not model.widens_float16 or model.graph.is_random:
        return None
    stored, widened = model.outputs_for(iteration.inputs), model.timed_outputs_for(iteration.inputs)
    for output in (tensor for tensor in model.graph.main.outputs if tensor.is_float):
        change = Discrepancy(Tolerance()).add(widened[output.key], stored[output.key])
        if not (RUINED <= change.noise_ratio < np.inf and change.max_abs >= LEAST_NORMAL):
            continue
        effect = "effect", f"{output.label} changes by {change.noise_ratio:.0%} from the CPU's float32"
        data = {"output": output.name}
        if lost := _first_lost(model, output, iteration):
            tensor, node, share = lost
            rows = [
                ("node", f"{node.name} ({node.op_type})"),
                ("value", f"{share:.0%} of its elements are 0, as float16 holds nothing below 6e-08"),
            ]
            lines = [
                *text.table([*rows, effect], indent=0),
                "Keep this node in float32, as --convert float16 does.",
            ]
            return error_at(
                CHECK,
                f"{tensor.label} underflows in float16",
                tensor.name,
                node,
                iteration.index,
                lines,
                data,
            )
        if isinstance(value := stored[output.key], np.ndarray) and not value.any():
            lines = [*text.table([effect], indent=0), "--compare with the float32 model names the node."]
            message = f"{output.label} is all zero when float16 is stored as on a device"
            return error_at(CHECK, message, output.name, None, iteration.index, lines, data)
    return None


def _first_lost(model: GraphModel, output: Tensor, iteration: Iteration) -> tuple[Tensor, Node, float] | None:
    """Return the first tensor before an output that underflows, with its node and its share of zeros."""
    behind = nodes_behind([output], lambda tensor: not tensor.is_fixed)
    nodes = {n for n in behind if n.op_type in SCALING_OPS and n.outputs[0].key in model.graph.unrounded}
    wanted = {tensor for node in nodes for tensor in (*node.needs, *node.outputs) if not tensor.is_fixed}
    zeros: dict[Tensor, float] = {}
    walk = model.walk([tensor for tensor in model.graph.tensors.values() if tensor in wanted])
    for tensor, _, value in walk.fetch(iteration):
        zeros[tensor] = float(np.mean(np.asarray(value) == 0)) if np.asarray(value).size else 0
        if (node := tensor.producer) and node in nodes and zeros[tensor] >= MOST_ZEROS:
            given = sum(_stored_zeros(t) if t.is_fixed else zeros.get(t, 0) for t in node.needs)
            if zeros[tensor] - given >= MOST_ZEROS:
                return tensor, node, zeros[tensor]
    return None


def _stored_zeros(tensor: Tensor) -> float:
    counts = [(np.count_nonzero(chunk == 0), chunk.size) for chunk in read_stored(tensor)]
    return float(sum(zeros for zeros, _ in counts) / max(1, sum(size for _, size in counts)))
