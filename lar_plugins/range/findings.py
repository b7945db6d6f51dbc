"""Putting what the range check saw into words."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from lar import Finding, Run, text
from lar.graph import Alarm, Node, Scope, Tensor
from lar_plugins.range.extent import Extent
from lar_plugins.range.probes import Offence
from lar_plugins.range.summary import Survey, describe_limit

WARNINGS_SHOWN = 3
LATER_SHOWN = 5
MAX_IGNORE_PATTERNS = 6

# -inf from these is an accident, not a mask.
SINGULAR_OPS = (
    "Log",
    "Div",
    "Reciprocal",
    "LogSoftmax",
    "ReduceLogSum",
    "Atanh",
    "Pow",
    "MatMul",
    "Gemm",
    "Conv",
)


def warn_of_stored(run: Run, survey: Survey) -> None:
    offenders = [
        t for t, e in survey.stored.items() if not e.within(survey.limit) and t not in survey.ignored
    ]
    for number, tensor in enumerate(offenders):
        extent = survey.stored[tensor]
        remark = "; it looks like a mask" if _looks_like_mask(tensor, extent, survey.limit) else ""
        values = text.number(extent.low) if extent.low == extent.high else extent
        message = f"the {tensor.kind} {tensor.label} is not {describe_limit(survey.limit)}: {values}{remark}"
        finding = Finding(
            "range", "warning", message, tensor.name, data={"kind": tensor.kind, **extent.as_json()}
        )
        run.add_finding(finding, show=number < WARNINGS_SHOWN)
    if (more := len(offenders) - WARNINGS_SHOWN) > 0:
        run.console.log(
            f"warning: {more:,} more out of range among weights and constants; --report lists all"
        )


def warn_of_skipped(run: Run, survey: Survey) -> None:
    by_reason = defaultdict(list)
    for tensor, reason in survey.watch.skipped.items():
        by_reason[reason].append(tensor.label)
    for reason, names in by_reason.items():
        message = (
            f"the range check skipped {text.count(len(names), 'tensor')} ({reason}): {text.listing(names)}"
        )
        run.add_finding(Finding("range", "warning", message))


def describe_failure(
    survey: Survey, offenders: Sequence[Alarm], offence: Offence | None, iteration: int
) -> Finding:
    (tensor, _, trips), *later = offenders
    kernel = tensor.producer
    node = _users_node(tensor)
    place = tensor.place(trips)
    data: dict[str, Any] = {"scope": place, "trips": trips, "trip": trips[-1] if trips else None}
    data |= {"dtype": tensor.type and tensor.type.type_name, **survey.measured[tensor].as_json()}

    maker = f"{node.name} ({node.op_type})" if node else "none: it is an input of the model"
    rows = [("node", f"{maker}, iteration {iteration}")]
    if kernel and survey.which_graph == "optimized":
        data |= {"kernel": kernel.name, "source_nodes": kernel.source_names}
        rows.append(
            (
                "kernel",
                f"{kernel.name} ({kernel.op_type}), for {text.listing(kernel.source_names) or 'no node'}",
            )
        )
    rows += _labelled("in", place)
    if offence:
        data |= {
            "value": offence.value,
            "index": offence.index,
            "shape": offence.shape,
            "count": offence.count,
        }
        data["inputs"] = [
            {"name": source.name, **extent.as_json()} for source, extent in offence.inputs.items()
        ]
        rows.append(("value", _describe_value(offence, data["dtype"], kernel)))
        if not math.isnan(data["min"]):
            rows.append(("range", str(survey.measured[tensor])))
        rows += _labelled("inputs", _describe_inputs(offence, kernel))
    else:
        rows.append(("value", f"{survey.measured[tensor]}; a second run could not locate the element"))
    if causes := [t for t in _sources(kernel) if not survey.stored.get(t, Extent()).within(survey.limit)]:
        data["likely_cause"] = causes[0].name
        rows += _labelled("cause", (f"likely the {t.kind} {t.label}, which is out of range" for t in causes))

    details = text.table(rows, indent=0)
    data["later"] = [alarm.tensor.name for alarm in later]
    details += _describe_later(offenders)
    if pattern := _mask_pattern(survey, offenders):
        details.append(f"This looks like a mask. If it is one, add --range_ignore {shlex.quote(pattern)}")
    message = f"{tensor.label} is not {describe_limit(survey.limit)}"
    return Finding(
        "range",
        "error",
        message,
        tensor.name,
        node.name if node else None,
        node.op_type if node else None,
        iteration,
        details,
        data,
    )


def _describe_later(offenders: Sequence[Alarm]) -> list[str]:
    """Name those that go wrong by themselves. One NaN can spread to thousands, which are only counted."""
    first, *later = offenders
    wrong = {alarm.tensor for alarm in offenders}
    first_trips = dict(zip(_loops(first.tensor), first.trips, strict=True))
    own, spread, other_trips = [], [], []
    for tensor, _, trips in later:
        if any(first_trips.get(loop, trip) != trip for loop, trip in zip(_loops(tensor), trips, strict=True)):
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
        lead = "starting with " if len(spread) > 1 else ""
        lines.append(f"{text.count(len(spread), 'tensor inherits', 'tensors inherit')} it, {lead}{spread[0]}")
    if other_trips:
        lines.append(f"{text.count(len(other_trips), 'more goes', 'more go')} out of range in later trips")
    if len(own) > LATER_SHOWN or len(spread) > 1 or other_trips:
        lines[-1] += "; --report lists all"
    return lines


def _loops(tensor: Tensor) -> list[Scope]:
    return [scope for scope in tensor.scope.chain() if scope.repeats]


def _sources(node: Node | None) -> list[Tensor]:
    """What a node's outputs are made of: its inputs, and what its subgraphs return."""
    if node is None:
        return []
    returned = (node.scope.graph.tensors.get(info.name) for body in node.bodies for info in body.proto.output)
    return list(dict.fromkeys(_handed_in(source) for source in (*node.inputs, *returned) if source))


