"""The finding of a failed repeatability check."""

from typing import NamedTuple

from lar import Finding, Iteration, ReproCase, Run, text
from lar.experiment.searches import reachable
from lar.graph import Node, Tensor, modules
from lar.judging import error_at
from lar_plugins.checks.repeatability.bits import BitDifference

CHECK = "check_var_value"


class Difference(NamedTuple):
    tensor: Tensor
    """The tensor, in the graph as written or in the optimised one."""
    trips: tuple[int, ...]
    repeat: int
    change: BitDifference


def describe_difference(
    run: Run, difference: Difference, iteration: Iteration, repeats: int, is_from_whole_run: bool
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

    if dice := random_ancestor(tensor):
        data["random_operator"] = dice.name
        named = f"the random operator {dice.name} ({dice.op_type})"
        cause = "this is a random operator" if dice is node else named
    elif is_from_whole_run:
        cause = "no kernel differs alone; try --session_option enable_mem_reuse=0"
    elif seen.origin:
        cause = "no random operator: the nodes repeat as written; try a lower --opt_level"
    elif run.engine.device.is_cpu:
        cause = "no random operator leads here; try --multithread 1"
    else:
        cause = "no random operator leads here; try --session_option use_deterministic_compute=1"
    message = f"{tensor.label} differs between runs on the same inputs"
    lines = text.table([*rows, ("cause", cause)], indent=0)
    case = ReproCase(tensor, trips, iteration, {CHECK: str(repeats)})
    return error_at(CHECK, message, tensor.name, node, iteration.index, lines, data, case)


def random_ancestor(tensor: Tensor) -> Node | None:
    """Return a random operator that the tensor depends on, if there is one."""

    def before(node: Node) -> list[Node | None]:
        return [*(inner for body in node.bodies for inner in body.nodes), *(t.producer for t in node.needs)]

    return next((node for node in reachable([tensor.producer], before) if node.is_random), None)
