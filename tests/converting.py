"""Small models to convert, and judging a converted file without lar."""

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from support import parse, run, save

WIDTH = 64


def normal(*shape, seed=0, scale=1.0):
    return np.float32(np.random.default_rng(seed).normal(size=shape) * scale)


def layers(count=6, outlier=None):
    """A chain of products. The one after `outlier` reads a few huge channels, which rounding suffers from."""
    weights = {f"w{n}": normal(WIDTH, WIDTH, seed=n, scale=WIDTH**-0.5) for n in range(count)}
    if outlier is not None:
        weights[f"w{outlier}"][:, :2] *= 60
        weights[f"w{outlier + 1}"][:2] /= 60
    lines = (f'["/layer.{n}/MatMul"] t{n + 1} = MatMul(t{n}, w{n})' for n in range(count))
    return parse(f"g (float[n,{WIDTH}] t0) => (float[n,{WIDTH}] t{count}) {{ {' '.join(lines)} }}", **weights)


def convert(model, kind, data=None, **flags):
    """Return the report of a conversion into out.onnx. `data` is a feed."""
    if data is not None:
        np.save("data.npy", data)
        flags["feed"] = "data.npy"
    return run(model, convert=kind, convert_output="out.onnx", **{"iter": None, **flags})


def result_of(report, name):
    return next(result for result in report["results"] if result["name"] == name)


def kept(report):
    return {entry["node"]: entry["reason"] for entry in report["convert"]["kept"]}


def plain_outputs(model, inputs):
    source = model if isinstance(model, str) else model.SerializeToString()
    return onnxruntime.InferenceSession(source).run(None, inputs)


def true_outputs(path, inputs):
    """onnx's reference evaluator computes in the types that the file has."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(onnx.load(path)).run(None, inputs)


def snr(expected, actual):
    expected, actual = np.float64(expected), np.float64(actual)
    return 10 * np.log10(np.sum(expected**2) / (np.sum((expected - actual) ** 2) + 1e-300))


def snr_of(path, model, inputs, outputs=plain_outputs):
    """The file must also pass onnx's full check."""
    onnx.checker.check_model(path, full_check=True)
    return snr(plain_outputs(save(model, "truth.onnx"), inputs)[0], outputs(path, inputs)[0])
