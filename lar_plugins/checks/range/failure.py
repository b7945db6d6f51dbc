"""The finding of a failed range check: what happened, where, and what to try."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lar import Finding, text
from lar.graph import Alarm, Node, Tensor
from lar.shared import keys
from lar_plugins.checks.range.extent import Extent
from lar_plugins.checks.range.masks import ignore_pattern, looks_like_mask
from lar_plugins.checks.range.probes import Offence
from lar_plugins.checks.range.summary import RangeTotals, describe_limit

LATER_SHOWN = 5


@dataclass(frozen=True)
class RangeFailure:
    first: Alarm
    later: Sequence[Alarm]
    iteration: int
    extent: Extent
    offence: Offence | None
    node: Node | None
    """In the user's file. None for an input."""
    kernel: Node | None
    """In the optimised graph, if that is what was checked."""
    causes: Sequence[Tensor]
    masks: Sequence[Tensor]


def describe(
    totals: RangeTotals, offenders: Sequence[Alarm], offence: Offence | None, iteration: int
) -> Finding:
    tensor = offenders[0].tensor
    node = _users_node(tensor)
    # A gradient belongs to the node of the user's file that it goes back through.
    owner = (node.meta[keys.SERVES] or node) if node else None
    failure = RangeFailure(
        first=offenders[0],
        later=offenders[1:],
        iteration=iteration,
        extent=totals.latest[tensor],
        offence=offence,
        node=node,
        kernel=tensor.producer if totals.which_graph == "optimized" else None,
        causes=list(filter(totals.is_stored_offender, _sources(tensor.producer))),
        masks=[t for t, _, _ in offenders if looks_like_mask(t, totals.latest[t], totals.limit)],
    )
    return Finding(
        check="range",
        severity="error",
        message=f"{_subject(tensor, node)} is not {describe_limit(totals.limit)}",
        tensor=tensor.name,
        node=owner.name if owner else None,
        op_type=owner.op_type if owner else None,
        iteration=iteration,
        details=_render(failure),
        data=_as_json(failure),
    )


def _subject(tensor: Tensor, node: Node | None) -> str:
    if node and (served := node.meta[keys.SERVES]) and node.meta[keys.PHASE] == "backward":
        return f"{tensor.label}, in the gradient of {served.name},"
    return tensor.label


def _as_json(failure: RangeFailure) -> dict[str, Any]:
    tensor, _, trips = failure.first
    data: dict[str, Any] = {
        "scope": tensor.place(trips),
        "trips": trips,
        "trip": trips[-1] if trips else None,
        "dtype": tensor.type and tensor.type.type_name,
        **failure.extent.as_json(),
        "likely_cause": failure.causes[0].name if failure.causes else None,
        "later": [alarm.tensor.name for alarm in failure.later],
    }
    if offence := failure.offence:
        inputs = [{"name": source.name, **extent.as_json()} for source, extent in offence.inputs.items()]
        data |= vars(offence) | {"inputs": inputs}
    if failure.node and failure.node.meta[keys.PHASE] != "forward":
        data |= {"phase": failure.node.meta[keys.PHASE], "added_node": failure.node.name}
    if failure.kernel:
        data |= {"kernel": failure.kernel.name, "source_nodes": failure.kernel.source_names}
    return data


def _render(failure: RangeFailure) -> list[str]:
    (tensor, _, trips), node, kernel = failure.first, failure.node, failure.kernel
    maker = f"{node.name} ({node.op_type})" if node else "none: it is an input of the model"
    if node and (served := node.meta[keys.SERVES]):
        part = "gradient of" if node.meta[keys.PHASE] == "backward" else "update of a weight of"
        maker = f"the {node.op_type} in the {part} {served.name} ({served.op_type})"
    rows = [("node", f"{maker}, iteration {failure.iteration}")]
    if kernel:
        rows.append(("kernel", kernel.describe_kernel()))
    rows += text.labelled("in", tensor.place(trips))
    if failure.offence:
        rows.append(("value", _render_value(tensor, failure.offence)))
        if not math.isnan(failure.extent.low):
            rows.append(("range", str(failure.extent)))
        rows += text.labelled("inputs", _render_inputs(tensor, failure.offence))
    else:
        rows.append(("value", f"{failure.extent}; a second run could not locate the element"))
    causes = (f"likely the {cause.kind} {cause.label}, which is out of range" for cause in failure.causes)
    rows += text.labelled("cause", causes)

    lines = [*text.table(rows, indent=0), *_render_later(failure.first, failure.later)]
    if tensor in failure.masks:
        pattern = shlex.quote(ignore_pattern(failure.masks))
        lines.append(f"This looks like a mask. If it is one, add --range_ignore {pattern}")
    return lines


