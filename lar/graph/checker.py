"""What onnx's checker finds, sorted into violations and into what sound models have too.

The checker stops at its first complaint. So whatever is harmless is noted and taken out of a copy, and cannot
hide a violation behind it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx

from lar import text
from lar.engine.schemas import formals_of
from lar.graph.normalize import all_graphs, model_tensors
from lar.graph.protos import INFERENCE_ERRORS, opset_of

ENGINE_DOMAIN = "lar.engine"
FLAT_STFT = "STFT of rank 2"
MAX_LINE = 300
WEIGHTS_APART = 4
"""The first IR version in which a weight need not be an input."""


@dataclass
class Examination:
    violation: list[str] = field(default_factory=list)
    """The checker's words for the first one."""
    doubts: list[list[str]] = field(default_factory=list)
    """Each is the rest of a sentence about the model, and further lines."""
    engine_operators: set[str] = field(default_factory=set)


def examine(model: onnx.ModelProto) -> Examination:
    """Check a model whose large weights are external. The model is changed."""
    found = Examination(engine_operators=set(_set_engine_operators_apart(model)))
    for stored in model_tensors(model):
        for entry in (entry for entry in stored.external_data if entry.key == "location"):
            entry.value = "#"  # The checker looks for no file of such a name. Loading has found the real one.
    found.doubts += _waive_formalities(model)
    ports = (port.type.tensor_type for port in (*model.graph.input, *model.graph.output))
    rankless = [port for port in ports if port.elem_type and not port.HasField("shape")]
    try:
        for port in rankless:
            port.shape.SetInParent()
        onnx.checker.check_model(model)
        for port in rankless:
            port.ClearField("shape")
        found.doubts += _infer(model, found.engine_operators)
    except INFERENCE_ERRORS as error:
        found.violation = _lines(error)
    return found


def _set_engine_operators_apart(model: onnx.ModelProto) -> Iterator[str]:
    """Move the operators that only onnxruntime has in ONNX's domain to another, and yield their names."""
    opset = opset_of(model.opset_import)
    for node in (node for graph in all_graphs(model.graph) for node in graph.node):
        if not (node.domain or onnx.defs.has(node.op_type, opset)) and formals_of("", node.op_type, opset):
            node.domain = ENGINE_DOMAIN
            yield node.op_type
    model.opset_import.add(domain=ENGINE_DOMAIN, version=1)


def _waive_formalities(model: onnx.ModelProto) -> Iterator[list[str]]:
    """Mend what the specification demands and no runtime needs, and yield a doubt for each."""
    if unnamed := [graph for graph in all_graphs(model.graph) if not graph.name]:
        for graph in unnamed:
            graph.name = "graph"
        yield ["has a graph without a name, which onnx's checker refuses"]
    if 0 < model.ir_version < WEIGHTS_APART:
        listed = {port.name for port in model.graph.input}
        if any(weight.name not in listed for weight in model.graph.initializer):
            yield [f"has IR version {model.ir_version}, which wants each weight among the inputs"]
            model.ir_version = WEIGHTS_APART


def _infer(model: onnx.ModelProto, engine_operators: set[str]) -> Iterator[list[str]]:
    """Yield what inference objects to. The engine goes by the real shapes, which other checks look at."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        # PyTorch writes every STFT without the last axis that the specification asks for.
        if re.search(r"op_type:STFT.*must have rank 3", str(error)) and FLAT_STFT not in engine_operators:
            engine_operators.add(FLAT_STFT)
            for node in (node for graph in all_graphs(model.graph) for node in graph.node):
                if node.op_type == "STFT":
                    node.domain = ENGINE_DOMAIN
            yield from _infer(model, engine_operators)
            return
        advice = "onnxruntime goes by the real ones, but a stricter runtime or tool may refuse the model."
        if "differ" in str(error):
            advice = "A tool that trusts the declared shapes may go wrong. Remove the stale ones."
        yield ["has shapes or types that onnx's inference does not bear out", *_lines(error)[:1], advice]


def _lines(error: Exception) -> list[str]:
    # The checker also breaks lines within a sentence, after a space.
    lines = (line.strip().removeprefix("==> ") for line in re.sub(r" \n|\n ", " ", str(error)).splitlines())
    return [text.shortened(" ".join(line.split()), MAX_LINE) for line in lines if line][:3]
