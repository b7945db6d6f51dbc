"""Tiny models, and running lar on them."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import lar

ROOT = Path(__file__).parent.parent
LAR = [sys.executable, "-m", "lar"]
SCALE = "g (float[n] x) => (float[n] y) { [double] y = Add(x, x) }"


def parse(text, *, opset=21, ir=10, domains=(), **weights):
    """A model from ONNX's text syntax, with keyword arguments as its initializers."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return model


def save(model=SCALE, path="model.onnx", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(model, **options) if isinstance(model, str) else model, path)
    return path


def save_ort(text=SCALE, path="model.ort", **options):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = path
    onnxruntime.InferenceSession(parse(text, **options).SerializeToString(), settings)
    return path


def require_webgpu():
    if not any(device.name == "webgpu" for device in lar.inventory(lar.Engine()).devices):
        pytest.skip("needs the WebGPU provider and an adapter: see docs/architecture.md")


def run(model, **flags):
    """One quiet iteration. The model is a path, a text or a proto."""
    is_path = isinstance(model, Path) or (isinstance(model, str) and "=>" not in model)
    return lar.run(model if is_path else save(model), **{"iter": 1, "quiet": True, **flags})


def failure(model, **flags):
    """The first error of a run that must fail."""
    report = run(model, **flags)
    assert report["exit_code"] == 1, report["findings"]
    return errors(report)[0]


def f32(values):
    return np.array(values, np.float32)


def load_json(path):
    def refuse(word):
        raise AssertionError(f"{word} is not strict JSON")

    return json.loads(Path(path).read_text("utf-8"), parse_constant=refuse)


def fetch_every_tensor(model, inputs):
    """The oracle: make each value of the main graph an output, and let plain onnxruntime compute it."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    known = {info.name for info in model.graph.output}
    made = (name for node in model.graph.node for name in node.output)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made if name and name not in known)
    session = unoptimized_session(exposed)
    return dict(zip([info.name for info in session.get_outputs()], session.run(None, inputs), strict=True))


def unoptimized_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def errors(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def warnings(report):
    return [finding for finding in report["findings"] if finding["severity"] == "warning"]


def extents(report):
    """Each tensor's (min, max) by name, with None for an empty one."""
    entries = report["range"]["tensors"]
    return {t["name"]: None if t["min"] is None else (float(t["min"]), float(t["max"])) for t in entries}


@dataclass
class Result:
    code: int
    out: str
    err: str

    def refused(self, *words):
        """Exit 2, with one message that has all the words."""
        assert self.code == 2, self
        assert self.err.count("lar: ") == 1, self.err
        assert "Traceback" not in self.err
        assert "\x1b" not in self.err
        for word in words:
            assert word in self.err


def spawn(*arguments, **options):
    done = subprocess.run([*LAR, *arguments], capture_output=True, encoding="utf-8", timeout=120, **options)
    return Result(done.returncode, done.stdout, done.stderr)
