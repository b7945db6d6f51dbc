"""Applying one remedy to a tiny model, with the plain engine as the oracle."""

from pathlib import Path

import numpy as np
import onnx

import lar
from lar.experiment.drafts import WeightStore
from lar.remedies import WorkingCopy

from support import parse, unoptimized_session


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def build(text, opset=17, **weights):
    model = parse(text, opset=opset)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return model


def working_copy(model, input_sets=(), is_portable=False, engine=None):
    onnx.save(model, "before.onnx")
    Path("weights").unlink(missing_ok=True)
    copy = WorkingCopy.read(Path("before.onnx"), Path, engine or lar.Engine(), WeightStore(Path("weights")))
    copy.input_sets, copy.is_portable = input_sets, is_portable
    return copy


def as_saved(copy):
    copy.save(Path("after.onnx"))
    return onnx.load("after.onnx")


def applied(remedy, model, *input_sets, **options):
    """Return the changes, and the model as it is saved afterwards."""
    copy = working_copy(model, input_sets, **options)
    changes = remedy().apply(copy)
    return changes, as_saved(copy)


def op_types(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def assert_same(before, after, *input_sets, tolerance=1e-4):
    """The rewritten model is valid, declares the same, and gives the same numbers."""
    onnx.checker.check_model(after, full_check=True)
    assert list(after.graph.output) == list(before.graph.output)
    sessions = unoptimized_session(before), unoptimized_session(after)
    for inputs in input_sets:
        for expected, actual in zip(*(session.run(None, inputs) for session in sessions), strict=True):
            scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale)


def cured(remedy, model, *input_sets, **options):
    """Return the model that the remedy has changed, which must give the same numbers."""
    changes, after = applied(remedy, model, *input_sets, **options)
    assert changes
    assert_same(model, after, *input_sets)
    return after


def left_alone(remedy, model, *input_sets, **options):
    changes, after = applied(remedy, model, *input_sets, **options)
    return not changes and op_types(after) == op_types(model)
