"""What is known of the values in each graph and function of a model, however faulty they are."""

import copy
from collections import ChainMap
from collections.abc import Callable, Iterable, MutableSequence
from typing import Any, NamedTuple

import onnx

from lar.engine.schemas import attribute_types_of
from lar.graph.normalize import subgraphs
from lar.graph.protos import (
    Body,
    all_nodes,
    forget_shapes,
    given_names,
    graphs,
    infer_shapes,
    roots,
)

_HIDDEN = "lar.hidden"


class BodyScope(NamedTuple):
    """A graph or a function, with what is known of the values that its nodes can read."""

    body: Body
    types: ChainMap[str, onnx.TypeProto]
    constants: ChainMap[str, onnx.TensorProto | None]

    def element_type(self, name: str) -> int:
        """Return the code of a tensor's type, or 0."""
        return self.types[name].tensor_type.elem_type if name in self.types else 0

    def rank(self, name: str) -> int | None:
        tensor = self.types.get(name, onnx.TypeProto()).tensor_type
        return len(tensor.shape.dim) if tensor.HasField("shape") else None

    def constant(self, name: str) -> Any:
        """Return the values of a constant that lies within the model, or None."""
        stored = self.constants.get(name)
        return None if stored is None or stored.external_data else onnx.numpy_helper.to_array(stored)


def label(node: onnx.NodeProto) -> str:
    """Return a node's name, or else words by which the user can find it."""
    return node.name or f"the {node.op_type} of {next(iter(node.output), 'nothing')}"


def replace_all(field: MutableSequence[Any], items: Iterable[Any]) -> None:
    """Give a repeated field these messages, some of which may be its own."""
    kept = [copy.deepcopy(item) for item in items]
    del field[:]
    field.extend(kept)


def inferred(model: onnx.ModelProto, hide: Callable[[onnx.NodeProto], bool] | None = None) -> onnx.ModelProto:
    """Return a copy whose types and shapes follow from its inputs alone, and not through hidden nodes."""
    bare = copy.deepcopy(model)
    for graph in graphs(bare):
        # Only the file knows the types after an operator of another domain.
        foreign = {name for node in graph.node if node.domain.startswith("com.") for name in node.output}
        replace_all(graph.value_info, (info for info in graph.value_info if info.name in foreign))
        for node in filter(_is_the_engines_own, graph.node):
            node.CopyFrom(onnx.helper.make_node("Expand", [node.input[0], "?"], node.output[:1]))
        forget_shapes((*graph.value_info, *graph.output, *(graph.input if graph is not bare.graph else ())))
    for port in bare.graph.output:
        port.ClearField("type")
    for dim in negative_dims(bare):
        dim.Clear()
    for node in filter(hide, all_nodes(bare)) if hide else ():
        node.domain = _HIDDEN
    bare.opset_import.add(domain=_HIDDEN, version=1)
    return infer_shapes(bare)


def negative_dims(model: onnx.ModelProto) -> list[onnx.TensorShapeProto.Dimension]:
    """Return the dimensions that some exporters write for a free one, and that inference computes with."""
    infos = (info for graph in graphs(model) for info in (*graph.input, *graph.output, *graph.value_info))
    return [dim for info in infos for dim in info.type.tensor_type.shape.dim if dim.dim_value < 0]


def _is_the_engines_own(node: onnx.NodeProto) -> bool:
    """Return whether only the engine has its operator in ONNX's domain. All those keep their input's type."""
    if node.domain or onnx.defs.has(node.op_type) or not any(node.input[:1]):
        return False
    return bool(attribute_types_of("", node.op_type))


def scopes(model: onnx.ModelProto, known: onnx.ModelProto | None = None) -> list[BodyScope]:
    """Return the scope of each of the `bodies`. `known` is a twin of the model with its types."""
    found: list[BodyScope] = []

    def add(body: Body, twin: Body, outer: BodyScope) -> None:
        scope = BodyScope(
            body, outer.types.new_child(_types(twin)), outer.constants.new_child(_constants(body))
        )
        if body is model.graph and model.ir_version >= 4:  # The user may feed a weight that is an input.
            scope.constants.update(dict.fromkeys(port.name for port in model.graph.input))
        for node, other in zip(body.node, twin.node, strict=True):
            for inner, same in zip(subgraphs(node), subgraphs(other), strict=True):
                add(inner.g, same.g, scope)
        found.append(scope)

    for body, twin in zip(roots(model), roots(known or inferred(model)), strict=True):
        add(body, twin, BodyScope(body, ChainMap(), ChainMap()))
    return found


def _types(body: Body) -> dict[str, onnx.TypeProto]:
    if isinstance(body, onnx.FunctionProto):
        return {}
    types = {w.name: onnx.helper.make_tensor_type_proto(w.data_type, w.dims) for w in body.initializer}
    infos = (*body.output, *body.value_info, *body.input)
    return types | {info.name: info.type for info in infos if info.type.WhichOneof("value")}


def _constants(body: Body) -> dict[str, onnx.TensorProto | None]:
    found: dict[str, onnx.TensorProto | None] = dict.fromkeys(given_names(body))
    if isinstance(body, onnx.GraphProto):
        found |= {stored.name: stored for stored in body.initializer}
    for node in body.node:
        if node.op_type == "Constant" and not node.domain and len(node.attribute) == len(node.output) == 1:
            found[node.output[0]] = _stored_in(node.attribute[0])
    return found


def _stored_in(attribute: onnx.AttributeProto) -> onnx.TensorProto | None:
    if attribute.ref_attr_name:
        return None
    if attribute.name == "value_ints":
        return onnx.helper.make_tensor("", onnx.TensorProto.INT64, [len(attribute.ints)], attribute.ints)
    if attribute.name == "value_int":
        return onnx.helper.make_tensor("", onnx.TensorProto.INT64, [], [attribute.i])
    return attribute.t if attribute.name == "value" else None