def _users_node(tensor: Tensor) -> Node | None:
    """The node of the user's file that computes the tensor, also when a fused kernel stands in for it."""
    kernel = tensor.producer
    sources = kernel.sources if kernel else ()
    return next((node for node in sources if any(made.name == tensor.name for made in node.outputs)), kernel)


def _labelled(label: str, lines: Iterable[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]


def _describe_value(offence: Offence, dtype: str, kernel: Node | None) -> str:
    where = f"at {list(offence.index)} of" if offence.shape else "in"
    is_blocked = kernel and kernel.proto.domain.endswith("nchwc") and kernel.op_type != "ReorderOutput"
    layout = " in the engine's blocked layout" if is_blocked else ""
    many = text.count(offence.count, "such element")
    return f"{text.number(offence.value)} {where} {dtype} {text.shape(offence.shape)}{layout}; {many}"


def _describe_inputs(offence: Offence, kernel: Node | None) -> list[str]:
    lines = [f"{source.label}: {extent}" for source, extent in offence.inputs.items()]
    inputs = dict.fromkeys(filter(None, kernel.inputs if kernel else ()))
    if unmeasured := [source.label for source in inputs if source not in offence.inputs]:
        lines.append(f"not measured: {text.listing(unmeasured, 3)}")
    return lines


def _handed_in(tensor: Tensor) -> Tensor:
    """For an argument of a Loop's or a Scan's body, what its node was given for it."""
    owner = tensor.scope.owner
    if tensor.kind == "argument" and owner:
        position = tensor.scope.given.index(tensor)
        if position < len(owner.inputs) and (outer := owner.inputs[position]):
            return _handed_in(outer)
    return tensor


def _looks_like_mask(tensor: Tensor, extent: Extent, limit: float) -> bool:
    """Out of range only downward, and by a value that people choose: -inf, a type's least, or -1e9."""
    if not (extent.low < 0 and extent.high < limit) or (
        tensor.producer and tensor.producer.op_type in SINGULAR_OPS
    ):
        return False
    depth = -extent.low
    if depth >= 1e30 or (tensor.dtype and depth >= -tensor.dtype.limits[0]):
        return True
    # A mask that is added to scores lands near its round value.
    return depth >= 9990 and abs(depth / 10 ** round(math.log10(depth)) - 1) < 0.002


def _mask_pattern(survey: Survey, offenders: Sequence[Alarm]) -> str | None:
    """A regex for all the offenders that look like a mask, if the first one does."""
    masks = [
        a.tensor for a in offenders if _looks_like_mask(a.tensor, survey.measured[a.tensor], survey.limit)
    ]
    if not masks or masks[0] is not offenders[0].tensor:
        return None
    patterns = list(dict.fromkeys(re.escape(tensor.name) for tensor in masks))
    if len(patterns) > MAX_IGNORE_PATTERNS:  # Layers differ by a number between dots or slashes.
        patterns = list(
            dict.fromkeys(re.sub(r"(?<=[./])\d+(?=/|\\\.)", r"\\d+", pattern) for pattern in patterns)
        )
    return (
        f"^{patterns[0]}$" if len(patterns) == 1 else f"^({'|'.join(patterns[: 4 * MAX_IGNORE_PATTERNS])})$"
    )
