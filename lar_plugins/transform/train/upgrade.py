"""Bringing an older model to the one opset that gradient rules have to know."""

from collections.abc import Mapping
from contextlib import suppress

import onnx
import onnx.version_converter

from lar import EngineError, GraphModel, ModelError
from lar.tensors import Discrepancy, Tolerance, Value
from lar_plugins.transform.train.settings import MODE_FLAG
from lar_plugins.transform.train.shapes import POOLS_OPSET, infer_dims, may_drop_a_window

OPSET = 18
IR_VERSION = 8
MAX_NOISE = 0.01
"""The engine may fuse the converted model otherwise, which shows in float16."""


def upgrade(model: GraphModel, inputs: Mapping[str, Value]) -> None:
    """Raise the model's opset. onnx converts a few operators wrongly, so these inputs' outputs must stay."""
    graph = model.graph
    opset = POOLS_OPSET if any(map(may_drop_a_window, graph.main.nodes)) else OPSET
    if graph.opset >= opset:
        return
    dims, before = infer_dims(graph), _outputs(model, inputs)
    with model.edit(MODE_FLAG) as proto:
        if graph.opset:
            for node in proto.graph.node:
                if graph.opset < 13 and node.op_type in ("Softmax", "LogSoftmax") and not node.domain:
                    _count_from_the_end(node, len(dims.get(node.input[0], ())))
            _convert(proto, graph.opset, opset)
        else:
            proto.opset_import.add(domain="", version=opset)
        proto.ir_version = max(proto.ir_version, IR_VERSION)
    after = _outputs(model, inputs) if before else {}
    for name in before.keys() & after.keys():
        if (change := Discrepancy(Tolerance()).add(before[name], after[name])).mismatch or (
            not change.passed and change.noise_ratio > MAX_NOISE
        ):
            raise ModelError(
                f"--train needs opset {opset}, but converting the model from {graph.opset} changes {name}",
                f"Export the model with opset {opset} or later.",
            )


def _outputs(model: GraphModel, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Return the model's outputs, or none if they tell nothing.

    A model that fails will do so again in its first step.
    """
    if not model.graph.is_random:
        with suppress(EngineError):
            return model.outputs_for({k: value for k, value in inputs.items() if k in model.graph.tensors})
    return {}


def _count_from_the_end(softmax: onnx.NodeProto, rank: int) -> None:
    """Spell a Softmax's last axis as -1, or the converter would flatten and reshape round it."""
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
