"""The finding of a failed repeatability check."""

from typing import NamedTuple

from lar import Finding, Iteration, ReproCase, Run, text
from lar.graph import Node, Tensor, modules
from lar_plugins.checks.repeatability.bits import BitDifference

CHECK = "check_var_value"


class Difference(NamedTuple):
    tensor: Tensor
    """The tensor, in the graph as written or in the optimised one."""
    trips: tuple[int, ...]
    repeat: int
    change: BitDifference


def describe_difference(
    run: Run, difference: Difference, iteration: Iteration, is_from_whole_run: bool
) -> Finding:
    seen, trips, repeat, change = difference
    tensor = seen.origin or seen
    node = tensor.producer
    assert node
    data = {"repeat": repeat, "trips": trips, "index": change.place, "values": change.values}
    rows = [("node", f"{node.name} ({node.op_type}), repeat {repeat}"), *modules.rows(node.module)]
    if seen.origin and (kernel := seen.producer):
        data |= {"kernel": kernel.name, "source_nodes": kernel.source_names}
        rows.append(("kernel", kernel.describe_kernel()))
    rows += [*text.labelled("in", tensor.place(trips)), ("value", change.description)]

    if dice := _random_ancestor(tensor):
        data["random_operator"] = dice.name
        cause = (
            "this is a random operator"
            if dice is node
            else f"the random operator {dice.name} ({dice.op_type})"
        )
    elif is_from_whole_run:
        cause = "no kernel differs alone; try --session_option enable_mem_reuse=0"
    elif seen.origin:
        cause = "no random operator: the nodes repeat as written; try a lower --opt_level"
    else:
        hint = (
            "--multithread 1" if run.engine.device.is_cpu else "--session_option use_deterministic_compute=1"
        )
        cause = f"no random operator leads here; try {hint}"
    return Finding(
        CHECK,
        "error",
        f"{tensor.label} differs between runs on the same inputs",
        tensor.name,
        node.name,
        node.op_type,
        iteration.index,
        text.table([*rows, ("cause", cause)], indent=0),
        data,
        repro_case=ReproCase(tensor, trips, iteration, {CHECK: str(run.flags[CHECK][0])}),
    )


def _random_ancestor(tensor: Tensor) -> Node | None:
    pending = [tensor.producer] if tensor.producer else []
    seen = set(pending)
    for node in pending:  # The list grows as it is walked.
        if node.is_random:
            return node
        inner = (member for body in node.bodies for member in body.nodes)
        for other in (*inner, *(source.producer for source in node.needs)):
            if other and other not in seen:
                seen.add(other)
                pending.append(other)
    return None
