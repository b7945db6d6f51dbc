"""Attributes whose values are spelt as a framework does, and not as ONNX does."""

import copy
from collections.abc import Sequence

import onnx

from lar.graph.protos import all_nodes
from lar.remedies.remedy import Change
from lar.remedies.repairing import Ambiguous, Repair, Rival
from lar.remedies.tools.scopes import label, replace_all, scopes
from lar.remedies.working_copy import WorkingCopy

_MODES = {b"bilinear": b"linear", b"trilinear": b"linear", b"bicubic": b"cubic"}
_SPELLINGS = {
    ("Resize", "mode"): _MODES,
    ("Upsample", "mode"): _MODES,
    ("Pad", "mode"): {b"replicate": b"edge", b"circular": b"wrap", b"zeros": b"constant"},
}
_UPPER_CASE = (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER", b"DCR", b"CRD", b"LEFT", b"RIGHT")
_LOWER_CASE = (b"constant", b"reflect", b"edge", b"nearest", b"linear", b"cubic", b"forward", b"reverse")


class AttributeValues(Repair):
    name = "attribute-spelling"
    cause = "An attribute's value is spelt in a way that its operator does not take."
    cure = "It is spelt as ONNX does."
    order = 31
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for node in (node for node in all_nodes(model.proto) if not node.domain):
            for attribute in node.attribute:
                if (right := _spelt_right(node.op_type, attribute)) != attribute:
                    was, now = map(_shown, (attribute, right))
                    changes.append(
                        Change([label(node)], f"{attribute.name} of {label(node)} was {was}, and is {now}.")
                    )
                    attribute.CopyFrom(right)
        return changes


class TwoPaddings(Repair):
    name = "two-paddings"
    cause = "A node has both auto_pad and pads."
    cure = "It keeps auto_pad, as both give the same."
    order = 32
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        found = [position for position, node in enumerate(all_nodes(model.proto)) if _has_two_paddings(node)]
        if not found:
            return []
        rival, changes = copy.deepcopy(model.proto), []
        own, others = all_nodes(model.proto), all_nodes(rival)
        for position in found:
            _remove(own[position], "pads")
            _remove(others[position], "auto_pad")
            changes.append(Change([label(own[position])]))
        fault = f"{changes[0].nodes[0]} has both auto_pad and pads"
        refusal = Ambiguous(fault, "auto_pad is meant, and pads has to be removed", "the reverse")
        self.job.rivals.append(Rival(rival, refusal))
        return changes


class NormalisationByPlace(Repair):
    name = "spatial-batch-norm"
    cause = "A BatchNormalization has spatial=0, although its weights are for whole channels."
    cure = "The attribute is removed."
    order = 42

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for scope in scopes(model.proto) if any(map(_is_by_place, all_nodes(model.proto))) else ():
            for node in filter(_is_by_place, scope.body.node):
                if scope.rank(node.input[1]) == 1 and (scope.rank(node.input[0]) or 0) > 2:
                    _remove(node, "spatial")
                    changes.append(Change([label(node)]))
        return changes


def _is_by_place(node: onnx.NodeProto) -> bool:
    return node.op_type == "BatchNormalization" and any(
        a.name == "spatial" and not a.i for a in node.attribute
    )


def _spelt_right(op_type: str, attribute: onnx.AttributeProto) -> onnx.AttributeProto:
    name, word = attribute.name, attribute.s
    if (op_type, name) == ("Transpose", "perm") and min(attribute.ints, default=0) < 0:
        return onnx.helper.make_attribute(name, [axis % len(attribute.ints) for axis in attribute.ints])
    if name not in ("auto_pad", "direction", "mode") or attribute.ref_attr_name:
        return attribute
    word = _SPELLINGS.get((op_type, name), {}).get(word.lower(), word)
    word = next((known for known in (*_UPPER_CASE, *_LOWER_CASE) if known.lower() == word.lower()), word)
    return attribute if word == attribute.s else onnx.helper.make_attribute(name, word)


def _shown(attribute: onnx.AttributeProto) -> str:
    return attribute.s.decode(errors="replace") or str(list(attribute.ints))


def _has_two_paddings(node: onnx.NodeProto) -> bool:
    given = {attribute.name: attribute.s for attribute in node.attribute}
    return not node.domain and "pads" in given and given.get("auto_pad", b"") not in (b"", b"NOTSET")


def _remove(node: onnx.NodeProto, name: str) -> None:
    replace_all(node.attribute, (attribute for attribute in node.attribute if attribute.name != name))
