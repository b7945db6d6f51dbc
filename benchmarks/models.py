"""The real models that lar is measured on: `python benchmarks/models.py FOLDER [NAME ...]`.

Each becomes NAME.onnx, with one realistic input set in NAME.npz. ResNet-50 is built from the topology in
the onnx package, with seeded weights. The others are downloaded from huggingface.co.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
from onnx import numpy_helper

ON_THE_HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
NAMES = ("resnet50", *ON_THE_HUB)


def provide(folder: Path, name: str) -> Path:
    """Return the model's path. A model that is there already is kept."""
    path = folder / f"{name}.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        partial = path.with_suffix(".partial")
        if name in ON_THE_HUB:
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(*ON_THE_HUB[name]), partial)
        else:
            partial.write_bytes(build_resnet50().SerializeToString())
        partial.replace(path)
    np.savez(path.with_suffix(".npz"), **input_set(name))
    return path


def build_resnet50() -> onnx.ModelProto:
    """The packaged file stores no weights: a ConstantOfShape stands for each."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {name: array.shape for name, array in stored.items()}
    shapes |= {n.output[0]: tuple(stored[n.input[0]]) for n in graph.node if n.op_type == "ConstantOfShape"}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    (flatten,) = (node for node in nodes if node.op_type == "Reshape")

    weights = []
    for name in dict.fromkeys(name for node in nodes for name in node.input if name in shapes):
        shape = shapes[name]
        if name == flatten.input[1]:
            values = np.array([-1, 2048])
        elif len(shape) > 1:
            values = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        elif name.endswith(("_s_0", "_riv_0")):  # Scales and variances.
            values = rng.uniform(0.8, 1.2, shape).astype(np.float32)
        else:
            values = rng.normal(0, 0.05, shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, name))

    def batch_of(name: str, *shape: int) -> list[onnx.ValueInfoProto]:
        return [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]

    ports = batch_of("gpu_0/data_0", 3, 224, 224), batch_of("gpu_0/softmax_1", 1000)
    rebuilt = onnx.helper.make_graph(nodes, "resnet50", *ports, weights)
    model = onnx.helper.make_model(rebuilt, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 9)])
    return onnx.version_converter.convert_version(model, 17)


def input_set(name: str) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(1)
    match name:
        case "resnet50":
            return {"gpu_0/data_0": rng.random((8, 3, 224, 224), np.float32)}
        case "piper":
            scales = np.float32([0.667, 1, 0])  # Noise, length, and noise in durations.
            return {"input": rng.integers(1, 50, (1, 80)), "input_lengths": np.array([80]), "scales": scales}
        case "kokoro":
            style = rng.normal(0, 0.1, (1, 256)).astype(np.float32)
            return {"input_ids": rng.integers(1, 100, (1, 16)), "style": style, "speed": np.float32([1])}
    ids = rng.integers(1000, 20000, (8, 128))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for wanted in sys.argv[2:] or NAMES:
        print(provide(Path(sys.argv[1]), wanted))
