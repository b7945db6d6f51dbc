"""What the engine's operators accept, its contrib operators included."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from onnxruntime.capi import onnxruntime_pybind11_state as native


class Formal(NamedTuple):
    """An input or an output of an operator."""

    type_variable: str
    """The formals that have the same one must have the same type."""
    types: frozenset[str]
    """What the schema allows, in its words, such as `tensor(float)`."""
    is_homogeneous: bool
    """Whether all inputs that it stands for have one type."""

    @property
    def takes_float16(self) -> bool:
        return "tensor(float16)" in self.types


class Formals(NamedTuple):
    """The last of each stands for any further ones too."""

    inputs: Sequence[Formal]
    outputs: Sequence[Formal]


@cache
def formals_of(domain: str, op_type: str, opset: int) -> Formals | None:
    """Return an operator's formals, or None if the engine does not have it by itself."""
    versions = [schema for schema in _schemas().get((domain, op_type), ()) if schema.since_version <= opset]
    if not versions:
        return None
    schema = max(versions, key=lambda schema: schema.since_version)
    return Formals(_described(schema.inputs), _described(schema.outputs))


@cache
def attribute_types_of(domain: str, op_type: str) -> dict[str, int]:
    """Return the code of each attribute's type, in any version of an operator that the engine has."""
    schemas = _schemas().get((domain, op_type), ())
    return {name: int(formal.type) for schema in schemas for name, formal in schema.attributes.items()}


def _described(formals: Sequence[Any]) -> list[Formal]:
    return [Formal(formal.typeStr, frozenset(formal.types), formal.isHomogeneous) for formal in formals]


@cache
def _schemas() -> dict[tuple[str, str], list[Any]]:
    found: dict[tuple[str, str], list[Any]] = {}
    for schema in native.get_all_operator_schema():
        found.setdefault((schema.domain, schema.name), []).append(schema)
    return found
