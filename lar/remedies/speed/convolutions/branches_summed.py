"""Convolutions of one tensor, whose results are added up."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.convolution import Convolution, ConvSite, site_behind
from lar.remedies.speed.tools.operands import is_standard
from lar.remedies.speed.tools.scaling import scaling_before


class BranchesSummed(GraphRemedy):
    name = "branches-summed"
    cause = "Several convolutions of one tensor are added up, as a RepVGG block does in training."
    cure = "Their kernels are added up instead, and one convolution remains."
    order = 61

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Add", "Sum"):
            reader = editor.only_reader(node.outputs[0])
            if _adds_variables(reader):
                continue
            terms = _terms(editor, node)
            sites = [site for value in terms if (site := site_behind(editor, value))]
            if not sites or len(terms) < 2:
                continue
            main = max(sites, key=lambda site: site.layer.weight.size)
            total, rest = main.layer, []
            for value in terms:
                if value is not main.result:
                    branch = _branch(editor, value, main)
                    if branch and (summed := _added(total, branch)):
                        total = summed
                    else:
                        rest.append(value)
            if total is not main.layer and terms.count(main.result) == 1:
                result = total.on(editor, main.source)
                for value in rest:
                    result = editor.op.Add(result, value)
                yield editor.replace(node.outputs[0], result)


def _adds_variables(node: ir.Node | None) -> bool:
    if node is None or not is_standard(node, "Add", "Sum"):
        return False
    return not any(each and each.const_value is not None for each in node.inputs)


def _terms(editor: Editor, last: ir.Node) -> list[ir.Value]:
    """Return the tensors that a tree of additions sums."""
    terms, waiting = [], list(filter(None, last.inputs))
    while waiting:
        value = waiting.pop()
        maker = value.producer()
        if maker and _adds_variables(maker) and len(value.uses()) == 1 and editor.only_reader(value):
            waiting += filter(None, maker.inputs)
        else:
            terms.append(value)
    return terms


def _branch(editor: Editor, value: ir.Value, main: ConvSite) -> Convolution | None:
    """Return the convolution that makes a term from the main branch's input, which may be an identity."""
    if (site := site_behind(editor, value)) and site.source is main.source:
        return site.layer
    layer, rank = main.layer, main.layer.weight.ndim
    run = scaling_before(editor, value, rank)
    constants = run.per_channel(1, rank, layer.outputs)
    if run.source is not main.source or layer.inputs != layer.outputs or constants is None:
        return None
    ones = (1,) * (rank - 2)
    eye = np.tile(np.eye(layer.weight.shape[1], dtype=layer.weight.dtype), (layer.group, 1))
    identity = Convolution(
        eye.reshape(*eye.shape, *ones), 0 * layer.bias, ones, ones, (0,) * 2 * len(ones), layer.group
    )
    return identity.scaled(*constants)


def _added(total: Convolution, branch: Convolution) -> Convolution | None:
    """Return the sum, if the branch's window lies within the other's, and its result has the same size."""
    has_same_channels = branch.group == total.group and branch.weight.shape[:2] == total.weight.shape[:2]
    if not has_same_channels or branch.strides != total.strides:
        return None
    widths, axes = [(0, 0), (0, 0)], len(total.kernel)
    for axis, dilation in enumerate(total.dilations):
        before, after = (total.pads[side] - branch.pads[side] for side in (axis, axes + axis))
        spare = total.kernel[axis] - branch.kernel[axis]
        if min(before, after) < 0 or before % dilation or before + after != spare * dilation:
            return None
        if branch.kernel[axis] > 1 and branch.dilations[axis] != dilation:
            return None
        widths.append((before // dilation, after // dilation))
    return replace(total, weight=total.weight + np.pad(branch.weight, widths), bias=total.bias + branch.bias)
