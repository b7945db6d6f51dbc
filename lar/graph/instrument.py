"""Building the copy of a graph that carries probes.

Each scope gathers its readings into a table: a float64 vector for each kind of reading, with a row
for each tensor. An If passes its branches' tables outward. A Loop or a Scan carries its body's table
as state and merges each trip into it, so memory does not grow with the number of trips.
"""

import itertools
import zlib
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from lar.graph.builder import Builder, Ref
from lar.graph.normalize import all_graphs, subgraphs
from lar.graph.pieces import Piece, split
from lar.graph.probe import Merge, Probe
from lar.graph.structure import Graph, Node, Scope, Tensor

RAN, ALARM = "#ran", "#alarm"

# The first opset with all the float64 kernels that merging needs. An older model that the engine can
# run at all means the same under it.
MIN_OPSET = 8

_MERGE_OPS = {Merge.MIN: "Min", Merge.MAX: "Max", Merge.SUM: "Add"}


def trip_column(depth: int) -> str:
    return f"#trip{depth}"


@dataclass
class ReadingTable:
    probe: Probe
    tensors: list[Tensor] = field(default_factory=list)
    columns: dict[str, Ref] = field(default_factory=dict)

    def merge_of(self, column: str) -> Merge:
        return Merge.SUM if column == RAN else self.probe.readings.get(column, Merge.AT_ALARM)

    def neutral(self, ops: Builder, column: str) -> Ref:
        return ops.constant(np.full(len(self.tensors), self.merge_of(column).neutral))


def instrument(
    graph: Graph, wanted: Mapping[Probe, set[Tensor]], starts: Container[int] = ()
) -> tuple[list[Piece], list[ReadingTable]]:
    """Return the probed model, in one piece or several, and the tables whose columns are its outputs.

    `starts` are the positions of the main graph's nodes before which it may be cut.
    """
    copier = _Copier(graph, wanted, starts)
    tables = copier.copy_main(set().union(*wanted.values()))
    for table in tables:
        copier.model.graph.output.extend(_info(ref, table) for ref in table.columns.values())
    seed_random_nodes(copier.model.graph, graph)
    if not copier.marks:
        return [Piece(graph.source(copier.model))], tables
    pieces = split(copier.model, copier.marks, copier.type_between_pieces)
    return [Piece(graph.source(model), *names) for model, *names in pieces], tables


def seed_random_nodes(copy: onnx.GraphProto, graph: Graph) -> None:
    """Make every copy of the graph draw the same numbers, so that a finding can be replayed."""
    if not graph.is_random:
        return
    kinds = {node.op_type for node in graph.nodes if node.is_random}
    scopes = all_graphs(copy) if any(node.bodies for node in graph.nodes) else [copy]
    for node in (node for scope in scopes for node in scope.node if node.op_type in kinds):
        made = graph.tensors.get(node.output[0]) if node.output else None
        if made and made.producer and made.producer.is_random and made.producer.attribute("seed") is None:
            # The engine may have replaced the user's node, as it does a Bernoulli.
            name = next((source.key for source in made.producer.sources if source.is_random), node.name)
            seed = zlib.crc32(f"{graph.engine.seed} {name}".encode()) >> 8  # Exact in float32.
            typed = seed if "Dropout" in node.op_type else float(seed)
            node.attribute.append(onnx.helper.make_attribute("seed", typed))


def closed_subgraph(tensor: Tensor) -> str | None:
    """Return what keeps lar from the subgraph that the tensor is in, if anything does."""
    for scope in tensor.scope.chain():
        assert scope.owner
        if scope.owner.proto.domain or scope.owner.op_type not in ("If", "Loop", "Scan"):
            return f"probes cannot reach into {scope.owner.op_type}"
        if scope.owner.op_type == "Scan" and scope.graph.opset < 9:
            return "probes cannot reach into the Scan of opset 8"
    return None


def obstacle(tensor: Tensor) -> str | None:
    """Return why no probe can reach this tensor, if none can."""
    if reason := closed_subgraph(tensor):
        return reason
    dtype = tensor.dtype
    if dtype and (dtype.kind == "complex" or (dtype.kind == "float" and dtype.bits < 8)):
        return f"the engine cannot measure {dtype.name}"
    return None


