"""Which tensor of one export stands for which of another, where the exporter has numbered them otherwise.

Names such as `linear_3` count the calls, so moving one source line shifts many. A name is given up only on
evidence: another node of the same module reads the same tensors, or the namesake is in another module.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence

from lar.graph import Graph, Node, Tensor, foldable_nodes, read_stored

CONVERTERS = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")
MAX_CANDIDATES = 64
"""If more nodes than this look alike, none of them is matched."""


def find_counterparts(ours: Graph, theirs: Graph, outputs: Mapping[str, str]) -> dict[str, str | None]:
    """Return the other's key for each key that does not stand for its namesake, or None if it has no match.

    `outputs` has the other's name for each of our outputs.
    """
    if not (any(node.module for node in ours.nodes) and any(node.module for node in theirs.nodes)):
        return dict(outputs)
    return _Matcher(ours, theirs, outputs).shifted() | dict(outputs)


class _Matcher:
    def __init__(self, ours: Graph, theirs: Graph, outputs: Mapping[str, str]) -> None:
        self._ours, self._theirs = ours, theirs
        self._constant = foldable_nodes(ours) | foldable_nodes(theirs)
        self._keys: dict[str, str | None] = dict(outputs)
        self._pairs: dict[Node, Node] = {}
        for name, other in outputs.items():
            one, two = ours.tensors[name].producer, theirs.tensors[other].producer
            if one and two and _kind(one) == _kind(two):
                self._pairs[one] = two
        self._taken = set(self._pairs.values())
        self._alike: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for node in (node for node in theirs.nodes if node.module):
            self._alike[_kind(node), tuple(tensor.key for tensor in self._operands(node))].append(node)
        self._our_kinds, self._their_kinds = (
            _grouped([node for node in graph.nodes if node not in self._constant]) for graph in (ours, theirs)
        )
        self._our_code, self._their_code = map(_operators_by_module, (ours, theirs))
        self._traits: dict[Node, set[Hashable]] = {}

    def shifted(self) -> dict[str, str | None]:
        nodes = [node for node in self._ours.nodes if node.module and node not in self._constant]
        self._pair_module_outputs()
        for node in nodes:
            self._pair(node, self._pairs.get(node) or self._by_structure(node))
        # In a second pass, so that a namesake is not taken from the node that it really stands for.
        left = [node for node in nodes if node not in self._pairs]
        for node in left:
            if (namesake := self._namesake(node)) and namesake not in self._taken:
                self._pair(node, namesake if _kind(namesake) == _kind(node) else None)
        self._pair_in_order([node for node in left if node not in self._pairs])
        for node in (node for node in left if node not in self._pairs):
            namesake = self._namesake(node)
            if namesake and (namesake in self._taken or _is_elsewhere(namesake, node)):
                self._keys |= dict.fromkeys(tensor.key for tensor in node.outputs)
        return {
            key: other for key, other in self._keys.items() if key != other and self._is_alike(key, other)
        }

    def _is_alike(self, key: str, other: str | None) -> bool:
        """Return whether both or neither are floats. A quantised node's own result is not the float one."""
        return other is None or self._ours.tensors[key].is_float == self._theirs.tensors[other].is_float

    def _pair_module_outputs(self) -> None:
        """Pair the sole output of each module, which is all that two different exporters have in common."""
        nodes = (*self._ours.nodes, *self._theirs.nodes)
        if len({node.module.is_from_path for node in nodes if node.module}) == 1:
            return
        ours, theirs = (_sole_outputs(graph, self._constant) for graph in (self._ours, self._theirs))
        for module in (module for module in ours if module in theirs):
            one, other = ours[module], theirs[module]
            is_free = one not in self._pairs and other not in self._taken
            is_alike = _is_normalised(one) == _is_normalised(other)
            if is_free and is_alike and not _have_one_exporter(one, other):
                self._pair(one, other)

    def _by_structure(self, node: Node) -> Node | None:
        operands = tuple(self._keys.get(tensor.key, tensor.key) for tensor in self._operands(node))
        alike = self._alike.get((_kind(node), operands), ())
        free = [other for other in alike if other not in self._taken] if len(alike) <= MAX_CANDIDATES else []
        free = [other for other in free if self._may_stand_for(node, other)]
        if len(free) < 2:
            return free[0] if free else self._by_module_alone(node)
        namesake, own = self._namesake(node), self._traits_of(node)
        return max(free, key=lambda other: (len(own & self._traits_of(other)), other is namesake))

    def _by_module_alone(self, node: Node) -> Node | None:
        """Return the other graph's only node of this type in this module, if there is one.

        After a node that only one side has, the structure is picked up again at a module's sole node.
        """
        ours, theirs = self._our_kinds[_kind(node)], self._their_kinds[_kind(node)]
        is_sole = len(ours) == len(theirs) == 1 and theirs[0] not in self._taken
        return theirs[0] if is_sole and self._is_of_like_code(node, theirs[0]) else None

    def _may_stand_for(self, node: Node, other: Node) -> bool:
        """Return whether two nodes may do the same step.

        Two exporters spell a step differently, and work on shapes moves about, so those must be equal.
        """
        is_lenient = _have_one_exporter(node, other) and all(tensor.is_float for tensor in node.outputs)
        return is_lenient or self._traits_of(node) == self._traits_of(other)

    def _is_of_like_code(self, node: Node, other: Node) -> bool:
        """Whether their modules have the same operators, so that a node's type and turn say which it is."""
        name = node.module and node.module.name
        is_alike = _have_one_exporter(node, other) and self._our_code[name] == self._their_code[name]
        return is_alike and self._may_stand_for(node, other)

    def _pair_in_order(self, nodes: Sequence[Node]) -> None:
        """Pair the nodes of one module and type, if as many are left on both sides."""
        for kind, group in _grouped(nodes).items():
            others = [other for other in self._their_kinds[kind] if other not in self._taken]
            for pair in zip(group, others, strict=True) if len(others) == len(group) else ():
                if self._is_of_like_code(*pair):
                    self._pair(*pair)

    def _pair(self, node: Node, other: Node | None) -> None:
        if other:
            self._pairs[node] = other
            self._taken.add(other)
            self._keys |= {one.key: two.key for one, two in zip(node.outputs, other.outputs, strict=False)}

    def _namesake(self, node: Node) -> Node | None:
        tensor = self._theirs.tensors.get(node.outputs[0].key) if node.outputs else None
        return tensor.producer if tensor else None

    def _operands(self, node: Node) -> Iterator[Tensor]:
        given = map(_unconverted, filter(None, node.inputs))
        return (tensor for tensor in given if not (tensor.is_fixed or tensor.producer in self._constant))

    def _traits_of(self, node: Node) -> set[Hashable]:
        """Return its attributes and weights, which tell nodes of one type on the same operands apart."""
        if node not in self._traits:
            settings = (a.SerializeToString() for a in node.proto.attribute if not a.HasField("g"))
            weights = ((at, _fingerprint(t)) for at, t in enumerate(node.inputs) if t and t.is_fixed)
            self._traits[node] = {*settings, *weights}
        return self._traits[node]


