"""Repairing a tiny model, with plain onnxruntime on its sound twin as the oracle."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import lar

from support import parse, save, unoptimized_session

FIXED = "fixed.onnx"


def inputs_for(model, size=3, seed=0):
    """Signed values for each input, with this size for each free dimension."""
    rng, stored = np.random.default_rng(seed), {weight.name for weight in model.graph.initializer}
    inputs = {}
    for port in (port for port in model.graph.input if port.name not in stored):
        tensor = port.type.tensor_type
        values = 2 * rng.standard_normal([dim.dim_value or size for dim in tensor.shape.dim])
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        inputs[port.name] = np.asarray(values > 0 if dtype == np.bool_ else values, dtype)
    return inputs


def repair(broken, **flags):
    path = broken if isinstance(broken, str) else save(broken, "broken.onnx")
    return lar.run(path, repair=FIXED, **{"quiet": True, "iter": 1, "multithread": 1, **flags})


def assert_gives(twin, inputs=None, path=FIXED):
    """The file passes the full check, and with the engine's default settings gives the twin's outputs."""
    onnx.checker.check_model(path, full_check=True)
    inputs, options = inputs or inputs_for(twin), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    assert [port.name for port in session.get_outputs()] == [port.name for port in twin.graph.output]
    for actual, expected in zip(
        session.run(None, inputs), unoptimized_session(twin).run(None, inputs), strict=True
    ):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)


def repaired(broken, twin, **flags):
    """Return the names of the remedies with which the broken model gives its twin's outputs."""
    report = repair(broken, **flags)
    assert report["exit_code"] == 0
    assert_gives(twin)
    return [remedy["name"] for remedy in report["repair"]["remedies"]]


def refusal(broken, **flags):
    """Return the words with which a repair is refused. It must have left the file that was there."""
    Path(FIXED).write_text("earlier")
    with pytest.raises(lar.ModelError) as caught:
        repair(broken, **flags)
    assert Path(FIXED).read_text() == "earlier"
    assert not list(Path().glob(".lar-*"))
    return str(caught.value)


def model(body, opset=17, head="g (float[n,4] x) => (float[n,4] y)", **options):
    return parse(f"{head} {{ {body} }}", opset=opset, **{"ir": 8, **options})
