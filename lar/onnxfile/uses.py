"""Following inputs to the operators that give them a meaning, so that valid values can be generated."""

from collections import deque
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from lar.onnxfile.facts import Use
from lar.onnxfile.outline import WireNode
from lar.onnxfile.wiring import (
    BROADCASTING,
    ELEMENTWISE,
    REARRANGING,
    Consumer,
    Shape,
    Values,
    Wiring,
    read_attribute,
)
from lar.tensors import Dim
from lar.wire import AttributeField, GraphField, Message

# The values of the first input come out again, some or all of them.
KEEPS_VALUES = REARRANGING | {
    "Abs", "ArrayFeatureExtractor", "Cast", "CastLike", "Concat", "Expand", "Gather", "GatherElements",
    "GatherND", "ReduceMax", "ReduceMin", "Slice", "Split", "Tile",
}  # fmt: skip
SHIFTS_VALUES = frozenset(("Add", "Sub", "Mul", "Neg", "CumSum", "Clip", "Min", "Max", "Where", "Pad"))
# For each operator and index input: the input that is indexed.
TABLES = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("ScatterElements", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
    ("RotaryEmbedding", 1): 2,
    ("RotaryEmbedding", 3): 1,
    ("GroupQueryAttention", 9): 7,
}
MAX_DERIVED = 64
"""The most tensors computed from one input that are followed."""


class Arrival(IntEnum):
    """What is left of an input's values where an operator reads them."""

    DERIVED = 0
    SHIFTED = 1
    UNCHANGED = 2


class Operand(NamedTuple):
    shape: Shape | None = None
    constant: Values | None = None
    source: str | None = None
    """The input of the model that it is."""


class Site(NamedTuple):
    """A place where an operator reads an input of the model, or something that was made of it."""

    op_type: str
    position: int
    arrival: Arrival = Arrival.UNCHANGED
    extent: int | None = None
    """For an index, the size of what it indexes, if that is known and the values arrive unchanged."""
    column: int | None = None
    """The one column of a table of features that gets here."""
    is_in_branch: bool = False
    """Whether it lies in an If, and so may not run."""
    passes_on: bool = False
    """Whether the operator only moves or shifts the values."""
    makes_output: bool = False
    operands: Mapping[int, Operand] = {}
    attributes: Mapping[str, Values] = {}
    outputs: Sequence[str] = ()

    def operand(self, position: int) -> Operand:
        return self.operands.get(position, Operand())

    def size_along(self, position: int, axis: int) -> Dim:
        shape = self.operand(position).shape or ()
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return next(iter(self.attributes.get(name, ())), default)


class Survey(NamedTuple):
    sites: Mapping[str, Sequence[Site]]
    """The sites of each input. An input of which nothing is known, as in a closed graph, is missing."""
    guards: Mapping[str, Collection[tuple[str, bool]]] = {}
    """For each input, the conditions of Ifs among the inputs, each with the value that lets it be read."""
    op_types: Collection[str] | None = None
    """All operator types of the model, if they are known."""


class _Step(NamedTuple):
    name: str
    arrival: Arrival
    column: int | None


def survey(model: Message, inputs: Collection[str], detailed: Container[str] = ()) -> Survey:
    """Find where each input goes. Only the sites of the `detailed` operators get operands and attributes."""
    wiring = Wiring(model)
    sites = {name: list(_follow(wiring, name, detailed)) for name in inputs}
    return Survey(sites, {name: _guards(wiring, name) for name in inputs}, wiring.op_types)


def find_uses(model: Message, inputs: Collection[str]) -> dict[str, list[Use]]:
    return {
        name: [Use(s.op_type, s.position, s.extent) for s in sites if s.arrival and not s.passes_on]
        for name, sites in survey(model, inputs).sites.items()
    }


def _guards(wiring: Wiring, name: str) -> set[tuple[str, bool]]:
    guarded = [
        {(source, taken) for condition, taken in branches if (source := wiring.source(condition))}
        for node, _, branches in wiring.readers[name]
        if node.op_type not in ("Shape", "Size")
    ]
    return set.intersection(*guarded) if guarded and name not in wiring.outputs else set()


