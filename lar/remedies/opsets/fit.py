"""Which opsets a node can belong to."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import onnx

from lar.remedies.tools.scopes import BodyScope

RETIRED = ("Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh")
"""The experimental operators, which onnx has forgotten and the engine runs up to opset 9."""
RETIRED_IN = 10
NEW_MEANINGS = {
    "PRelu": 7,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Softmax": 13,
    "RoiAlign": 16,
    "DFT": 20,
    "GroupNormalization": 21,
}
"""The operators of which the very same node computes something else from some opset on."""
_FLOATS = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.BFLOAT16,
)


class OperatorForm(NamedTuple):
    """What one version of an operator asks of a node."""

    since: int
    is_deprecated: bool
    has_body: bool
    """Whether the specification defines it by other operators, which the engine runs if it has no kernel."""
    inputs: range
    outputs: range
    required: list[int]
    """The positions of the inputs that cannot be left empty."""
    attributes: dict[str, Any]
    input_types: list[frozenset[str]]
    """The last of these stands for any further inputs too."""
    output_types: list[frozenset[str]]


def newest_known(domain: str) -> int:
    """Return the last opset of a domain that onnx knows, or 0."""
    return int(onnx.defs.C.schema_version_map().get(domain, (0, 0))[1])


@cache
def form_of(domain: str, op_type: str, opset: int) -> OperatorForm | None:
    try:
        schema: Any = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None
    return OperatorForm(
        schema.since_version,
        schema.deprecated,
        schema.has_function or schema.has_context_dependent_function,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        [index for index, formal in enumerate(schema.inputs) if formal.option.name == "Single"],
        dict(schema.attributes),
        [frozenset(formal.types) for formal in schema.inputs],
        [frozenset(formal.types) for formal in schema.outputs],
    )


@cache
def forms_of(domain: str, op_type: str) -> list[OperatorForm]:
    """Return every version of an operator that onnx knows, the oldest first."""
    forms = (form_of(domain, op_type, opset) for opset in range(1, newest_known(domain) + 1))
    return list({form.since: form for form in forms if form}.values())


def was_ever_standard(node: onnx.NodeProto) -> bool:
    return is_retired(node) or bool(forms_of(node.domain, node.op_type))


def is_retired(node: onnx.NodeProto) -> bool:
    return not node.domain and node.op_type in RETIRED


def fits(node: onnx.NodeProto, opset: int, scope: BodyScope) -> bool:
    """Return whether a node of a standard operator is valid in this opset, as far as its types are known."""
    if is_retired(node):
        return opset < RETIRED_IN
    form = form_of(node.domain, node.op_type, opset)
    if form is None or form.is_deprecated:
        return False
    if len(node.input) not in form.inputs or len(node.output) not in form.outputs:
        return False
    if not all(node.input[index] for index in form.required if index < len(node.input)):
        return False
    given = {attribute.name: attribute for attribute in node.attribute}
    for name, attribute in given.items():
        if name not in form.attributes or attribute.type != form.attributes[name].type.value:
            return False
    if any(formal.required and name not in given for name, formal in form.attributes.items()):
        return False
    has_types = _have_types(node.input, form.input_types, scope)
    return (
        has_types and _have_types(node.output, form.output_types, scope) and _obeys_text(node, opset, scope)
    )


def schema_type(code: int) -> str:
    """Return how schemas spell a tensor of this element type."""
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


def _have_types(names: Iterable[str], allowed: list[frozenset[str]], scope: BodyScope) -> bool:
    for index, code in enumerate(map(scope.element_type, names)):
        if code and schema_type(code) not in allowed[min(index, len(allowed) - 1)]:
            return False
    return True


def _obeys_text(node: onnx.NodeProto, opset: int, scope: BodyScope) -> bool:
    """Return whether a node keeps the rules that only the specification's text has."""
    given = {attribute.name: attribute for attribute in node.attribute}
    match node.op_type:
        case "Resize":
            return opset < 11 or len(node.input) > 2
        case "Split":
            return opset < 18 or any(node.input[1:]) or "num_outputs" in given
        case "GridSample" if "mode" in given:
            return given["mode"].s not in ((b"linear", b"cubic") if opset < 20 else (b"bilinear", b"bicubic"))
        case "ScatterElements" | "ScatterND" if "reduction" in given:
            return opset >= {b"max": 18, b"min": 18, b"mean": 29}.get(given["reduction"].s, 0)
        case "Pad" if "mode" in given:
            return opset >= 19 or given["mode"].s != b"wrap"
        case "Gemm":
            return opset >= 29 or scope.rank(node.input[0]) in (2, None)
        case "Mod" if "fmod" not in given or not given["fmod"].i:
            return opset >= 28 or scope.element_type(node.input[0]) not in _FLOATS
    return True
