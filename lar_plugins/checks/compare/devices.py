"""What a device adds to a failed comparison: the faulty part of a compiled kernel, and TF32."""

from collections.abc import Container, Mapping

from lar import GraphModel, Iteration, Run
from lar.comparison.narrowing import FaultyPart, Narrowing, compiles
from lar.experiment.shortcuts import explain_shortcut
from lar.graph import Tensor
from lar.references.named import NamedReference
from lar.tensors import Tolerance, Value

NOT_NARROWED = (
    "No part of the model was found that differs by itself, so any node before this one may be the cause."
)


def can_narrow(model: GraphModel, reference: NamedReference, tensor: Tensor, is_walked: bool) -> bool:
    """Return whether parts can be compiled and compared. Random operators would draw otherwise in each.

    `is_walked` says that a walk has shown the difference. Another engine may differ only in a whole run.
    """
    other = reference.model
    if reference.is_other_file or not isinstance(other, GraphModel) or model.graph.is_random:
        return False
    if tensor.scope.owner or not tensor.producer:
        return False
    return bool(reference.other_engine and not is_walked) or compiles(model) or compiles(other)


def narrow(
    run: Run,
    reference: NamedReference,
    iteration: Iteration,
    tensor: Tensor,
    ignored: Container[Tensor] | None,
    tolerance: Tolerance,
) -> FaultyPart | None:
    """Return the fewest nodes that differ. `ignored` is None if no tensor before this one can differ."""
    assert isinstance(reference.model, GraphModel)
    search = Narrowing(run, reference.model, iteration, tolerance)
    with run.timeline.span("check", "narrow the compiled part"):
        return search.smallest_part(tensor if ignored is None else search.first_to_differ(tensor, ignored))


def explain_shortcuts(
    run: Run,
    reference: NamedReference,
    iteration: Iteration,
    values: Mapping[str, tuple[Value, Value]],
    names: Mapping[str, str],
) -> list[str]:
    """Return lines on whether a shortcut of the device, such as TF32, explains the difference.

    For each output, `values` has the reference's and the model's, and `names` the reference's name.
    """
    theirs = {name: pair[0] for name, pair in values.items()}
    ours = {names.get(name, name): pair[1] for name, pair in values.items()}
    lines = explain_shortcut(run, run.graph_model, iteration.inputs, theirs, "provider_option")
    if lines or reference.model.flavour not in ("mdl", "lite"):
        return lines
    fed = reference.feed(iteration.inputs)
    return explain_shortcut(run, reference.model, fed, ours, "compare_provider_option")
