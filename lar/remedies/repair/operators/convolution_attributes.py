"""Attributes of a convolution that its weight contradicts, as after pruning or a change of the weight."""

from collections.abc import Iterator, Sequence

import onnx

from lar.graph.protos import all_nodes
from lar.remedies.remedy import Change
from lar.remedies.repairing import Ambiguous, Repair
from lar.remedies.tools.scopes import BodyScope, label, scopes
from lar.remedies.working_copy import WorkingCopy


class ConvolutionAttributes(Repair):
    name = "convolution-attributes"
    cause = "A convolution's attributes do not fit its weight."
    cure = "They now follow from the weight's shape."
    order = 33

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if not any(map(_is_convolution, all_nodes(model.proto))):
            return []
        changes: list[Change] = []
        for scope in scopes(model.proto):
            for node in filter(_is_convolution, scope.body.node):
                changes += _mend(node, scope)
        return changes


def _is_convolution(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Conv", "ConvTranspose") and not node.domain and len(node.input) > 1


def _mend(node: onnx.NodeProto, scope: BodyScope) -> Iterator[Change]:
    weight = scope.constants.get(node.input[1])
    if weight is None or len(weight.dims) < 3 or scope.rank(node.input[0]) != len(weight.dims):
        return
    channels = scope.types[node.input[0]].tensor_type.shape.dim[1].dim_value
    for attribute in node.attribute:
        if attribute.ref_attr_name:
            continue
        stated = onnx.helper.get_attribute_value(attribute)
        if attribute.name == "group" and node.op_type == "Conv":
            right: int | list[int] = _groups(stated, channels, weight.dims)
        elif attribute.type == onnx.AttributeProto.INTS:
            right = _for_each_axis(attribute.name, stated, list(weight.dims[2:]))
        else:
            continue
        if right != stated:
            if attribute.name == "kernel_shape" and _is_padded_for(stated, node):
                raise Ambiguous(
                    f"{label(node)} has the kernel_shape and the pads of {stated}, and a weight of {right}",
                    "the weight is meant, and both have to follow it",
                    "the node has the wrong weight",
                )
            attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, right))
            yield Change([label(node)], f"{attribute.name} of {label(node)} was {stated}, and is {right}.")


def _is_padded_for(kernel: Sequence[int], node: onnx.NodeProto) -> bool:
    """Return whether the node's pads are those with which this kernel keeps the size."""
    pads = next((list(each.ints) for each in node.attribute if each.name == "pads"), [])
    return any(pads) and pads == [size // 2 for size in kernel] * 2


def _groups(stated: int, channels: int, weight: Sequence[int]) -> int:
    """Return the groups of a depthwise Conv. With other channels that do not fit, the input may be wrong."""
    is_depthwise = stated > 1 and weight[1] == 1 and weight[0] == channels
    return channels if is_depthwise else stated


def _for_each_axis(name: str, stated: list[int], kernel: list[int]) -> list[int]:
    """Return an attribute in full. Frameworks give one stride for all axes, and one pad for both ends."""
    if name == "kernel_shape":
        return kernel
    if name in ("dilations", "strides") and len(stated) == 1:
        return stated * len(kernel)
    if name == "pads" and len(stated) == 1:
        return stated * 2 * len(kernel)
    if name == "pads" and len(stated) == len(kernel) and len(set(stated)) == 1:
        return stated * 2
    return stated
