"""The finding of a dimension that is not free."""

from contextlib import suppress

from lar import Finding, text
from lar.inputs.frozen import Freeze, FreezeFinder, describe_constant
from lar.judging import error_at
from lar.onnxfile.declared import Contradiction
from lar.timing.time_limit import OutOfTime
from lar_plugins.checks.dims.annotations import StaleShape
from lar_plugins.checks.dims.axis import Axis
from lar_plugins.checks.dims.result import CHECK, spell_sizes
from lar_plugins.checks.dims.rules import SizeFault, is_as_written, locate
from lar_plugins.checks.dims.trials import SizeOutcome, SizeTrials

ADVICE = (
    "In PyTorch, int(), float(), len() and .item() freeze a size. Export again, or declare the axis as fixed."
)


def describe(
    trials: SizeTrials, finder: FreezeFinder, subject: str, fault: SizeFault, axis: Axis | None = None
) -> Finding:
    what, outcome, size = fault
    rows, freeze = [("at", spell_sizes(outcome.sizes))], _locate(trials, finder, fault, axis)
    rows += _symptom(outcome)
    is_named = freeze and (freeze.constant or not outcome.contradiction)
    node = freeze.node if freeze and is_named else None
    advice = ["Export again with other sizes, or declare the axis as fixed."]
    if freeze and node:
        rows = [*freeze.rows(), *rows]
        advice = [ADVICE] if freeze.constant else advice
        if node.op_type == "Resize" and outcome.error and axis and 1 in axis.working:
            what, size = "is frozen", None  # The smallest sizes work only by broadcasting.
    elif outcome.contradiction and is_as_written(trials, finder, outcome):
        what = f"has no effect on the shape of {outcome.contradiction.output.name}"
    elif finder.breakage(trials.maker.at(outcome.sizes)) is None:
        advice = ["The graph as written runs at these sizes: try a lower --opt_level."]
    if axis:
        working = text.listing([str(size) for size in axis.working], 8)
        rows.append(("works at", working or "no size that was tried"))
    output = outcome.contradiction and outcome.contradiction.output.name
    data = {"dim": axis and axis.name, "frozen_size": size, "sizes": outcome.sizes, "output": output}
    tensor = node.outputs[0] if node and node.outputs else None
    message = f"{subject} {what}, in {tensor.label}" if tensor else f"{subject} {what}"
    data |= describe_constant(freeze.constant if freeze else None)
    lines = [*text.table(rows, indent=0), *advice]
    return error_at(CHECK, message, tensor.name if tensor else output, node, None, lines, data)


def _locate(trials: SizeTrials, finder: FreezeFinder, fault: SizeFault, axis: Axis | None) -> Freeze | None:
    _, outcome, size = fault
    sizes, good = dict(outcome.sizes), None
    if axis and size:
        # Another dimension of the same size would be taken for this one.
        own = {dim.name: size for dim in axis.dims}
        apart = {name: 2 * n if n == size and name not in own else n for name, n in sizes.items()}
        with suppress(OutOfTime):
            sizes = apart if trials.at(apart | own).works and trials.at(apart).breaks else sizes
        good = trials.maker.at(sizes | own)
    return locate(finder, outcome, good, trials.maker.at(sizes), size)


def describe_stale(subject: str, stale: StaleShape, axis: Axis | None = None) -> Finding:
    """Return the finding of a size that an annotation has frozen. It blames no node."""
    tensor, noted, actual, others, outcome = stale
    kind = "declared shape" if tensor in tensor.scope.graph.main.outputs else "value_info"
    rows = [(kind, f"{text.shape(noted)}, but the tensor is {text.shape(actual)}")]
    rows += [("others", f"{text.count(others, 'further annotation')} with a wrong size")] if others else []
    rows += [("at", spell_sizes(outcome.sizes)), *_symptom(outcome)]
    rows.append(("proof", "without the annotations, the model runs at these sizes as its nodes say"))
    advice = "Delete the annotations with `del model.graph.value_info[:]`, and infer the shapes again."
    if kind != "value_info":
        advice = "Declare the output with the inputs' free dimensions."
    size = next(n for n, real in zip(noted, actual, strict=False) if isinstance(n, int) and n != real)
    data = {"dim": axis and axis.name, "frozen_size": size, "sizes": outcome.sizes, "output": None}
    message = f"{subject} is frozen by a stale {kind} of {tensor.label}"
    lines, noted_data = (
        [*text.table(rows, indent=0), advice],
        {**describe_constant(None), "value_info": noted},
    )
    return error_at(CHECK, message, tensor.name, None, None, lines, {**data, **noted_data})


def describe_misdeclared(found: Contradiction) -> Finding:
    """Return the warning of an output whose values follow the inputs, but whose declaration does not."""
    advice = "No constant holds that size, so correct the declaration."
    data = {"shape": found.actual, "declared": found.output.shape}
    return Finding(CHECK, "warning", str(found), found.output.name, details=[advice], data=data)


def _symptom(outcome: SizeOutcome) -> list[tuple[str, str]]:
    if outcome.contradiction:
        return [("result", str(outcome.contradiction))]
    return list(text.labelled("error", outcome.error or ()))
