"""What the engine and onnx's checker have against a working copy."""

import copy
from dataclasses import replace

from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.graph.checker import examine
from lar.remedies.working_copy import WorkingCopy


def load_error(model: WorkingCopy, *, optimize: bool = True) -> EngineError | None:
    """Return the error with which the engine refuses the model. Without optimisation, the CPU is asked."""
    engine = model.engine if optimize else on_cpu(model.engine)
    engine = replace(engine, config=engine.config | {"session.disable_prepacking": "1"})
    try:
        engine.open(model.source(), optimize=optimize, purpose="checking")
    except EngineError as error:
        return error.with_traceback(None)
    return None


def objection(model: WorkingCopy) -> list[str]:
    """Return what onnx's full check objects to, in its words, but for what only onnxruntime defines."""
    found = examine(copy.deepcopy(model.proto))
    if found.violation or not found.doubts:
        return found.violation
    return found.doubts[0][1:2] or [f"It {found.doubts[0][0]}."]