class _Copier:
    def __init__(self, graph: Graph, wanted: Mapping[Probe, set[Tensor]], starts: Container[int]) -> None:
        self._graph, self._wanted, self._starts = graph, wanted, starts
        self.marks: list[int] = []
        """The nodes of the copy before which it may be cut."""
        self._columns: set[str] = set()
        self._opset = max(graph.opset, MIN_OPSET)
        self._names = fresh_names(graph)
        self.model = empty_model(graph, self._opset)

    def copy_main(self, needed: set[Tensor]) -> list[ReadingTable]:
        """Copy the main graph as far as the last tensor that is needed."""
        end = max((tensor.main_position + 1 for tensor in needed), default=0)
        main, target = self._graph.main, self.model.graph
        tables = self._copy_scope(main, main.nodes[:end], target, self._builder(target), 0)
        # Outputs stay outputs. Otherwise BatchNormalization, for one, writes them over its inputs.
        cut_off = {tensor.key for node in main.nodes[end:] for tensor in node.outputs}
        del target.output[:]
        target.output.extend(info for info in main.proto.output if info.name not in cut_off)
        return tables

    def type_between_pieces(self, name: str) -> int | None:
        """Return the type of a value that one piece can hand to the next as it is, and None for any other."""
        if not (tensor := self._graph.tensors.get(name)):
            return onnx.TensorProto.DOUBLE if name in self._columns else None
        # The CPU computes float16 in float32, and would round it only at a cut.
        dtype = None if tensor.port.containers else tensor.dtype
        return dtype.code if dtype and dtype.is_native and dtype.name != "float16" else None

    def _builder(self, graph: onnx.GraphProto) -> Builder:
        return Builder(graph, self._opset, self._names)

    def _copy_scope(
        self, scope: Scope, nodes: Sequence[Node], target: onnx.GraphProto, ops: Builder, depth: int
    ) -> list[ReadingTable]:
        """Return one table for each probe that measures in the scope or below it."""
        target.name = scope.proto.name
        for part in ("input", "output", "value_info", "initializer", "sparse_initializer"):
            getattr(target, part).extend(getattr(scope.proto, part))
        rows: dict[Probe, dict[Tensor, Mapping[str, Ref]]] = {probe: {} for probe in self._wanted}
        tables: list[ReadingTable] = []

        def measure(tensors: Sequence[Tensor]) -> None:
            for probe, wanted in self._wanted.items():
                for tensor in tensors:
                    if tensor in wanted:
                        rows[probe][tensor] = probe.measure(ops, tensor)

        def tabulate() -> None:
            tables.extend(_tabulate(ops, probe, measured) for probe, measured in rows.items() if measured)
            for measured in rows.values():
                measured.clear()

        # The engine runs the ready node that stands first, so each probe follows its tensor at once.
        measure(scope.given)
        for number, node in enumerate(nodes):
            if not scope.owner and number in self._starts:
                tabulate()
                self._columns.update(ref.name for table in tables for ref in table.columns.values())
                self.marks.append(len(target.node))
                ops = self._builder(target)
            target.node.append(node.proto)
            if node.bodies:
                tables += self._copy_bodies(node, target.node[-1], ops, depth)
            measure(node.outputs)
        tabulate()
        by_probe = ([table for table in tables if table.probe is probe] for probe in self._wanted)
        return [_stack(ops, parts) for parts in by_probe if parts]

    def _copy_bodies(self, node: Node, copy: onnx.NodeProto, ops: Builder, depth: int) -> list[ReadingTable]:
        graphs = {attribute.name: attribute.g for attribute in subgraphs(copy)}
        bodies = []
        for scope in node.bodies:
            body = graphs[scope.attribute]
            body.Clear()
            inner = self._builder(body)
            tables = self._copy_scope(scope, scope.nodes, body, inner, depth + scope.repeats)
            bodies.append((body, inner, tables))
        if node.op_type == "If":
            branches = [(body, inner) for body, inner, _ in bodies]
            return [_pass_out(copy, branches, body, table) for body, _, tables in bodies for table in tables]
        return [
            _carry(copy, ops, body, inner, table, depth) for body, inner, tables in bodies for table in tables
        ]


