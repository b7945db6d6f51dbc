"""Which nodes of a graph do the work of each call of a module."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from lar.graph import Graph, Node, Tensor, foldable_nodes, modules
from lar.inputs.frozen import SHAPE_OPS
from lar.models.sources import ModuleCall

MAX_PREFIXES = 6

_NUMBERED = re.compile(r"_\d+$")


class CallNodes(NamedTuple):
    nodes: Sequence[Node]
    is_sure: bool
    """False if the nodes are those of all calls of the module, which could not be told apart."""

    @property
    def outputs(self) -> list[Tensor]:
        own, made = set(self.nodes), [tensor for node in self.nodes for tensor in node.outputs]
        if not (made and self.is_sure):
            return made
        ends = set(made[0].scope.outputs)
        return [
            tensor
            for tensor in made
            if tensor in ends or any(n not in own and n.op_type not in SHAPE_OPS for n in tensor.consumers)
        ]

    @property
    def inputs(self) -> list[Tensor]:
        own, read = set(self.nodes), dict.fromkeys(tensor for node in self.nodes for tensor in node.needs)
        return [tensor for tensor in read if not tensor.is_fixed and tensor.producer not in own]


class GraphModules:
    """The modules that the nodes of a main graph belong to."""

    def __init__(self, graph: Graph) -> None:
        constant, self.of_shapes = foldable_nodes(graph), foldable_nodes(graph, also=SHAPE_OPS)
        self._nodes = [node for node in graph.main.nodes if node not in constant and node.module]
        flowing = (node for node in self._nodes if node not in self.of_shapes)
        self._turns = {node: turn for turn, node in enumerate(flowing)}

    def place(self, calls: Sequence[ModuleCall]) -> dict[ModuleCall, CallNodes]:
        """Return the nodes of each call. One that has left no node gets none."""
        known = {name for node in self._nodes for name in _chain(node, ())}
        spellings = ([call.name for call in calls], [_traced_name(call) for call in calls])
        names = max((_aligned(spelling, known) for spelling in spellings), key=lambda n: len(known & set(n)))
        by_name: defaultdict[str, list[ModuleCall]] = defaultdict(list)
        for name, call in zip(names, calls, strict=True):
            by_name[name].append(call)
        members: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self._nodes:
            for name in _chain(node, by_name):
                members[name].append(node)
        placed: dict[ModuleCall, CallNodes] = {}
        for name, own in by_name.items():
            # Later calls share the first one's work on shapes, which the exporter does not repeat.
            nodes = [node for node in members[name] if node not in self.of_shapes] or members[name]
            parts = self._split(nodes, len(own))
            for number, call in enumerate(own):
                placed[call] = CallNodes(parts[number] if parts else nodes, bool(parts))
        return placed

    def _split(self, nodes: Sequence[Node], count: int) -> list[Sequence[Node]] | None:
        """Divide a module's nodes among its `count` calls, or return None.

        Neither exporter says which call a node is from, but both keep the order in which they ran.
        """
        if count == 1 or not nodes:
            return [nodes] * count
        size = len(nodes) // count
        parts = [nodes[start : start + size] for start in range(0, len(nodes), size or 1)]
        if size and len(parts) == count and len({tuple(n.op_type for n in part) for part in parts}) == 1:
            return parts
        offsets = itertools.groupby(enumerate(nodes), lambda pair: self._turns.get(pair[1], 0) - pair[0])
        parts = [[node for _, node in run] for _, run in offsets]
        return parts if len(parts) == count else None


def _chain(node: Node, wanted: Collection[str]) -> list[str]:
    """Return its module and those round it. The older exporter numbers the further calls of a module."""
    module = node.module
    assert module
    if not module.is_from_path or not (written := modules.from_path(node.names[0])):
        return list(dict.fromkeys([*module.callers, module.name]))
    name = written.name if written.name in wanted or not wanted else _NUMBERED.sub("", written.name)
    return list(dict.fromkeys([*written.callers, name]))


def _traced_name(call: ModuleCall) -> str:
    """Return the name that the TorchScript exporter gives to a call.

    The older exporter names each running module by the last step of its name, with any index after it.
    """
    steps = (_last_step(name) for name in (*call.callers, call.name) if name)
    return modules.traced_names(steps)[-1] if call.callers else call.name


def _last_step(name: str) -> str:
    parts = name.split(".")
    start = max((place for place, part in enumerate(parts) if not part.isdecimal()), default=0)
    return ".".join(parts[start:])


def _aligned(names: Sequence[str], known: Collection[str]) -> list[str]:
    """Spell the names as the graph does, if only one of the two was wrapped in another module."""

    def respelt(ours: str, theirs: str) -> list[str]:
        inner = (name if f"{name}.".startswith(ours) else None for name in names)
        return ["?" if name is None else f"{theirs}{name[len(ours) :]}".removesuffix(".") for name in inner]

    choices = itertools.starmap(respelt, itertools.product(_prefixes(names), _prefixes(known)))
    return max(choices, key=lambda spelt: sum(name in known for name in set(spelt)))


def _prefixes(names: Iterable[str]) -> list[str]:
    """Return no prefix, and those that most of the names have."""
    names = set(names)
    counts = Counter(name[: dot.end()] for name in names for dot in re.finditer(r"\.", name))
    common = (prefix for prefix, count in counts.most_common(MAX_PREFIXES) if 2 * count >= len(names) - 2)
    return ["", *common]
