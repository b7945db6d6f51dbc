"""The graphs, opsets and declared shapes of a model as its file has them, however faulty they are."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeAlias

import onnx

from lar.graph.normalize import all_graphs, opsets_of, subgraphs, weights

Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto
INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError)
"""What onnx's shape inference and its checker raise for a model that they refuse."""


def bodies(model: onnx.ModelProto) -> Iterator[Body]:
    """Yield all graphs and functions. The innermost come first, as rebuilding one copies those within."""
    for root in roots(model):
        yield from bodies_within(root)


def roots(model: onnx.ModelProto) -> list[Body]:
    return [model.graph, *model.functions]


def bodies_within(body: Body) -> Iterator[Body]:
    for node in body.node:
        for attribute in subgraphs(node):
            yield from all_graphs(attribute.g)
    yield body


def graphs(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    return [body for body in bodies(model) if isinstance(body, onnx.GraphProto)]


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the nodes of the main graph, of the functions, and of all their subgraphs."""
    return [node for body in bodies(model) for node in body.node]


def given_names(body: Body) -> list[str]:
    """Return the names of the inputs and the weights."""
    if isinstance(body, onnx.FunctionProto):
        return list(body.input)
    return [*(port.name for port in body.input), *(stored.name for stored in weights(body))]


def result_names(body: Body) -> list[str]:
    return list(body.output) if isinstance(body, onnx.FunctionProto) else [port.name for port in body.output]


def names_in(model: onnx.ModelProto) -> Iterator[str]:
    """Yield the name of each node and each value, in all graphs and functions."""
    for body in bodies(model):
        yield from (*given_names(body), *result_names(body))
        for node in body.node:
            yield from (node.name, *node.input, *node.output)


def opset_of(imports: Iterable[onnx.OperatorSetIdProto], domain: str = "") -> int:
    """Return the version of a domain among some imports, or 0."""
    return opsets_of(imports).get("" if domain == "ai.onnx" else domain, 0)


def dims_of(declared: onnx.TypeProto | None) -> list[int | str | None] | None:
    """Return the size or the name of each dimension, or None if not even the rank is declared."""
    if declared is None or not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in dims]


def forget_shapes(infos: Iterable[onnx.ValueInfoProto]) -> None:
    """Remove the shapes of those that are tensors. Their element types stay."""
    for info in infos:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")


def infer_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy with all that onnx can infer, or the model itself if inference refuses it."""
    with suppress(*INFERENCE_ERRORS):
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model
