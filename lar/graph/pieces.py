"""Running a probed graph as several sessions, one after another.

A very large graph is cut for speed. The engine takes longer for each node, the more nodes a session has:
twice as long at 150,000 as at 5,000. A graph that runs only once is cut for memory. Each piece is freed
when it has run, so their weights never add up, and there is room for the timed session beside them.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import onnx

from lar.background import in_background, return_freed_memory
from lar.engine import Inference, Source
from lar.graph.normalize import names_needed
from lar.graph.structure import Node
from lar.tensors import Value

LEAST_NODES = 20_000
"""A graph with fewer nodes stays in one piece, if it is to run often."""
PIECE_NODES, MAX_PIECES = 2000, 32
"""Each session has threads of its own, so there must not be many."""
PIECE_BYTES, PIECE_SHARE = 16e6, 1 / 6
"""The weights that fill a piece of a graph that runs once, or their share of all if that is more.

Each such piece has to ask the system for its memory anew, so they must not be small.
"""


class Piece(NamedTuple):
    source: Source
    inputs: Sequence[str] | None = None
    """The inputs and the earlier pieces' values that it takes. None stands for all of the model's inputs."""
    outputs: Sequence[str] = ()


def starts_of_pieces(nodes: Sequence[Node], once: bool) -> set[int]:
    """Return the positions of the main graph's nodes that each begin a further piece."""
    if not once and len(nodes) < LEAST_NODES:
        return set()
    sizes = [_weight_bytes(node) if once else 0 for node in nodes]
    room = max(PIECE_BYTES, PIECE_SHARE * sum(sizes))
    shares = [1 / PIECE_NODES + size / room for size in sizes]
    full = max(1, sum(shares) / MAX_PIECES)
    numbers = [filled // full for filled in accumulate(shares[:-1], initial=0.0)]
    return {at for at, (before, own) in enumerate(pairwise(numbers), 1) if own > before}


def _weight_bytes(node: Node) -> float:
    stored = (tensor for tensor in node.inputs if tensor and tensor.is_fixed)
    return sum(math.prod(t.stored_shape or ()) * t.dtype.bits / 8 for t in stored if t.dtype)


def split(
    model: onnx.ModelProto, marks: Sequence[int], type_of: Callable[[str], int | None]
) -> Iterator[tuple[onnx.ModelProto, list[str], list[str]]]:
    """Yield each piece of a model with its inputs and outputs.

    It is cut before those of the marked nodes at which `type_of` knows the type of every value that crosses.
    """
    graph = model.graph
    reads = [sorted(names_needed(node)) for node in graph.node]
    declared = {info.name: info for info in graph.output}
    # Like a weight, a constant goes into each piece that reads it, where kernels can count on its value.
    constants = {
        name: node
        for node in graph.node
        if node.op_type == "Constant" and not node.domain
        for name in node.output
    }
    made_at = {
        name: at
        for at, node in enumerate(graph.node)
        for name in node.output
        if name and name not in constants
    }
    last_read = {name: at for at, names in enumerate(reads) for name in names if name in made_at}
    crossings = ((name, _between(marks, made_at[name], at)) for name, at in last_read.items())
    blocked = {mark for name, crossed in crossings if crossed and not type_of(name) for mark in crossed}
    parts: dict[str, Mapping[str, object]] = {
        "node": constants,
        "input": {info.name: info for info in graph.input},
        "initializer": {stored.name: stored for stored in graph.initializer},
        "sparse_initializer": {stored.values.name: stored for stored in graph.sparse_initializer},
    }
    for start, end in pairwise([0, *(mark for mark in marks if mark not in blocked), len(reads)]):
        piece = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        piece.graph.name = graph.name
        needed = dict.fromkeys(name for names in reads[start:end] for name in names)
        for field, entries in parts.items():
            getattr(piece.graph, field).extend(entries[name] for name in needed if name in entries)
        own = [node for node in graph.node[start:end] if node.op_type != "Constant" or node.domain]
        piece.graph.node.extend(own)
        piece.graph.input.extend(_typed(name, type_of) for name in needed if made_at.get(name, start) < start)
        made = (name for node in own for name in node.output)
        kept = [name for name in made if name in declared or last_read.get(name, 0) >= end]
        piece.graph.output.extend(declared.get(name) or _typed(name, type_of) for name in kept)
        if kept:
            yield piece, [info.name for info in piece.graph.input], kept


def in_turn(
    pieces: Sequence[Piece], runs: Iterable[Inference], outputs: Sequence[str], inputs: Mapping[str, Value]
) -> list[Value]:
    """Run the pieces, and hold each value only as long as it is needed."""
    last_use = {name: number for number, piece in enumerate(pieces) for name in piece.inputs or ()}
    last_use |= dict.fromkeys(outputs, len(pieces))
    values, runs = dict(inputs), iter(runs)
    for number, piece in enumerate(pieces):
        taken = {name: values[name] for name in piece.inputs or () if name in values}
        values.update(zip(piece.outputs, next(runs)(taken), strict=True))
        values = {name: value for name, value in values.items() if last_use.get(name, 0) > number}
    return [values[name] for name in outputs]


def just_in_time(pieces: Sequence[Piece], load: Callable[[Piece], Inference]) -> Iterator[Inference]:
    """Return an iterator over the loaded pieces that keeps none of them.

    The next two are always loading on other threads, as a piece of small tensors runs quicker than it loads.
    """
    started = (in_background(partial(load, piece)) for piece in pieces)
    coming = deque(islice(started, 2))

    def hand_out() -> Iterator[Inference]:
        while coming:
            wait([coming[0]])
            return_freed_memory()
            coming.extend(islice(started, 1))
            yield coming.popleft().result()

    return hand_out()


def _between(marks: Sequence[int], made: int, read: int) -> Sequence[int]:
    return marks[bisect_right(marks, made) : bisect_right(marks, read)]


def _typed(name: str, type_of: Callable[[str], int | None]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, type_of(name) or 0, None)
