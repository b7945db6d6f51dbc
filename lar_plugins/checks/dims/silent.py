"""Faults at sizes that the model runs at, and at which its outputs have their declared shapes."""

from lar import Finding, text
from lar.graph.ancestry import nodes_behind
from lar.inputs import names
from lar.inputs.frozen import FreezeFinder, describe_constant
from lar.judging import error_at
from lar_plugins.checks.dims.failure import ADVICE
from lar_plugins.checks.dims.result import CHECK, spell_sizes
from lar_plugins.checks.dims.rules import AxisVerdict
from lar_plugins.checks.dims.trials import SizeTrials

LEAST_FINITE = 3
"""The outputs must be finite at so many sizes, or the NaN may come from the generated values."""


def growing_nan(verdict: AxisVerdict) -> Finding | None:
    """Return the finding of an output that holds NaN from some size on, as when a sum overflows."""
    axis, sizes = verdict.axis, verdict.sizes
    finite = [size for size in sizes if not axis.outcomes[size].with_nan]
    if axis.is_batch or not LEAST_FINITE <= len(finite) < len(sizes) or finite != sizes[: len(finite)]:
        return None
    outcome = axis.outcomes[size := sizes[len(finite)]]
    rows = [("at", spell_sizes(outcome.sizes)), ("finite at", text.listing(list(map(str, finite)), 8))]
    lines = [*text.table(rows, indent=0), "--range inf names the node, with those sizes given by --dim."]
    data = {"dim": axis.name, "frozen_size": None, "sizes": outcome.sizes, "output": outcome.with_nan}
    message = f"{outcome.with_nan} holds NaN when {axis.name} is {size:,}"
    return error_at(CHECK, message, outcome.with_nan, None, None, lines, data | describe_constant(None))


def held_side(trials: SizeTrials, finder: FreezeFinder, verdict: AxisVerdict) -> Finding | None:
    """Return the finding of an output's side that its author has named as free, and that a Resize holds.

    A Resize before all filters is the model's own preprocessing, which takes any size on purpose.
    """
    axis, sizes = verdict.axis, verdict.sizes
    if axis.is_batch or len(sizes) < 2:
        return None
    ends = axis.outcomes[sizes[0]], axis.outcomes[sizes[-1]]
    place = axis.dims[0].places[0][1]
    for port in trials.outputs:
        dim = (port.shape or ())[place:][:1]
        if not (dim and isinstance(dim[0], str) and names.is_series(dim[0])) or names.is_made_up(dim[0]):
            continue
        one, other = (outcome.shapes.get(port.name, ())[place:][:1] for outcome in ends)
        before = nodes_behind([finder.graph.tensors[port.name]])
        if not (one and one == other and dim[0] not in axis.start and before[-1:]):
            continue
        if any(node.op_type == "Resize" for node in before):
            good, bad = (trials.maker.at(axis.sizes_with(size)) for size in (sizes[-1], sizes[0]))
            freeze = finder.trace(before[-1], good, bad, one[0], runs=True)
            node, constant = freeze
            is_late = any("Conv" in each.op_type for each in nodes_behind(node.needs))
            if constant and node.op_type == "Resize" and is_late:
                rows = [
                    *freeze.rows(),
                    ("result", f"{port.name} declares {dim[0]} as free, but it is always {one[0]}"),
                ]
                data = {"dim": axis.name, "frozen_size": one[0], "sizes": ends[0].sizes, "output": port.name}
                message = f"{axis.name} is frozen at {one[0]}, in {node.outputs[0].label}"
                lines = [*text.table(rows, indent=0), ADVICE]
                return error_at(
                    CHECK,
                    message,
                    node.outputs[0].name,
                    node,
                    None,
                    lines,
                    data | describe_constant(constant),
                )
    return None
