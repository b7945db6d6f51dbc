"""The findings of the range check: what happened, where, and what to try."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lar import Finding, Iteration, ReproCase, Run, text
from lar.graph import PHASE, SERVES, Alarm, Node, Tensor, modules, read_stored
from lar.tensors import Value
from lar_plugins.checks.range.effects import Effect
from lar_plugins.checks.range.extent import Extent, describe_limit, float_arrays_in
from lar_plugins.checks.range.origins import Spread, identify, sources, users_node
from lar_plugins.checks.range.probes import Offence, find_offence
from lar_plugins.checks.range.result import CHECK, ORIGINS_SHOWN, describe_maker
from lar_plugins.checks.range.scan import RangeScan

STORED_SHOWN = 3
MAX_NAMES, MAX_PATTERNS = 6, 24


@dataclass(frozen=True)
class RangeFailure:
    first: Alarm
    extent: Extent
    offence: Offence | None
    node: Node | None
    """The node in the user's file, or None for an input or a weight."""
    kernel: Node | None = None
    """The kernel in the optimised graph, if that graph was checked."""
    causes: Sequence[Tensor] = ()
    later: Sequence[Tensor] = ()


def describe(
    scan: RangeScan, spread: Spread, effects: Mapping[Tensor, Effect], blamed: Tensor, iteration: Iteration
) -> Finding:
    """Tell of one origin in full, and of each other one that has an effect."""
    order = list(spread.alarms)
    stored = (t for t in sources(blamed.producer) if t.is_fixed and t.is_float and t not in scan.extents)
    failure = RangeFailure(
        first=spread.alarms[blamed],
        extent=scan.extents[blamed],
        offence=scan.examine(blamed, iteration),
        node=users_node(blamed),
        kernel=blamed.producer if scan.is_optimized else None,
        causes=[tensor for tensor in stored if not Extent.of(read_stored(tensor)).within(scan.limit)],
        later=order[order.index(blamed) + 1 :],
    )
    origins = describe_origins(spread, effects, iteration.index)
    rows, own = _render(failure, f", iteration {iteration.index}"), effects.get(blamed)
    if own:
        rows.append(("effect", f"{own.word} on these inputs: {own.reason}"))
    lines = text.table(rows, indent=0)
    if reached := [tensor.label for tensor in spread.reached_from(blamed)]:
        rest = "; --report lists all" if len(reached) > 1 else ""
        lines.append(f"it spreads to {text.listing(reached, 1)}{rest}")
    if others := [entry for key, entry in origins.items() if key != blamed.key]:
        lines.append(f"{text.count(len(others), 'other origin goes', 'other origins go')} out of range too:")
        lines += _render_origins(others)
    data = {"harmless": own and own.harmless, "origins": list(origins.values())}
    return _finding(failure, scan.limit, lines, data, iteration.index)


def describe_output(output: Tensor, value: Value, limit: float, why: str) -> Finding:
    """Tell of an output of which only the value is known."""
    extent, offence = Extent.of(float_arrays_in(value)), find_offence(value, limit)
    failure = RangeFailure(Alarm(output, -1, ()), extent, offence, output.producer)
    lines = [*text.table(_render(failure, ""), indent=0), why]
    return _finding(failure, limit, lines, {"harmless": False, "origins": [], "output": output.name}, None)


def repro_case(scan: RangeScan, spread: Spread, blamed: Tensor, iteration: Iteration) -> ReproCase | None:
    """Return the case that is cut out at the blamed tensor, with the flags under which that shows first."""
    flags, order = dict(scan.criteria.flags), list(spread.alarms)
    if scan.which_graph != flags.get("range_graph", "original"):
        flags["range_graph"] = scan.which_graph
    # Such a case no longer knows the factors for what they are, nor that its inputs did no harm.
    large = (tensor for tensor, extent in scan.extents.items() if not extent.within(scan.limit))
    earlier = set(order[: order.index(blamed)])
    if excused := [
        *filter(scan.criteria.is_factor, large),
        *(t for t in sources(blamed.producer) if t in earlier),
    ]:
        names = (re.escape((tensor.origin or tensor).key) for tensor in excused)
        flags["range_ignore"] = [*flags.get("range_ignore", ()), f"^({'|'.join(names)})$"]
    written = blamed.origin if scan.is_optimized else blamed
    trips = spread.alarms[blamed].trips
    return ReproCase(written, trips, iteration, flags, scan.replays) if written else None


