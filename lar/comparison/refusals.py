"""A model that lar's engine runs, and that another refuses or crashes on. That is a finding."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from lar.context.run import Run
from lar.errors import EngineCrash, EngineError, LarError, NoRoomError
from lar.experiment.searches import first_to_matter, inputs_of
from lar.graph import Node, Tensor, extract
from lar.graph.segments import Values
from lar.iteration import Iteration
from lar.judging import error_at
from lar.models.mdl import GraphModel
from lar.references.named import NamedReference
from lar.results.findings import Finding, ReproCase
from lar.runner.failure import EngineFailure
from lar.tensors import Value


def refusal_by(
    run: Run, check: str, reference: NamedReference, iteration: Iteration, error: EngineError
) -> Finding | None:
    """Return the finding if only the other engine fails on these inputs. If lar's does too, raise that."""
    other = reference.other_engine
    if not other or run.engine.is_cancelled or isinstance(error, NoRoomError):
        return None
    run.model.outputs_for(iteration.inputs)
    reference.model.release()
    try:
        reference.model.outputs_for(iteration.inputs)
    except EngineError as again:
        error = again
    else:
        if not isinstance(error, EngineCrash):  # Only one of lar's copies of the model has failed.
            return None
    kind, verb = ("crash", "crashes on") if isinstance(error, EngineCrash) else ("refusal", "refuses")
    message = f"{other.name} of {reference.spec} {verb} the model, which {other.beside_own()['model']} runs"
    lines, data = [error.message, *error.details], {"reference": reference.spec, "kind": kind}
    model = reference.model
    node = _first_refused(run.graph_model, model, iteration.inputs) if isinstance(model, GraphModel) else None
    if not (node and node.outputs):
        return error_at(check, message, None, None, iteration.index, lines, data)
    lines.append(f"It runs the nodes before {node.name} ({node.op_type}), and fails once that is added.")
    case = ReproCase(node.outputs[0], (), iteration, {"compare": reference.spec})
    return error_at(check, message, node.outputs[0].name, node, iteration.index, lines, data, case)


def warn_if_only_lars_fails(run: Run, check: str, reference: NamedReference, failure: EngineFailure) -> None:
    """Say so if the other engine gets past the error with which lar's own ends the run."""
    other = reference.other_engine
    if not other or (failure.stage == "run" and failure.inputs is None):
        return
    with suppress(LarError):
        reference.load()
        reference.model.inference()
        if failure.inputs is not None:
            reference.model.outputs_for(failure.inputs)
        verb = "loads" if failure.inputs is None else "runs"
        message = (
            f"{other.name} of {reference.spec} {verb} the model, so the error comes with the change of engine"
        )
        run.add_finding(
            Finding(check, "warning", message, data={"reference": reference.spec, "kind": "refusal"})
        )


def _first_refused(model: GraphModel, other: GraphModel, inputs: Mapping[str, Value]) -> Node | None:
    """Return the node from which on the other engine fails, or None if it fails on no node at all.

    It does that if it is too old for the model's IR version or opset.
    """
    graph = model.graph

    def fails(nodes: Sequence[Node], feeds: Values, outputs: Sequence[Tensor]) -> bool:
        source = graph.source(extract(graph, nodes, feeds, outputs, is_sized=True))
        try:
            other.engine.open(source).inference()({tensor.key: value for tensor, value in feeds.items()})
        except EngineError:
            if model.engine.is_cancelled:
                raise
            return True
        return False

    def front_fails(front: Sequence[Node]) -> bool:
        inside = set(front)
        ends = [
            t for node in front for t in node.outputs if not t.consumers or not inside >= set(t.consumers)
        ]
        return fails(front, {tensor: inputs[tensor.key] for tensor in inputs_of(front, inputs)}, ends)

    given = {tensor: inputs[tensor.key] for tensor in graph.main.given if tensor.key in inputs}
    if not given or fails([], given, list(given)):
        return None
    return first_to_matter([node for node in graph.main.nodes if node.op_type != "Constant"], front_fails)