def _unconverted(tensor: Tensor) -> Tensor:
    """Return the tensor before the converters that a copy in another precision has between two operators."""
    while (node := tensor.producer) and node.op_type in CONVERTERS and node.inputs[0]:
        tensor = node.inputs[0]
    return tensor


def _kind(node: Node) -> Hashable:
    return node.module and node.module.name, node.op_type, len(node.scope.chain())


def _have_one_exporter(one: Node, other: Node) -> bool:
    return bool(one.module and other.module and one.module.is_from_path == other.module.is_from_path)


def _operators_by_module(graph: Graph) -> defaultdict[str | None, Counter[str]]:
    counts: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for node in graph.nodes:
        if node.module and node.op_type not in (*CONVERTERS, "Constant"):
            counts[node.module.name][node.op_type] += 1
    return counts


def _sole_outputs(graph: Graph, constant: Container[Node]) -> dict[str, Node]:
    """Return, for each module that hands on one float tensor, the node that makes it."""

    def chain(node: Node) -> set[str]:
        return {*node.module.callers, node.module.name} if node.module else set()

    leaving: defaultdict[str, list[Tensor]] = defaultdict(list)
    for node in (node for node in graph.main.nodes if node not in constant):
        for tensor in (tensor for tensor in node.outputs if tensor.is_float):
            readers = [chain(reader) for reader in tensor.consumers if reader.op_type != "Shape"]
            for module in chain(node) - (set.intersection(*readers) if readers else set()):
                leaving[module].append(tensor)
    soles = ((module, tensors[0].producer) for module, tensors in leaving.items() if len(tensors) == 1)
    return {module: node for module, node in soles if node and len(node.outputs) == 1}


def _is_normalised(node: Node) -> bool:
    """Return whether a BatchNormalization reads the node's output.

    If only one of two convolutions is, the other has had the normalisation folded into it.
    """
    return any(reader.op_type == "BatchNormalization" for reader in node.outputs[0].consumers)


def _is_elsewhere(one: Node, other: Node) -> bool:
    return bool(one.module and other.module and one.module.name != other.module.name)


def _grouped(nodes: Sequence[Node]) -> defaultdict[Hashable, list[Node]]:
    groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        groups[_kind(node)].append(node)
    return groups


def _fingerprint(tensor: Tensor) -> Hashable:
    start = next(read_stored(tensor), None)
    return tensor.stored_shape, start is not None and zlib.crc32(repr(start[:64].tolist()).encode())
