"""Which device each node goes to."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence

from lar import UsageError, text
from lar.graph import PHASE, SERVES, STAGE, Graph, Node
from lar_plugins.execution.pipeline.cuts import choose_cuts


def repeatable_nodes(nodes: Sequence[Node], carried: Collection[str]) -> set[Node]:
    """Return the nodes that each device computes for itself, if it needs them.

    They read only weights, so that the engine folds them, or else derive a training step's settings from what
    the host gives to all devices.
    """
    found: set[Node] = set()
    for node in nodes:
        kinds = ("weight", "input") if node.meta[PHASE] == "update" else ("weight",)
        is_known = all(t.producer in found or (t.kind in kinds and t.key not in carried) for t in node.needs)
        if is_known and not (node.is_random or node.bodies):
            found.add(node)
    return found


def cut_row(costs: Mapping[Node, int], widths: Sequence[float], count: int) -> list[Node]:
    """Return the first node of each stage."""
    row = list(costs)
    if (most := sum(map(math.isfinite, widths))) < count:
        why = "" if most == len(row) else ", as tensors of unknown type cannot go to another"
        raise UsageError(
            f"the graph is too small for {text.count(count, 'device')}: "
            f"its {text.count(len(row), 'operator')} can fill {most:,}{why}",
            "Nodes that read only weights, or that no output needs, do not count.",
        )
    return [row[cut] for cut in choose_cuts(list(costs.values()), widths, count)]


def place(graph: Graph, nodes: Sequence[Node], repeated: Collection[Node], firsts: Sequence[Node]) -> None:
    """Set every node's `stage`. `nodes` are those that have to run, on one device each."""
    starts, count = [node.position for node in firsts], len(firsts)
    for node in graph.main.nodes:
        if node.meta[PHASE] == "forward":
            node.meta[STAGE] = max(0, bisect_right(starts, node.position) - 1)
        else:
            node.meta[STAGE] = count - 1
    for node in graph.main.nodes:
        if node.meta[PHASE] in ("backward", "update"):
            # Gradients only flow toward the first device.
            makers = (tensor.producer for tensor in node.needs if tensor.producer not in repeated)
            before = [maker for maker in makers if maker and maker.meta[PHASE] in ("backward", "update")]
            node.meta[STAGE] = min(stage_of(other) for other in (node.meta[SERVES] or node, *before))
    _follow_readers(graph, [*nodes, *repeated], repeated)
    for node in graph.nodes:
        if node.scope.owner:
            node.meta[STAGE] = node.scope.owner.meta[STAGE]


def stage_of(node: Node) -> int:
    stage = node.meta[STAGE]
    assert stage is not None
    return stage


def _follow_readers(graph: Graph, live: Iterable[Node], repeated: Collection[Node]) -> None:
    """Assign each repeated node to the first device that runs it."""
    first = dict.fromkeys(graph.main.outputs, max(map(stage_of, graph.main.nodes)))
    for node in sorted(live, key=lambda node: -node.position):
        if node in repeated:
            node.meta[STAGE] = min(first[tensor] for tensor in node.outputs if tensor in first)
        for tensor in node.needs:
            first[tensor] = min(first.get(tensor, stage_of(node)), stage_of(node))
