"""Converting any model, and telling a verified file or a clear reason from any other ending."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import lar

from operator_cases import runnable

KINDS = ("float16", "int8", "int8_static", "int4")
VERIFIED, REASON = "a verified file", "a clear reason"


def ending(model, kind, folder, inputs=None, **flags):
    """Return VERIFIED, REASON or else what has gone wrong, and the report's section if there is one."""
    target = Path(folder, "converted.onnx")
    target.unlink(missing_ok=True)
    flags |= {"input": inputs, "iter": 1} if inputs else {}
    try:
        report = lar.run(model, convert=kind, convert_output=target, quiet=True, warmup_iter=0, **flags)
    except lar.LarError as error:
        is_clear = "--convert" in str(error) and not isinstance(error, lar.EngineError)
        return REASON if is_clear and not target.exists() else f"{type(error).__name__}: {error}", None
    section = report.get("convert")
    if not (section and section["passed"]):
        is_explained = any(f["check"] == "convert" and f["severity"] == "error" for f in report["findings"])
        return REASON if is_explained and not target.exists() else "no file and no reason", section
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(target, options)
        if inputs:
            session.run(None, inputs)
    except Exception as error:
        return f"plain onnxruntime refuses the file: {error}", section
    return VERIFIED, section


def with_weights(case, folder):
    """Save an operator test whose float inputs but the first are weights. Return the path and the inputs."""
    inputs = runnable(case)
    if not inputs or not all(isinstance(value, np.ndarray) for value in inputs.values()):
        return None
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for name in [name for name in list(inputs)[1:] if inputs[name].dtype == np.float32]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
        model.graph.input.remove(next(info for info in model.graph.input if info.name == name))
    onnx.save(model, path := Path(folder, "case.onnx"))
    return path, inputs