def _render_value(tensor: Tensor, offence: Offence) -> str:
    assert tensor.type and tensor.type.dtype
    where = f"at {list(offence.index)} of" if offence.shape else "in"
    whole = f"{tensor.type.dtype.name} {text.shape(offence.shape)}"
    if tensor.is_blocked:
        whole += " in the engine's blocked layout"
    return f"{text.number(offence.value)} {where} {whole}; {text.count(offence.count, 'such element')}"


def _render_inputs(tensor: Tensor, offence: Offence) -> list[str]:
    lines = [f"{source.label}: {extent}" for source, extent in offence.inputs.items()]
    inputs = dict.fromkeys(filter(None, tensor.producer.inputs if tensor.producer else ()))
    if unmeasured := [source.label for source in inputs if source not in offence.inputs]:
        lines.append(f"not measured: {text.listing(unmeasured, 3)}")
    return lines


def _render_later(first: Alarm, later: Sequence[Alarm]) -> list[str]:
    """Name those that go wrong by themselves. One NaN can spread to thousands, which are only counted."""
    wrong = {alarm.tensor for alarm in (first, *later)}
    first_trips = dict(zip(first.tensor.loops, first.trips, strict=True))
    own, spread, other_trips = [], [], []
    for tensor, _, trips in later:
        if any(first_trips.get(loop, trip) != trip for loop, trip in zip(tensor.loops, trips, strict=True)):
            other_trips.append(tensor.label)
        elif any(source in wrong for source in _sources(tensor.producer)):
            spread.append(tensor.label)
        else:
            own.append(tensor.label)
    lines = []
    if own:
        lines.append(f"{text.count(len(own), 'later tensor is', 'later tensors are')} out of range too:")
        lines += [f"  {label}" for label in own[:LATER_SHOWN]]
        if len(own) > LATER_SHOWN:
            lines.append(f"  and {len(own) - LATER_SHOWN:,} more")
    if spread:
        lines.append(f"it spreads to {text.listing(spread, 1)}")
    if other_trips:
        lines.append(f"{text.count(len(other_trips), 'more goes', 'more go')} out of range in later trips")
    if len(own) > LATER_SHOWN or len(spread) > 1 or other_trips:
        lines[-1] += "; --report lists all"
    return lines


def _sources(node: Node | None) -> list[Tensor]:
    """What a node's outputs are made of: its inputs, and what its subgraphs return."""
    if node is None:
        return []
    returned = (tensor for body in node.bodies for tensor in body.outputs)
    return list(dict.fromkeys(_handed_in(source) for source in (*node.inputs, *returned) if source))


def _handed_in(tensor: Tensor) -> Tensor:
    """For an argument of a Loop's or a Scan's body, what its node was given for it."""
    owner = tensor.scope.owner
    if tensor.kind == "argument" and owner:
        position = tensor.scope.given.index(tensor)
        if position < len(owner.inputs) and (outer := owner.inputs[position]):
            return _handed_in(outer)
    return tensor


def _users_node(tensor: Tensor) -> Node | None:
    """The node of the user's file that computes the tensor, also when a fused kernel stands in for it."""
    kernel = tensor.producer
    sources = kernel.sources if kernel else ()
    return next((node for node in sources if any(made.name == tensor.name for made in node.outputs)), kernel)
