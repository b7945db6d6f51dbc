"""What each device runs, keeps and hands on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lar import UsageError
from lar.graph import PHASE, STAGE, Graph, Node, Tensor
from lar.graph.ancestry import nodes_behind
from lar.profiles import NodeCosts
from lar.tensors import Value
from lar_plugins.execution.pipeline.cuts import cut_widths, estimate_costs
from lar_plugins.execution.pipeline.placement import cut_row, place, repeatable_nodes, stage_of

PROGRAMS = {"forward": "forward", "loss": "forward", "backward": "backward", "update": "update"}
"""The session that runs each phase of training."""


class Copy(NamedTuple):
    tensor: Tensor
    source: int
    target: int

    @property
    def phase(self) -> str:
        return "forward" if self.source < self.target else "backward"

    def hops(self) -> list["Copy"]:
        step = 1 if self.source < self.target else -1
        return [Copy(self.tensor, at, at + step) for at in range(self.source, self.target, step)]


class Program(NamedTuple):
    nodes: list[Node]
    outputs: list[Tensor]


@dataclass(eq=False)
class Stage:
    """One device's share of the graph. Its tensors go by their keys."""

    number: int
    nodes: list[Node]
    """The stage's own nodes, without those that any device repeats."""
    cost: int
    max_stash: int
    """Micro-batches between their forward and their backward pass. 0 without training."""
    programs: dict[str, Program] = field(default_factory=dict)
    sends: dict[str, list[str]] = field(default_factory=dict)
    """The tensors that the stage sends, by the phase of the copies."""
    stashes: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """The model's outputs that it gives to the host."""
    carried: dict[str, str] = field(default_factory=dict)
    """The stage's share of `run.inputs.carried`."""
    weights: list[str] = field(default_factory=list)
    """The carried inputs that forward passes read."""


@dataclass
class Plan:
    stages: list[Stage]
    direct_copies: list[Copy]
    copies: list[Copy]
    node_costs: NodeCosts

    @property
    def trains(self) -> bool:
        return self.stages[0].max_stash > 0


def make_plan(graph: Graph, count: int, carried: Mapping[str, str], inputs: Mapping[str, Value]) -> Plan:
    """Split a graph over `count` devices, and set every node's `stage`."""
    live = nodes_behind(graph.main.outputs)
    repeated = repeatable_nodes(live, carried)
    nodes = [node for node in live if node not in repeated]
    row = [node for node in nodes if node.meta[PHASE] == "forward"]
    node_costs = NodeCosts(graph, nodes_behind(tensor for node in row for tensor in node.outputs), inputs)
    costs = estimate_costs(row, node_costs, {key: getattr(inputs.get(key), "nbytes", 0) for key in carried})
    place(graph, nodes, repeated, cut_row(costs, cut_widths(row, nodes, node_costs), count))

    homes = {tensor: stage_of(node) for node in nodes for tensor in node.outputs}
    read_forward = {t for node in nodes if PROGRAMS[node.meta[PHASE]] == "forward" for t in node.needs}
    homes |= _homes_of_carried(graph, nodes, carried, read_forward)
    reads = ((tensor, stage_of(node)) for node in nodes for tensor in node.needs if tensor in homes)
    direct = _ordered(Copy(tensor, homes[tensor], at) for tensor, at in reads if homes[tensor] != at)
    copies = _ordered(hop for copy in direct for hop in copy.hops())

    trains = any(PROGRAMS[node.meta[PHASE]] != "forward" for node in nodes)
    stages = []
    for number in range(count):
        own = [node for node in nodes if node.meta[STAGE] == number]
        work = sum(costs.get(node, 0) for node in own)
        stage = Stage(number, own, work, 2 * (count - 1 - number) + 1 if trains else 0)
        stage.sends = {
            phase: [copy.tensor.key for copy in copies if (copy.source, copy.phase) == (number, phase)]
            for phase in ("forward", "backward")
        }
        # The last device gives the outputs that are inputs or weights, or follow from those.
        stage.results = [t.key for t in graph.main.outputs if homes.get(t, count - 1) == number]
        stage.carried = {key: out for key, out in carried.items() if homes[graph.tensors[key]] == number}
        stage.weights = [key for key in stage.carried if graph.tensors[key] in read_forward]
        _divide(stage, graph, homes, repeated)
        stages.append(stage)
    return Plan(stages, direct, copies, node_costs)


def _ordered(copies: Iterable[Copy]) -> list[Copy]:
    """Return each copy once, in the order in which a micro-batch meets them."""
    distinct = dict.fromkeys(copies)
    return sorted(distinct, key=lambda c: (0, c.source) if c.phase == "forward" else (1, -c.source))


def _homes_of_carried(
    graph: Graph, nodes: Sequence[Node], carried: Mapping[str, str], weights: Collection[Tensor]
) -> dict[Tensor, int]:
    """Return the device that keeps each carried value.

    A carried value stays where it is updated. Only a weight's forward pass may take it further.
    """
    homes, placed = {}, set(nodes)
    for key, output in carried.items():
        maker = graph.tensors[output].producer
        if maker is None or maker not in placed or PROGRAMS[maker.meta[PHASE]] == "forward":
            raise _waits(graph.tensors[key])
        homes[graph.tensors[key]] = stage_of(maker)
    for node in nodes:
        for tensor in node.needs:
            if tensor not in homes or homes[tensor] == stage_of(node):
                continue
            if tensor not in weights or node.meta[PHASE] == "update" or stage_of(node) < homes[tensor]:
                raise _waits(tensor)
    return homes


def _waits(tensor: Tensor) -> UsageError:
    return UsageError(f"{tensor.name} makes each iteration wait for the last, so it excludes --pipeline")


def _divide(stage: Stage, graph: Graph, homes: Collection[Tensor], repeated: Collection[Node]) -> None:
    """Set a stage's programs from last to first, as each has to give what those after it need."""
    wanted = {graph.tensors[key] for key in stage.sends["backward"]}
    results = dict.fromkeys(graph.tensors[key] for key in stage.results)

    def add_program(name: str, passed_through: Iterable[Tensor] = ()) -> None:
        nodes = [node for node in stage.nodes if PROGRAMS[node.meta[PHASE]] == name]
        made = [tensor for node in nodes for tensor in node.outputs]
        needs = [tensor for node in nodes for tensor in node.needs]
        if outputs := [*(t for t in made if t in wanted or t in results), *passed_through]:
            copies = nodes_behind([*needs, *outputs], lambda tensor: tensor.producer in repeated)
            stage.programs[name] = Program([*copies, *nodes], outputs)
        wanted.update(needs)
        wanted.difference_update(made)

    add_program("update")
    add_program("backward")
    stage.stashes = sorted(tensor.key for tensor in wanted if tensor in homes)
    wanted.update(graph.tensors[key] for key in stage.sends["forward"])
    add_program("forward", (tensor for tensor in results if tensor not in homes))
    stage.programs = dict(reversed(stage.programs.items()))
