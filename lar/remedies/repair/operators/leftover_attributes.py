"""Nodes that a conversion between opsets has left with parts of two versions of their operator."""

from collections.abc import Sequence

import numpy as np
import onnx

from lar.graph.protos import opset_of
from lar.remedies.opsets.fit import form_of, forms_of
from lar.remedies.opsets.steps import MOVED
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import BodyScope, label, scopes
from lar.remedies.working_copy import WorkingCopy


class LeftoverAttributes(Repair):
    name = "leftover-attributes"
    cause = "A node has an attribute of another version of its operator, which says nothing new."
    cure = "It is removed."
    order = 35
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, opset = [], opset_of(model.proto.opset_import)
        for scope in scopes(model.proto, model.proto):
            for node in (node for node in scope.body.node if not node.domain):
                for index, attribute in reversed(list(enumerate(node.attribute))):
                    if not attribute.ref_attr_name and _is_left_over(node, attribute, opset, scope):
                        changes.append(Change([label(node)], f"{label(node)} had {attribute.name}."))
                        del node.attribute[index]
        return changes


def _is_left_over(node: onnx.NodeProto, attribute: onnx.AttributeProto, opset: int, scope: BodyScope) -> bool:
    name, stated = attribute.name, form_of("", node.op_type, opset)
    if (node.op_type, name) == ("Split", "num_outputs"):
        return any(node.input[1:]) and attribute.i == len(node.output)
    if not stated or name in stated.attributes:
        return False
    forms, given = forms_of("", node.op_type), {each.name for each in node.attribute}
    if any(given <= form.attributes.keys() and len(node.input) in form.inputs for form in forms):
        return False  # The whole node is of another opset, which tells something of the other nodes.
    value = onnx.helper.get_attribute_value(attribute)
    for moved in (moved for (op_type, _), each in MOVED.items() if op_type == node.op_type for moved in each):
        if moved.attribute == name:
            held = scope.constant(node.input[moved.position]) if node.input[moved.position :] else None
            return held is not None and np.array_equal(np.ravel(held), np.ravel(value))
    defaults = (form.attributes[name].default_value for form in forms if name in form.attributes)
    return any(default.type and onnx.helper.get_attribute_value(default) == value for default in defaults)
