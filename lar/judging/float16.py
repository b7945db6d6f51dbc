"""Telling the user when the CPU flatters a float16 model."""

from lar.context.run import Run
from lar.models.base import EngineModel, Model
from lar.models.mdl import GraphModel
from lar.results.findings import Finding


def warn_if_flattered(run: Run, model: Model) -> None:
    """Warn once for each file if the CPU computes its float16 tensors in float32.

    A check calls this for each loaded model whose values it judges.
    """
    for file in model.parts:
        _warn_of_file(run, file)


def _warn_of_file(run: Run, model: Model) -> None:
    if not (isinstance(model, EngineModel) and model.engine.device.is_cpu):
        return
    has_graph = isinstance(model, GraphModel)
    if (has_graph and model.engine.strict_float16) or not model.mentions_float16():
        return
    if isinstance(model, GraphModel) and not model.graph.unrounded:
        return
    message = f"the CPU flatters {model.path}: it runs chains of float16 operators in float32"
    advice = [
        "A device may overflow or lose digits where this run does not. Add --strict_float16 to see that."
    ]
    if not has_graph:
        advice.append(f"That needs the model's graph. {model.way_out}")
    if not any(finding.message == message for finding in run.findings):
        run.add_finding(Finding("float16", "warning", message, details=advice))
