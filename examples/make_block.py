"""Write block.onnx beside this file: a small feed-forward block with a layer norm spelt out."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

TEXT = """
<ir_version: 10, opset_import: ["": 21], producer_name: "lar"> block (float[batch, 16] features)
    => (float[batch, 4] scores) <float two = {2}, float epsilon = {1e-5}, int64[1] last = {-1}> {
    ["/hidden/MatMul"] projected = MatMul(features, hidden_weights)
    ["/hidden/Add"] shifted = Add(projected, hidden_bias)
    ["/hidden/Relu"] hidden = Relu(shifted)
    ["/norm/ReduceMean"] mean = ReduceMean(hidden, last)
    ["/norm/Sub"] centred = Sub(hidden, mean)
    ["/norm/Pow"] squared = Pow(centred, two)
    ["/norm/ReduceMean_1"] variance = ReduceMean(squared, last)
    ["/norm/Add"] padded = Add(variance, epsilon)
    ["/norm/Sqrt"] deviation = Sqrt(padded)
    ["/norm/Div"] normalised = Div(centred, deviation)
    ["/head/MatMul"] logits = MatMul(normalised, head_weights)
    ["/head/Softmax"] scores = Softmax(logits)
}
"""


def build() -> onnx.ModelProto:
    model, rng = onnx.parser.parse_model(TEXT), np.random.default_rng(0)
    for name, shape in (("hidden_weights", (16, 32)), ("hidden_bias", (32,)), ("head_weights", (32, 4))):
        values = rng.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


if __name__ == "__main__":
    onnx.save(build(), Path(__file__).with_name("block.onnx"))
