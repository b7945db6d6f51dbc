"""Writing an operator that an opset lacks in terms of others."""

from typing import Any

import numpy as np
import onnx

from lar.graph.protos import bodies_within, opset_of
from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.opsets.fit import RETIRED_IN
from lar.remedies.opsets.steps import step
from lar.remedies.tools.indices import END

# The experimental operators.


@step(RETIRED_IN, "Affine")
def _affine(draft: NodeDraft) -> None:
    scaled = draft.add("Mul", draft.node.input[0], draft.like_input(draft.get("alpha", 1.0)))
    draft.become("Add", scaled, draft.like_input(draft.get("beta", 0.0)))


@step(RETIRED_IN, "ImageScaler")
def _image_scaler(draft: NodeDraft) -> None:
    scaled = draft.add("Mul", draft.node.input[0], draft.like_input(draft.get("scale", 1.0)))
    draft.become("Add", scaled, draft.like_input(np.reshape(draft.get("bias", [0.0]), (-1, 1, 1))))


@step(RETIRED_IN, "Scale")
def _scale(draft: NodeDraft) -> None:
    draft.become("Mul", draft.node.input[0], draft.like_input(draft.get("scale", 1.0)))


@step(RETIRED_IN, "ParametricSoftplus", "ScaledTanh")
def _scaled_activation(draft: NodeDraft) -> None:
    activation = "Tanh" if draft.node.op_type == "ScaledTanh" else "Softplus"
    scaled = draft.add("Mul", draft.node.input[0], draft.like_input(draft.get("beta", 1.0)))
    draft.become("Mul", draft.add(activation, scaled), draft.like_input(draft.get("alpha", 1.0)))


@step(RETIRED_IN, "Crop")
def _crop(draft: NodeDraft) -> None:
    left, top, right, bottom = draft.get("border", [0] * 4)
    ends = [-bottom or END, -right or END]
    if size := draft.get("scale"):
        ends = [top + size[0], left + size[1]]
    draft.become("Slice", draft.node.input[0], *map(draft.constant, ([top, left], ends, [2, 3])))


@step(RETIRED_IN, "DynamicSlice")
def _dynamic_slice(draft: NodeDraft) -> None:
    draft.node.op_type = "Slice"


# The new operators that have no function body. Kahan's forms keep the digits of small values.


def _log1p(draft: NodeDraft) -> None:
    x, one = draft.node.input[0], draft.like_input(1)
    total = draft.add("Add", x, one)
    logarithm, kept = draft.add("Log", total), draft.add("Sub", total, one)
    corrected = draft.add("Mul", logarithm, draft.add("Div", x, kept))
    nonzero = draft.add("Where", draft.add("Equal", kept, x), logarithm, corrected)
    draft.become("Where", draft.add("Equal", total, one), x, nonzero)


def _expm1(draft: NodeDraft) -> None:
    x, one = draft.node.input[0], draft.like_input(1)
    power = draft.add("Exp", x)
    plain = draft.add("Sub", power, one)
    corrected = draft.add("Mul", plain, draft.add("Div", x, draft.add("Log", power)))
    nonzero = draft.add("Where", draft.add("Less", draft.add("Abs", x), one), corrected, plain)
    draft.become("Where", draft.add("Equal", power, one), x, nonzero)


def _floored_mod(draft: NodeDraft) -> None:
    divisor, zero = draft.node.input[1], draft.like_input(0)
    rest = draft.add("Mod", *draft.node.input, fmod=1)
    is_opposed = draft.add(
        "Less", draft.add("Mul", draft.add("Sign", rest), draft.add("Sign", divisor)), zero
    )
    draft.become("Where", is_opposed, draft.add("Add", rest, divisor), rest)


FORMULAS = {"Expm1": _expm1, "Log1p": _log1p, "Mod": _floored_mod}


def function_body(draft: NodeDraft, opset: int) -> tuple[list[onnx.NodeProto], int] | None:
    """Return the nodes by which the specification defines a node, and their opset, if it does."""
    node, schema = draft.original, onnx.defs.get_schema(draft.original.op_type, opset)
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        if not all(name in draft.scope.types for name in node.input if name):
            return None
        types = [draft.scope.types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
        content = schema.get_context_dependent_function(node.SerializeToString(), types)  # type: ignore[attr-defined]
        function = onnx.FunctionProto.FromString(content)
    else:
        function = schema.function_body
    if not function.node:
        return None

    names = dict.fromkeys(("", *function.input), "") | dict(zip(function.input, node.input, strict=False))
    names |= {formal: name for formal, name in zip(function.output, node.output, strict=False) if name}
    values = {name: formal.default_value for name, formal in schema.attributes.items()}
    values |= {attribute.name: attribute for attribute in node.attribute}

    def renamed(name: str) -> str:
        if name not in names:
            names[name] = draft.names(f"{node.output[0]}_{name}")
        return names[name]

    for body in bodies_within(function):
        for inner in body.node:
            inner.name = draft.names(f"{node.name}__{inner.op_type}") if node.name else ""
            inner.input[:], inner.output[:] = (
                map(renamed, list(inner.input)),
                map(renamed, list(inner.output)),
            )
            _resolve(inner, values)
        if isinstance(body, onnx.GraphProto):
            declared: list[Any] = [*body.input, *body.output, *body.initializer]
            for named in declared:
                named.name = renamed(named.name)
    return list(function.node), opset_of(function.opset_import) or opset


def _resolve(node: onnx.NodeProto, values: dict[str, onnx.AttributeProto]) -> None:
    """Replace the references to a function's attributes with their values."""
    for index, attribute in reversed(list(enumerate(node.attribute))):
        if reference := attribute.ref_attr_name:
            if values[reference].type:
                name = attribute.name
                attribute.CopyFrom(values[reference])
                attribute.name = name
            else:
                del node.attribute[index]
