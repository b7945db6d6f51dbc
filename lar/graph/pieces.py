"""Running a very large probed graph as several sessions, one after another.

The engine takes longer for each node, the more nodes a session has: twice as long at 150,000 as at 5,000.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import onnx

from lar.engine import Inference, Source
from lar.graph.normalize import names_needed
from lar.tensors import Value

LEAST_NODES = 20_000
"""A graph with fewer nodes stays in one piece."""
PIECE_NODES, MAX_PIECES = 2000, 32
"""Each session has threads of its own, so there must not be many."""


class Piece(NamedTuple):
    source: Source
    inputs: Sequence[str] | None = None
    """The inputs and the earlier pieces' values that it takes. None stands for all of the model's inputs."""
    outputs: Sequence[str] = ()


def piece_length(nodes: int) -> int | None:
    """Return the number of a model's own nodes for each piece, or None if one piece will do."""
    return max(PIECE_NODES, -(-nodes // MAX_PIECES)) if nodes >= LEAST_NODES else None


def split(
    model: onnx.ModelProto, marks: Sequence[int], type_of: Callable[[str], int | None]
) -> Iterator[tuple[onnx.ModelProto, list[str], list[str]]]:
    """Yield each piece of a model with its inputs and outputs.

    It is cut before those of the marked nodes at which `type_of` knows the type of every value that crosses.
    """
    graph = model.graph
    reads = [sorted(names_needed(node)) for node in graph.node]
    made_at = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    last_read = {name: at for at, names in enumerate(reads) for name in names if name in made_at}
    crossings = ((name, _between(marks, made_at[name], at)) for name, at in last_read.items())
    blocked = {mark for name, crossed in crossings if crossed and not type_of(name) for mark in crossed}
    parts: dict[str, Mapping[str, object]] = {
        "input": {info.name: info for info in graph.input},
        "initializer": {stored.name: stored for stored in graph.initializer},
        "sparse_initializer": {stored.values.name: stored for stored in graph.sparse_initializer},
    }
    declared = {info.name: info for info in graph.output}
    for start, end in pairwise([0, *(mark for mark in marks if mark not in blocked), len(reads)]):
        piece = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        piece.graph.name = graph.name
        piece.graph.node.extend(graph.node[start:end])
        needed = dict.fromkeys(name for names in reads[start:end] for name in names)
        for field, entries in parts.items():
            getattr(piece.graph, field).extend(entries[name] for name in needed if name in entries)
        piece.graph.input.extend(_typed(name, type_of) for name in needed if made_at.get(name, start) < start)
        made = (name for node in piece.graph.node for name in node.output)
        kept = [name for name in made if name in declared or last_read.get(name, 0) >= end]
        piece.graph.output.extend(declared.get(name) or _typed(name, type_of) for name in kept)
        if kept:
            yield piece, [info.name for info in piece.graph.input], kept


def in_turn(pieces: Sequence[tuple[Piece, Inference]], outputs: Sequence[str]) -> Inference:
    """Return a function that runs the pieces, and holds each value only as long as it is needed."""
    last_use = {name: number for number, (piece, _) in enumerate(pieces) for name in piece.inputs or ()}
    last_use |= dict.fromkeys(outputs, len(pieces))

    def infer(inputs: Mapping[str, Value]) -> list[Value]:
        values = dict(inputs)
        for number, (piece, run) in enumerate(pieces):
            made = run({name: values[name] for name in piece.inputs or () if name in values})
            values.update(zip(piece.outputs, made, strict=True))
            values = {name: value for name, value in values.items() if last_use.get(name, 0) > number}
        return [values[name] for name in outputs]

    return infer


def _between(marks: Sequence[int], made: int, read: int) -> Sequence[int]:
    return marks[bisect_right(marks, made) : bisect_right(marks, read)]


def _typed(name: str, type_of: Callable[[str], int | None]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, type_of(name) or 0, None)
