"""Learning which inputs a model accepts."""

from collections.abc import Mapping
from dataclasses import replace

from lar.context.run import Run
from lar.engine import Inference
from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.models.base import EngineModel, Model
from lar.models.mdl import GraphModel
from lar.tensors import Value


def try_inputs(run: Run, model: Model, inputs: Mapping[str, Value]) -> dict[str, Value] | EngineError:
    """Return the outputs, or the error with which the model refuses these inputs."""
    model.checked_inference()  # A failure to load is no matter of these inputs.
    if scan := _empty_scan(model, inputs):
        return EngineError("the inputs are too short", f"{scan} (Scan) would have no steps.")
    try:
        return model.outputs_for(inputs)
    except EngineError as error:
        if run.engine.is_cancelled:
            raise
        bare = EngineError(error.message, *error.details)  # Without the session in its traceback.
        bare._lines = error._lines
        return bare


def _empty_scan(model: Model, inputs: Mapping[str, Value]) -> str | None:
    """Return the name of a Scan on which these inputs would crash the engine, if the graph has been read."""
    if not (isinstance(model, GraphModel) and "graph" in vars(model)):
        return None
    if not any(node.op_type == "Scan" for node in model.graph.main.nodes):
        return None
    from lar.inputs.frozen import FreezeFinder

    scan = FreezeFinder(model).empty_scan(inputs)
    return scan.name if scan else None


def open_trial(run: Run) -> Inference | None:
    """Load the model on the CPU, as cheaply as can be. Return None if it cannot be loaded there.

    The timed session will not do: its first run must be cold, and its random operators must start afresh.
    """
    if not isinstance(run.model, EngineModel):
        return None
    engine = on_cpu(run.engine)
    engine = replace(engine, attributes={}, config=engine.config | {"session.disable_prepacking": "1"})
    try:
        with run.timeline.span("model", "load a session to try sizes"):
            return engine.open(run.model._source(), optimize=False, purpose="stepping").inference()
    except EngineError:
        return None