def warn_of_stored(run: Run, scan: RangeScan, stored: Mapping[Tensor, Extent]) -> None:
    """Warn of each weight or constant that is out of range."""
    found = (t for t, extent in stored.items() if not (extent.within(scan.limit) or t in scan.ignored))
    # The optimised graph may hold several copies of one.
    offenders = {(tensor.label, *tensor.place()): tensor for tensor in found}.values()
    for number, tensor in enumerate(offenders):
        extent = stored[tensor]
        values = text.number(extent.low) if extent.low == extent.high else extent
        message = f"the {tensor.kind} {tensor.label} is not {describe_limit(scan.limit)}: {values}"
        data = {"kind": tensor.kind, **extent.as_json()}
        finding = Finding(CHECK, "warning", message, tensor.name, data=data)
        run.add_finding(finding, show=number < STORED_SHOWN)
    if (more := len(offenders) - STORED_SHOWN) > 0:
        which = text.count(more, "more weight or constant is", "more weights or constants are")
        run.console.log(f"warning: {which} out of range; --report lists all")


def describe_origins(
    spread: Spread, effects: Mapping[Tensor, Effect], iteration: int
) -> dict[str, dict[str, Any]]:
    """Return the origins for the report, by key. What several spread to is listed under the gravest."""
    reached: dict[Tensor, list[dict[str, Any]]] = {origin: [] for origin in effects}
    rank = {origin: (-effect.gravity, place) for place, (origin, effect) in enumerate(effects.items())}
    for tensor, causes in spread.causes.items():
        if effects and tensor not in causes:
            reached[min(causes, key=rank.__getitem__)].append(identify(tensor, users_node(tensor)))
    return {
        origin.key: identify(origin, users_node(origin))
        | {**effect._asdict(), "iteration": iteration, "spreads_to": reached[origin]}
        for origin, effect in effects.items()
    }


def advise(spread: Spread, effects: Mapping[Tensor, Effect]) -> list[str]:
    """Return a line on how to pass over the harmless origins, or none if there is none."""
    if not (cleared := spread.cleared(origin for origin, effect in effects.items() if effect.harmless)):
        return []
    line = "To pass over what is harmless, as a mask is, add --range_harmful"
    pattern = _ignore_pattern(cleared)
    # Names can repeat in subgraphs, and a pattern for all layers may cover one that does harm.
    rest = spread.alarms.keys() - cleared
    if pattern and not any(re.search(pattern, name) for tensor in rest for name in tensor.names):
        line += f", or {text.flag('range_ignore', pattern)}"
    return [line]


def _ignore_pattern(tensors: Sequence[Tensor]) -> str | None:
    """Return a regex for --range_ignore that matches these tensors, if one fits a command line."""
    patterns = list(dict.fromkeys(re.escape(tensor.name) for tensor in tensors))
    if len(patterns) > MAX_NAMES:
        layer_number = re.compile(r"(?<=[./])\d+(?=/|\\\.)")
        patterns = list(dict.fromkeys(layer_number.sub(r"\\d+", pattern) for pattern in patterns))
    if len(patterns) > MAX_PATTERNS:
        return None
    return f"^{patterns[0]}$" if len(patterns) == 1 else f"^({'|'.join(patterns)})$"


