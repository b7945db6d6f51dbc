"""Bringing an older model to the one opset that gradient rules have to know."""

import onnx
import onnx.version_converter

from lar import GraphModel, ModelError
from lar_plugins.train.shapes import POOLS_OPSET, infer_dims, may_drop_a_window

OPSET = 18
IR_VERSION = 8


def upgrade(model: GraphModel) -> None:
    graph = model.graph
    opset = POOLS_OPSET if any(map(may_drop_a_window, graph.main.nodes)) else OPSET
    if graph.opset >= opset:
        return
    dims = infer_dims(graph)
    with model.edit() as proto:
        if graph.opset:
            for node in proto.graph.node:
                if graph.opset < 13 and node.op_type in ("Softmax", "LogSoftmax") and not node.domain:
                    _count_from_the_end(node, len(dims.get(node.input[0], ())))
            _convert(proto, graph.opset, opset)
        else:
            proto.opset_import.add(domain="", version=opset)
        proto.ir_version = max(proto.ir_version, IR_VERSION)


def _count_from_the_end(softmax: onnx.NodeProto, rank: int) -> None:
    """The converter flattens and reshapes round a Softmax, unless its axis is spelt -1."""
    if next((a.i for a in softmax.attribute if a.name == "axis"), 1) == rank - 1:
        del softmax.attribute[:]
        softmax.attribute.append(onnx.helper.make_attribute("axis", -1))


def _convert(proto: onnx.ModelProto, opset: int, wanted: int) -> None:
    try:
        converted = onnx.version_converter.convert_version(proto, wanted)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(
            f"--train needs opset {wanted}, and onnx cannot convert the model from opset {opset}",
            str(error).rpartition("failed: ")[2].strip(),
        ) from error
    main = proto.graph
    del main.node[:], main.initializer[:], proto.opset_import[:]
    proto.opset_import.extend(converted.opset_import)
    main.initializer.extend(converted.graph.initializer)
    for node in converted.graph.node:
        # What was an attribute is no node to draw or to place on a device.
        if node.op_type == "Constant" and not node.name:
            main.initializer.append(node.attribute[0].t)
            main.initializer[-1].name = node.output[0]
        else:
            main.node.append(node)
