"""The finding of a dimension that is not free."""

from contextlib import suppress

from lar import Finding, text
from lar.inputs.frozen import Freeze, FreezeFinder, describe_constant
from lar.judging import error_at
from lar.timing.time_limit import OutOfTime
from lar_plugins.checks.dims.axis import Axis
from lar_plugins.checks.dims.result import CHECK, spell_sizes
from lar_plugins.checks.dims.rules import SizeFault
from lar_plugins.checks.dims.trials import SizeTrials

ADVICE = (
    "In PyTorch, int(), float(), len() and .item() freeze a size. Export again, or declare the axis as fixed."
)


def describe(
    trials: SizeTrials, finder: FreezeFinder, subject: str, fault: SizeFault, axis: Axis | None = None
) -> Finding:
    what, outcome, size = fault
    rows, freeze = [("at", spell_sizes(outcome.sizes))], _locate(trials, finder, fault, axis)
    if outcome.contradiction:
        rows.append(("result", str(outcome.contradiction)))
    rows += text.labelled("error", outcome.error or ())
    is_named = freeze and (freeze.constant or not outcome.contradiction)
    node = freeze.node if freeze and is_named else None
    advice = []
    if freeze and node:
        rows = [*freeze.rows(), *rows]
        advice = [ADVICE] if freeze.constant else []
    elif outcome.contradiction:
        what = f"gives {outcome.contradiction.output.name} another shape than the declared one"
        advice = ["No constant holds the size, so the declared shape may be what is wrong."]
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
    bad = trials.maker.at(sizes)
    # The optimiser may turn a Reshape that fails into one that regroups, so the graph as written decides.
    if breakage := finder.breakage(bad):
        node = breakage.node
    elif outcome.contradiction:
        node = finder.graph.tensors[outcome.contradiction.output.name].producer
    else:
        return None
    return finder.trace(node, good, bad, size, runs=not breakage) if node else None