def _follow(wiring: Wiring, start: str, detailed: Container[str]) -> Iterator[Site]:
    pending = deque([_Step(start, Arrival.UNCHANGED, None)])
    seen, derived = set(pending), 0
    while pending:
        step = pending.popleft()
        if (derived := derived + (step.arrival == Arrival.DERIVED)) > MAX_DERIVED and not step.arrival:
            continue
        for reader in wiring.readers[step.name]:
            onward, passes_on = _onward(wiring, reader, step)
            pending += [following for following in onward if following not in seen]
            seen.update(onward)
            if reader.node.op_type in detailed or not passes_on:
                yield _site(wiring, reader, step, passes_on, reader.node.op_type in detailed)


def _onward(wiring: Wiring, reader: Consumer, step: _Step) -> tuple[list[_Step], bool]:
    """Return where the input goes from this node, and whether the node only passes it on."""
    node, position, _ = reader
    op_type, (_, arrival, column) = node.op_type, step
    if op_type in SHIFTS_VALUES:
        return [_Step(name, min(arrival, Arrival.SHIFTED), None) for name in node.outputs], True
    if op_type in KEEPS_VALUES and (position == 0 or op_type == "Concat"):
        if column is None and arrival == Arrival.UNCHANGED:
            column = _column(wiring, node)
        return [_Step(name, arrival, column) for name in node.outputs], True
    if op_type in BROADCASTING or (op_type in ELEMENTWISE and position == 0):
        return [_Step(name, Arrival.DERIVED, None) for name in node.outputs[:1]], False
    inner = wiring.formals.get(op_type) or _body_inputs(node)
    return [step._replace(name=name) for name in inner[position : position + 1]], False


def _site(wiring: Wiring, reader: Consumer, step: _Step, passes_on: bool, is_detailed: bool) -> Site:
    node, position, branches = reader
    site = Site(
        node.op_type,
        position,
        step.arrival,
        _extent(wiring, node, position) if step.arrival == Arrival.UNCHANGED else None,
        step.column,
        bool(branches),
        passes_on,
        not wiring.outputs.isdisjoint(node.outputs),
    )
    if not is_detailed:
        return site
    operands = {
        position: Operand(wiring.shape(name), wiring.constant(name), wiring.source(name))
        for position, name in enumerate(node.inputs)
        if name
    }
    attributes = {name: read_attribute(attribute) for name, attribute in node.attributes.items()}
    return site._replace(operands=operands, attributes=attributes, outputs=node.outputs)


def _body_inputs(node: WireNode) -> list[str]:
    """Return what a Loop's or a Scan's inputs are called in its body."""
    attribute = node.attributes.get("body") if node.op_type in ("Loop", "Scan", "SequenceMap") else None
    body = attribute and attribute.child(AttributeField.GRAPH)
    return [info.text(1) for info in body.children(GraphField.INPUT)] if body else []


def _axis(node: WireNode) -> int:
    attribute = node.attributes.get("axis") or node.attributes.get("gather_axis")
    return (attribute.integer(AttributeField.INT) or 0) if attribute else 0


def _extent(wiring: Wiring, node: WireNode, position: int) -> int | None:
    table, inputs = TABLES.get((node.op_type, position)), node.inputs
    if table is None or table >= len(inputs) or not wiring.is_table(inputs[table]):
        return None
    shape, axis = wiring.shape(inputs[table]) or (), _axis(node)
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None


def _column(wiring: Wiring, node: WireNode) -> int | None:
    """Return the constant column that a node takes from an input, as scikit-learn's pipelines do."""
    if node.op_type != "ArrayFeatureExtractor" and not (node.op_type == "Gather" and _axis(node) in (1, -1)):
        return None
    port, picked = wiring.inputs.get(wiring.source(node.inputs[0]) or ""), wiring.constant(node.inputs[-1])
    is_table = port is not None and len(port.shape or ()) == 2
    return picked[0] if is_table and picked and len(picked) == 1 and isinstance(picked[0], int) else None
