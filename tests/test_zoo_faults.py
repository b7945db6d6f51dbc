"""On shipped models, rounding raises no alarm, and 1% in one layer's weights is found at that layer."""

import numpy as np
import onnx
import onnxruntime
import pytest
import zoo
from onnx import numpy_helper

import real
from support import errors, run

pytestmark = real.MARKS

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM")
REACHES = 1e-5
"""A change has reached an output if it moves that by this share of its norm."""


def layers_of(graph, outer=None):
    """Yield each layer with its weights, in any subgraph."""
    stored = (outer or {}) | {tensor.name: tensor for tensor in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type in LAYERS and node.input[1] in stored:
            yield node, stored[node.input[1]]
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from layers_of(body, stored)


def outputs_of(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def planted(path, inputs, seed=0):
    """Yield, in a seeded order, a model with a fault that reaches an output, and the nodes that read the fault."""
    model, rng = onnx.load(path), np.random.default_rng(seed)
    truth, layers = outputs_of(model, inputs), list(layers_of(model.graph))
    for number in rng.permutation(len(layers)):
        weights = layers[number][1]
        sound = numpy_helper.to_array(weights)
        factors = 1 + 0.01 * (rng.choice([-1, 1], sound.shape) if number % 2 else 1)
        weights.CopyFrom(numpy_helper.from_array(np.float32(sound * factors), weights.name))
        pairs = zip(truth, outputs_of(model, inputs), strict=True)
        if any(np.linalg.norm(e - g) > REACHES * np.linalg.norm(e) for e, g in pairs):
            yield model, [node for node, its in layers if its is weights]
        weights.CopyFrom(numpy_helper.from_array(sound, weights.name))


def blames(finding, nodes):
    """Whether a finding is at one of the nodes, or at the kernel that the engine has fused it into."""
    named = {finding["node"], *finding["suspects"], *finding.get("source_nodes", ())}
    return any(node.name in named or finding["tensor"] in node.output for node in nodes)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_every_tensor_is_reached_and_none_raises_an_alarm(name):
    report = run(
        zoo.provide(real.FOLDER, name), input=zoo.input_set(name), compare="unoptimized", multithread=1
    )
    assert report["findings"] == report["compare"]["skipped"] == []


@pytest.mark.parametrize("name", zoo.NAMES)
def test_one_percent_in_a_layer_is_found_there(name):
    path, inputs = zoo.provide(real.FOLDER, name), zoo.input_set(name)
    model, nodes = next(planted(path, inputs))
    (finding,) = errors(run(model, input=inputs, compare=path, multithread=1))
    assert blames(finding, nodes), (finding, nodes[0].name)