def empty_model(graph: Graph, opset: int) -> onnx.ModelProto:
    """Return a model without nodes that has the graph's versions, but this one of the standard opset."""
    others = [each for each in graph.proto.opset_import if each.domain]
    imports = [*others, onnx.helper.make_opsetid("", opset)]
    return onnx.ModelProto(ir_version=graph.proto.ir_version, opset_import=imports)


def fresh_names(graph: Graph) -> Iterator[str]:
    return (name for number in itertools.count() if (name := f"lar:{number}") not in graph.tensors)


def _info(ref: Ref, table: ReadingTable) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(ref.name, onnx.TensorProto.DOUBLE, [len(table.tensors)])


def _tabulate(ops: Builder, probe: Probe, rows: Mapping[Tensor, Mapping[str, Ref]]) -> ReadingTable:
    tensors = list(rows)
    columns = {name: ops.concat([row[name] for row in rows.values()]) for name in probe.readings}
    ones = ops.constant(np.ones(len(tensors)))
    alarm = probe.alarm(ops, tensors, columns)
    alarms = ops.cast(alarm, "float64") if alarm else ones
    return ReadingTable(probe, tensors, {**columns, RAN: ones, ALARM: alarms})


def _stack(ops: Builder, parts: Sequence[ReadingTable]) -> ReadingTable:
    """Join tables. Each column is a node's own output, as the outputs of a graph must be."""
    stacked = ReadingTable(parts[0].probe, [tensor for part in parts for tensor in part.tensors])
    for column in dict.fromkeys(column for part in parts for column in part.columns):
        pieces = (part.columns.get(column) or part.neutral(ops, column) for part in parts)
        stacked.columns[column] = ops("Concat", *pieces, axis=0)
    return stacked


def _pass_out(
    node: onnx.NodeProto,
    branches: Sequence[tuple[onnx.GraphProto, Builder]],
    own: onnx.GraphProto,
    table: ReadingTable,
) -> ReadingTable:
    """Make one branch's table an output of the If. The other branch answers with neutral values."""
    outside = ReadingTable(table.probe, table.tensors)
    for column, ref in table.columns.items():
        for branch, ops in branches:
            answer = ref if branch is own else ops("Identity", table.neutral(ops, column))
            branch.output.insert(0, _info(answer, table))
        outside.columns[column] = ops.fresh("float64")
        node.output.insert(0, outside.columns[column].name)
    return outside


def _carry(
    node: onnx.NodeProto, outer: Builder, body: onnx.GraphProto, ops: Builder, table: ReadingTable, depth: int
) -> ReadingTable:
    """Make a body's table part of the state of its Loop or Scan."""
    size, trip = len(table.tensors), trip_column(depth)
    kept = {column: ops.fresh("float64") for column in (*table.columns, trip)}
    # The trip column counts trips, until the row's alarm freezes it.
    fresh = {**table.columns, trip: ops("Add", kept[trip], ops.constant([1]))}
    # Picks the kept reading in rows that have raised the alarm. Where would need opset 9.
    offsets = ops("Mul", ops.cast(kept[ALARM], "int64"), ops.constant([size], "int64"))
    picks = ops("Add", offsets, ops.constant(np.arange(size), "int64"))

    # A Loop's state follows its trip count and its condition.
    first_input, first_output = (2, 1) if node.op_type == "Loop" else (0, 0)
    node.input.extend([""] * (first_input - len(node.input)))
    outside = ReadingTable(table.probe, table.tensors)
    for column, state in kept.items():
        if op_type := _MERGE_OPS.get(table.merge_of(column)):
            merged = ops(op_type, state, fresh[column])
        else:
            merged = ops("Gather", ops("Concat", fresh[column], state, axis=0), picks)
        outside.columns[column] = outer.fresh("float64")
        node.input.insert(first_input, table.neutral(outer, column).name)
        body.input.insert(first_input, _info(state, table))
        body.output.insert(first_output, _info(merged, table))
        node.output.insert(0, outside.columns[column].name)
    return outside
