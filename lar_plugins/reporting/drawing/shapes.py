"""The shapes of tensors: as they are in a run, or else as onnx infers them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

import onnx

from lar import EngineError, GraphModel, Iteration, Run, text
from lar.graph import Builder, Graph, Merge, Node, Probe, Ref, Tensor
from lar.graph.protos import INFERENCE_ERRORS
from lar.tensors import Value, describe_value
from lar_plugins.reporting.drawing.schedule import operands

MAX_RANK = 6
"""A tensor of a higher rank shows only its leading axes."""


class ShapeProbe(Probe):
    """Reads -1 for an axis that the tensor lacks."""

    readings = {  # noqa: RUF012
        f"{merge.name}{axis}": merge for merge in (Merge.MIN, Merge.MAX) for axis in range(MAX_RANK + 1)
    }

    def __init__(self, tensors: Collection[Tensor]) -> None:
        self._tensors = tensors

    def wants(self, tensor: Tensor) -> bool:
        # Shape has no kernel for elements of less than a byte.
        return tensor in self._tensors and tensor.dtype is not None and tensor.dtype.bits >= 8

    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        padding = ops.constant([-1] * (MAX_RANK + 1), "int64")
        padded = ops("Concat", ops("Shape", ops.ref(tensor)), padding, axis=0)
        sizes = [ops("Gather", padded, ops.constant([axis], "int64")) for axis in range(MAX_RANK + 1)]
        return dict(zip(self.readings, sizes * 2, strict=True))


def telling_inputs(run: Run) -> Mapping[str, Value] | None:
    """Return the inputs that failed a check, or else the first.

    After Ctrl-C, return None: the user wants no further run.
    """
    failed = (finding.repro_case.iteration.inputs for finding in run.findings if finding.repro_case)
    return None if run.interrupted else next(failed, run.inputs.sets[0])


def find_shapes(
    model: GraphModel, graph: Graph, nodes: Iterable[Node], inputs: Mapping[str, Value] | None
) -> dict[Tensor, str]:
    """Return the shapes of the nodes' tensors, as text. Without `inputs`, nothing is run."""
    tensors = {tensor for node in nodes for tensor in (*operands(node), *node.outputs)}
    tensors.update(tensor for tensor in graph.main.outputs if tensor.kind != "computed")
    shapes = {tensor: text.shape(tensor.stored_shape) for tensor in tensors if tensor.is_fixed}
    if inputs is not None:
        shapes |= {t: describe_value(inputs[t.key]) for t in graph.main.given if t.key in inputs}
        with suppress(EngineError):
            shapes |= _measured(model, graph, tensors - shapes.keys(), inputs)
    if missing := [tensor for tensor in tensors if tensor not in shapes]:
        with suppress(*INFERENCE_ERRORS):
            inferred = dict(_declared(onnx.shape_inference.infer_shapes(graph.proto).graph))
            shapes |= {tensor: inferred[tensor.key] for tensor in missing if tensor.key in inferred}
    return shapes


def _measured(
    model: GraphModel, graph: Graph, tensors: set[Tensor], inputs: Mapping[str, Value]
) -> Iterator[tuple[Tensor, str]]:
    watch = model.watch(ShapeProbe(tensors), graph)
    try:
        seen = watch.read(Iteration(0, dict(inputs)))
    finally:
        watch.rest()
    rows = zip(*(column.tolist() for column in seen.values.values()), strict=True)
    for tensor, ran, row in zip(seen.tensors, seen.ran, rows, strict=True):
        if ran:
            ends = zip(row[: MAX_RANK + 1], row[MAX_RANK + 1 :], strict=True)
            dims = [f"{'' if least == most else '≤'}{most:.0f}" for least, most in ends if most >= 0]
            yield tensor, text.shape([*dims[:MAX_RANK], "..."] if len(dims) > MAX_RANK else dims)


def _declared(graph: onnx.GraphProto) -> Iterator[tuple[str, str]]:
    for info in (*graph.input, *graph.value_info, *graph.output):
        if info.type.tensor_type.HasField("shape"):
            yield info.name, text.shape(map(_dimension, info.type.tensor_type.shape.dim))
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from _declared(attribute.g)


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value
    return None if dim.dim_param.startswith("unk__") else dim.dim_param or None
