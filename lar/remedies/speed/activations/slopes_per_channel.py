"""PRelu with a slope for each channel, however it is spelled."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.activations.regions import Region, regions
from lar.remedies.speed.activations.terms import Term
from lar.remedies.speed.tools.convolution import Convolution, is_blocked
from lar.remedies.speed.tools.scaling import vector_along
from lar.tensors import Array


class SlopesPerChannel(GraphRemedy):
    name = "slopes-per-channel"
    cause = "A PRelu with a slope for each channel is slow, and interrupts the convolutions' blocked layout."
    cure = "It is computed as a weighted sum of its input and of the input's Relu."
    order = 63

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        found = [region for region in regions(editor) if region.shape and _is_two_rays(region.formula)]
        for region in sorted(found, key=lambda region: -len(region.nodes)):
            if all(node.graph for node in region.nodes) and (faster := _faster(editor, region)) is not None:
                yield editor.replace(region.result, faster)


def _faster(editor: Editor, region: Region) -> ir.Value | None:
    x, op = region.source, editor.op
    at_minus_one, at_one = region.formula(np.array([-1.0, 1.0])).T
    below, above = (side.astype(np.float32).reshape(region.shape) for side in (-at_minus_one, at_one))
    if not below.any() or (len(region.nodes) < 3 and all(node.op_type != "PRelu" for node in region.nodes)):
        return None  # It is an ordinary activation with a scale.
    is_bent = np.isfinite([below, above]).all() and not np.allclose(below, above)
    # With steeper slopes below zero than above, the two terms would cancel and lose digits.
    if not is_bent or (np.abs(below) > 16 * np.abs(above)).any():
        return None
    result: ir.Value | None = None
    if is_blocked(x) and (slopes := vector_along(below, 1, 4)) is not None:
        result = op.Add(_scaled(editor, op.Relu(x), above.ravel() - slopes), _scaled(editor, x, slopes))
    elif len(region.nodes) > 4 or any(node.op_type in ("PRelu", "Where") for node in region.nodes):
        result = op.Add(op.Mul(op.Relu(x), above - below), op.Mul(x, below))
    return result


def _scaled(editor: Editor, x: ir.Value, factors: Array) -> ir.Value:
    return Convolution.per_channel(factors, np.zeros_like(factors)).on(editor, x)


def _is_two_rays(formula: Term) -> bool:
    """Return whether f(kx) = k f(x) for every k > 0, so that the values at -1 and 1 say all."""
    return all(map(_keeps_rays, formula.steps))


def _keeps_rays(step: Term) -> bool:
    constants = [each for each in step.operands if not isinstance(each, Term)]
    if step.op_type in ("Mul", "Div", "PRelu"):
        return len(constants) == 1 and (step.op_type == "Mul" or isinstance(step.operands[0], Term))
    if step.op_type == "Clip":
        return all(np.isin(bound, (0, -np.inf, np.inf)).all() for bound in constants)
    joins = ("Add", "Sub", "Sum", "Max", "Min", "Where", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    is_plain = step.op_type in ("Abs", "Identity", "LeakyRelu", "Neg", "Relu", *joins)
    return is_plain and not any(np.any(constant) for constant in constants)
