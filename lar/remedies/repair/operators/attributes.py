"""Attributes that no version of their operator takes as they are."""

import copy
import difflib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from lar.engine.schemas import attribute_types_of
from lar.graph.protos import all_nodes, opset_of
from lar.remedies.opsets.fit import form_of, forms_of
from lar.remedies.remedy import Change
from lar.remedies.repairing import MAX_RIVALS, Ambiguous, Repair, Rival, Unrepairable
from lar.remedies.tools.scopes import label, replace_all
from lar.remedies.working_copy import WorkingCopy

_FIELDS = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}
_SYNONYMS = {"dim": "axis", "dims": "axes", "eps": "epsilon", "groups": "group", "keepdim": "keepdims",
             "negative_slope": "alpha", "padding": "pads", "slope": "alpha"}  # fmt: skip
_CHANGING_THE_WORK = ("activation", "data_format", "fused_activation_function", "layout")
"""A tool that writes one of these means other numbers than the plain operator gives."""
_NEUTRAL_VALUES = {
    **dict.fromkeys(("adj_x", "adj_y", "transA", "transB", "transpose_a", "transpose_b"), 0),
    **dict.fromkeys(("align_corners", "bias", "ceil_mode", "negative_slope", "reverse", "threshold"), 0),
    **dict.fromkeys(("alpha", "beta", "scale", "temperature"), 1),
    **dict.fromkeys(("max", "max_value"), math.inf),
    "min": -math.inf,
}
"""These take part in the arithmetic wherever they are known, unless they have this value."""


class MistypedAttributes(Repair):
    name = "mistyped-attributes"
    cause = "An attribute has another type than its operator takes, or is there twice."
    cure = "It now has the same value once, in the right type."
    order = 30
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for node in all_nodes(model.proto):
            allowed, seen = _allowed(node, model.proto), dict[str, AttributeProto]()
            for attribute in node.attribute:
                if attribute.name in allowed and _retype(node, attribute, allowed[attribute.name]):
                    kind = AttributeProto.AttributeType.Name(attribute.type).lower()
                    changes.append(Change([label(node)], f"{attribute.name} of {label(node)} is now {kind}."))
                if seen.setdefault(attribute.name, attribute) != attribute:
                    fault = f"{label(node)} has two different values for {attribute.name}"
                    raise Ambiguous(fault, "the first is meant", "the second")
            if len(seen) < len(node.attribute):
                replace_all(node.attribute, seen.values())
                changes.append(Change([label(node)], f"{label(node)} had an attribute twice."))
        return changes


class UnknownAttributes(Repair):
    name = "unknown-attributes"
    cause = "A node has an attribute that no version of its operator knows."
    cure = "It is removed."
    order = 31
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, misspelt = [], []
        for position, node in enumerate(all_nodes(model.proto)):
            if not forms_of(node.domain, node.op_type) and not _allowed(node, model.proto):
                continue
            allowed, given = _allowed(node, model.proto), {each.name for each in node.attribute}
            for index, attribute in reversed(list(enumerate(node.attribute))):
                if attribute.name in allowed or attribute.name.startswith("__"):  # onnx passes over those.
                    continue
                if meant := _meant_by(attribute.name, sorted(allowed.keys() - given)):
                    misspelt.append((position, copy.deepcopy(attribute), meant))
                elif _changes_the_work(node, attribute):
                    raise Ambiguous(
                        _unknown(node, attribute),
                        "the node is meant to honour it, which needs further nodes or another operator",
                        "it means nothing, and has to be removed",
                    )
                changes.append(Change([label(node)], f"{label(node)} had {attribute.name}."))
                del node.attribute[index]
        for position, attribute, meant in misspelt[: MAX_RIVALS + 1]:
            node = all_nodes(rival := copy.deepcopy(model.proto))[position]
            refusal = Ambiguous(
                _unknown(node, attribute),
                f"it stands for {meant}, and has to be renamed",
                "it means nothing, and has to be removed",
            )
            if any(
                form.attributes[meant].required
                for form in forms_of(node.domain, node.op_type)
                if meant in form.attributes
            ):
                raise Unrepairable(
                    refusal.message, f"If it stands for {meant}, which the node lacks, rename it."
                )
            attribute.name = meant
            node.attribute.append(attribute)
            self.job.rivals.append(Rival(rival, refusal))
        return changes


