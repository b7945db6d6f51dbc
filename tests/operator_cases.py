"""The operator tests that come with ONNX."""

import warnings
from functools import cache

import numpy as np
import onnx
import onnxruntime


@cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases()


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def runnable(case):
    """The case's inputs, if plain onnxruntime runs it."""
    inputs = {
        info.name: plain(v) for info, v in zip(case.model.graph.input, case.data_sets[0][0], strict=False)
    }
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        onnxruntime.InferenceSession(case.model.SerializeToString(), options).run(None, inputs)
    except Exception:
        return None
    return inputs
