"""What the engine and onnx's checker have against a working copy."""

import copy
from dataclasses import replace

import onnx

from lar.engine.limits import newest_opset
from lar.engine.schemas import formals_of
from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.graph.checker import WEIGHTS_APART, examine
from lar.graph.protos import opset_of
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


def has_operator(model: WorkingCopy, node: onnx.NodeProto) -> bool:
    """Return whether a node calls one of the model's functions, or an operator of the engine or a library."""
    if any((node.domain, node.op_type) == (each.domain, each.name) for each in model.proto.functions):
        return True
    stated = opset_of(model.proto.opset_import, node.domain) or 1
    if not (node.domain or model.engine.libraries):  # The trial gets another error in this domain.
        return formals_of("", node.op_type, stated) is not None
    trial = onnx.ModelProto(ir_version=WEIGHTS_APART)
    trial.opset_import.add(domain=node.domain, version=min(stated, newest_opset(node.domain) or stated))
    trial.graph.node.add(op_type=node.op_type, domain=node.domain, output=["y"])
    return model.engine.has_operator(trial.SerializeToString())


def objection(model: WorkingCopy) -> list[str]:
    """Return what onnx's full check objects to, in its words, but for what only onnxruntime defines."""
    found = examine(copy.deepcopy(model.proto))
    if found.violation or not found.doubts:
        return found.violation
    return found.doubts[0][1:2] or [f"It {found.doubts[0][0]}."]
