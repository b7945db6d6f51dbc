"""Converting a model to another opset."""

import onnx
import onnx.version_converter

from lar.errors import ModelError
from lar.graph import Graph


def converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Return the model in this opset. onnx converts a few operators wrongly, so verify it."""
    try:
        result = onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).rpartition("failed: ")[2].strip()
        raise ModelError(f"onnx cannot convert the model to opset {opset}", reason) from error
    result.ir_version = max(result.ir_version, onnx.helper.find_min_ir_version_for(result.opset_import, True))
    # The converter names the dimensions that it does not know, in the outputs too.
    del result.graph.output[:], result.graph.value_info[:]
    result.graph.output.extend(model.graph.output)
    return result


def with_opset(graph: Graph, opset: int) -> Graph:
    """Return the graph in at least this opset."""
    if graph.opset >= opset:
        return graph
    if graph.opset:
        return graph.revised(converted(graph.proto, opset))
    model = graph.copy_proto()  # A model of ai.onnx.ml alone has no operator to convert.
    model.opset_import.add(domain="", version=opset)
    return graph.revised(model)