def _allowed(node: onnx.NodeProto, model: onnx.ModelProto) -> dict[str, list[int]]:
    """Return the types that each attribute has in some version of an operator, the stated version's first."""
    stated = form_of(node.domain, node.op_type, opset_of(model.opset_import, node.domain))
    allowed: dict[str, list[int]] = {}
    for form in filter(None, (stated, *reversed(forms_of(node.domain, node.op_type)))):
        for name, formal in form.attributes.items():
            allowed.setdefault(name, []).append(formal.type.value)
    if not stated:  # The engine has some operators that onnx lacks.
        for name, code in attribute_types_of(node.domain, node.op_type).items():
            allowed.setdefault(name, []).append(code)
    return allowed


def _retype(node: onnx.NodeProto, attribute: AttributeProto, types: Sequence[int]) -> bool:
    """Give an attribute the type that its operator takes. Return whether it had another."""
    is_untyped = not attribute.type
    if is_untyped:
        filled = [_FIELDS[field.name] for field, _ in attribute.ListFields() if field.name in _FIELDS]
        attribute.type = filled[0] if filled else types[0]  # type: ignore[assignment]
    # A type that only the first opsets took is a slip, unless the model is of those.
    is_ancient = (node.op_type, attribute.name) in (("Cast", "to"), ("LpPool", "p"), ("GlobalLpPool", "p"))
    if attribute.ref_attr_name or attribute.type in (types[:1] if is_ancient else types):
        return is_untyped
    value = onnx.helper.get_attribute_value(attribute)
    try:
        attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, _as(types[0], value), None, types[0]))
    except (TypeError, ValueError, OverflowError):
        wanted = AttributeProto.AttributeType.Name(types[0]).lower()
        raise Unrepairable(
            f"{attribute.name} of {label(node)} must be {wanted}, which its value cannot be read as",
            "Give it the value that is meant, or export the model again.",
        ) from None
    return True


def _as(code: int, value: Any) -> Any:
    """Return the very same numbers or words in an attribute's type, or raise a ValueError."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    elif isinstance(value, bytes) and code == AttributeProto.INT and not value.lstrip(b"-").isdigit():
        value = onnx.TensorProto.DataType.Value(value.decode().upper())
    values = np.ravel(value)
    if code in (AttributeProto.STRING, AttributeProto.STRINGS) and values.dtype.kind == "S":
        items = values.tolist()
    elif code in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        items = values.astype(float).tolist()
    elif code in (AttributeProto.INT, AttributeProto.INTS) and (values.astype(float) % 1 == 0).all():
        items = [int(each) for each in values.tolist()]
    else:
        raise ValueError
    if code in (AttributeProto.FLOATS, AttributeProto.INTS, AttributeProto.STRINGS):
        return items
    (item,) = items
    return item


def _unknown(node: onnx.NodeProto, attribute: AttributeProto) -> str:
    return f"{label(node)} has the attribute {attribute.name}, which {node.op_type} does not know"


def _meant_by(name: str, absent: Sequence[str]) -> str | None:
    """Return the attribute that a name may be a slip for."""
    if _SYNONYMS.get(name) in absent:
        return _SYNONYMS[name]
    if name in _CHANGING_THE_WORK:
        return None
    return next(iter(difflib.get_close_matches(name.lower(), absent, 1, 0.65)), None)


def _changes_the_work(node: onnx.NodeProto, attribute: AttributeProto) -> bool:
    if attribute.name in _CHANGING_THE_WORK:
        return bool(attribute.i) or attribute.s.upper() not in (b"", b"NCHW", b"NONE")
    if attribute.name not in _NEUTRAL_VALUES:
        return False
    is_slope = (node.op_type, attribute.name) == ("Relu", "alpha")
    return (attribute.f or attribute.i) != (0 if is_slope else _NEUTRAL_VALUES[attribute.name])
