"""What is certain of the shapes in a graph, whatever the sizes of its inputs."""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx

from lar.graph import Graph, Node, Tensor
from lar.graph.protos import forget_shapes, infer_shapes
from lar.tensors import Dim, Value

Dims = tuple[Dim, ...]
POOLS_OPSET = 22
"""Before this opset, shape inference counts a last window that the engine drops."""
OPAQUE = "lar.opaque"
"""A domain that inference knows nothing of."""


def infer_dims(graph: Graph) -> dict[str, Dims]:
    """Return the dimensions by key, for the tensors of the main graph whose rank can be inferred."""
    proto = graph.copy_proto()
    # What a file says of inner sizes is often left over from an export with another batch.
    forget_shapes((*proto.graph.value_info, *proto.graph.output))
    for info in proto.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_value < 0 or dim.dim_param in ("?", "None", "-1"):
                dim.Clear()
    if graph.opset < POOLS_OPSET:
        proto.opset_import.add(domain=OPAQUE, version=1)
        for node in filter(may_drop_a_window, graph.main.nodes):
            proto.graph.node[node.position].domain = OPAQUE
    main = infer_shapes(proto).graph
    dims: dict[str, Dims] = {
        info.name: tuple(map(_read, info.type.tensor_type.shape.dim))
        for info in (*main.input, *main.value_info, *main.output)
        if info.type.tensor_type.HasField("shape")
    }
    return dims | {stored.name: tuple(stored.dims) for stored in main.initializer}


def measure_shapes(
    graph: Graph, tensors: Iterable[Tensor], inputs: Mapping[str, Value]
) -> dict[str, tuple[int, ...]]:
    """Run the graph once, for what inference cannot tell."""
    keys = [tensor.key for tensor in tensors]
    if not keys:
        return {}
    proto, names = graph.copy_proto(), [f"lar/shape/{number}" for number in range(len(keys))]
    for key, name in zip(keys, names, strict=True):
        proto.graph.node.add(op_type="Shape", input=[key], output=[name])
        proto.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, None))
    infer = graph.engine.open(graph.source(proto), optimize=False, purpose="probing").inference(names)
    shapes = infer({info.name: inputs[info.name] for info in proto.graph.input if info.name in inputs})
    return {key: tuple(np.asarray(shape).tolist()) for key, shape in zip(keys, shapes, strict=True)}


def may_drop_a_window(node: Node) -> bool:
    """Whether it is a pool whose last window can start past its input."""
    if not (node.op_type.endswith("Pool") and node.attribute("ceil_mode")):
        return False
    kernel = node.attribute("kernel_shape", [])
    ends = node.attribute("pads", [0] * 2 * len(kernel))[len(kernel) :]
    strides = node.attribute("strides", [1] * len(kernel))
    return any(end + stride > size for end, stride, size in zip(ends, strides, kernel, strict=False))


def _read(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    return dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