def _render_origins(origins: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a line for each of the gravest, but always for some of the harmless ones too."""
    rows, rest = [], []
    for harmless in (False, None, True):
        kind = [origin for origin in origins if origin["harmless"] is harmless]
        word = Effect(harmless, "").word
        rows += [(word, origin["name"], f"from {describe_maker(origin)}") for origin in kind[:ORIGINS_SHOWN]]
        if len(kind) > ORIGINS_SHOWN:
            rest.append(f"{len(kind) - ORIGINS_SHOWN:,} more {word}")
    return [*text.table(rows), *([f"  and {', '.join(rest)}; --report lists all"] if rest else [])]


def _finding(
    failure: RangeFailure, limit: float, lines: Sequence[str], data: Mapping[str, Any], iteration: int | None
) -> Finding:
    tensor, node = failure.first.tensor, failure.node
    subject, owner = tensor.label, node
    # A gradient belongs to the node of the user's file that it goes back through.
    if node and (served := node.meta[SERVES]):
        owner = served
        if node.meta[PHASE] == "backward":
            subject += f", in the gradient of {served.name},"
    message = f"{subject} is not {describe_limit(limit)}"
    # The judges take long to import, and a pass needs none of them.
    from lar.judging import error_at

    return error_at(CHECK, message, tensor.name, owner, iteration, lines, {**_as_json(failure), **data})


def _as_json(failure: RangeFailure) -> dict[str, Any]:
    tensor, _, trips = failure.first
    data: dict[str, Any] = {
        "scope": tensor.place(trips),
        "trips": trips,
        "trip": trips[-1] if trips else None,
        "dtype": tensor.type and tensor.type.type_name,
        **failure.extent.as_json(),
        "likely_cause": failure.causes[0].name if failure.causes else None,
        "later": [later.name for later in failure.later],
    }
    if offence := failure.offence:
        inputs = [{"name": source.name, **extent.as_json()} for source, extent in offence.inputs.items()]
        data |= vars(offence) | {"inputs": inputs}
    if failure.node and failure.node.meta[PHASE] != "forward":
        data |= {"phase": failure.node.meta[PHASE], "added_node": failure.node.name}
    if failure.kernel:
        data |= {"kernel": failure.kernel.name, "source_nodes": failure.kernel.source_names}
    return data


def _render(failure: RangeFailure, when: str) -> list[tuple[str, str]]:
    (tensor, _, trips), node, kernel = failure.first, failure.node, failure.kernel
    given = "an input" if tensor.kind == "input" or when else "a weight"
    maker = f"{node.name} ({node.op_type})" if node else f"none: it is {given} of the model"
    if node and (served := node.meta[SERVES]):
        part = "gradient of" if node.meta[PHASE] == "backward" else "update of a weight of"
        maker = f"the {node.op_type} in the {part} {served.name} ({served.op_type})"
    rows = [("node", maker + when), *modules.rows((node.meta[SERVES] or node).module if node else None)]
    if kernel:
        rows.append(("kernel", kernel.describe_kernel()))
    rows += text.labelled("in", tensor.place(trips))
    if failure.offence:
        rows.append(("value", _render_value(tensor, failure.offence)))
        if not math.isnan(failure.extent.low):
            rows.append(("range", str(failure.extent)))
        rows += text.labelled("inputs", _render_inputs(tensor, failure.offence) if when else ())
    else:
        rows.append(("value", f"{failure.extent}; a second run could not locate the element"))
    causes = (f"likely the {cause.kind} {cause.label}, which is out of range" for cause in failure.causes)
    return rows + text.labelled("cause", causes)


def _render_value(tensor: Tensor, offence: Offence) -> str:
    where = f"at {list(offence.index)} of" if offence.shape else "in"
    dtype = tensor.type and tensor.type.dtype
    whole = f"{dtype.name if dtype else 'a tensor'} {text.shape(offence.shape)}"
    if tensor.is_blocked:
        whole += " in the engine's blocked layout"
    return f"{text.number(offence.value)} {where} {whole}; {text.count(offence.count, 'such element')}"


def _render_inputs(tensor: Tensor, offence: Offence) -> list[str]:
    lines = [f"{source.label}: {extent}" for source, extent in offence.inputs.items()]
    inputs = dict.fromkeys(filter(None, tensor.producer.inputs if tensor.producer else ()))
    if unmeasured := [source.label for source in inputs if source not in offence.inputs]:
        lines.append(f"not measured: {text.listing(unmeasured, 3)}")
    return lines
