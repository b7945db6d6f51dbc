"""The float16 tensors that are likely to overflow on inputs that lar has not tried.

Those are the ones that all but overflow, next to one that does. A language model that overflows in many
places has more: single tokens make some tensors hundreds of times larger, and a few inputs cover
little of a vocabulary.
"""

from collections.abc import Mapping

from lar.experiment.float16_roles import FLOAT16_MAX, is_square
from lar.experiment.searches import reachable
from lar.experiment.swaps import group_by_shared
from lar.graph import Graph, Node, Tensor
from lar.remedies.repair.types.ladder import FLOAT16

LEAST_VOCABULARY = 1000
LEAST_OVERFLOWS = 8
"""One place, such as a variance, has fewer tensors that overflow."""
LEAST_STREAM = 4
HEADROOM = 4

BORDERING = "a tensor next to the overflow reaches over half of the limit"
NEAR = f"a tensor comes within {HEADROOM} times of the limit, which other tokens may pass"
STREAM = "single tokens can make this residual connection far larger"


def precautions(graph: Graph, peaks: Mapping[str, float], *, is_generated: bool) -> dict[str, set[str]]:
    """Return those tensors by reason. `peaks` has the largest magnitude of each tensor that is no mask."""
    halves = [tensor for tensor in graph.tensors.values() if is_half(tensor) and tensor.name in peaks]
    over = [tensor for tensor in halves if peaks[tensor.name] > FLOAT16_MAX]

    def large_neighbours(tensor: Tensor) -> list[Tensor]:
        made = [result for node in tensor.consumers for result in node.outputs]
        neighbours = (*made, *(tensor.producer.needs if tensor.producer else ()))
        return [each for each in neighbours if is_half(each) and peaks.get(each.name, 0) > FLOAT16_MAX / 2]

    bordering = {tensor.name for tensor in reachable(over, large_neighbours)}
    if len(over) < LEAST_OVERFLOWS or not any(map(_looks_up_tokens, graph.nodes)):
        return {BORDERING: bordering}
    near = {t.name for t in halves if peaks[t.name] * HEADROOM ** (2 if is_square(t) else 1) > FLOAT16_MAX}
    streams = set[str]()
    sums = [tensor for tensor in halves if _is_sum(tensor.producer)]
    for stream in group_by_shared(sums, lambda t: [t, *(t.producer.needs if t.producer else ())]):
        makers = [tensor.producer for tensor in stream if tensor.producer]
        squares = [r for t in stream for node in t.consumers for r in node.outputs if is_square(r)]
        is_near = any(tensor.name in near for tensor in stream)
        # Generated tokens say so little that it is enough for the square of a sum to overflow.
        is_large = is_generated and any(peaks.get(t.name, 0) > FLOAT16_MAX for t in squares)
        if (is_near or is_large) and sum(node.op_type == "Add" for node in makers) >= LEAST_STREAM:
            summands = (tensor for node in makers for tensor in node.needs if is_half(tensor))
            streams.update(tensor.name for tensor in (*stream, *summands, *reachable(squares, _averages)))
    return {BORDERING: bordering, STREAM: streams, NEAR: near}


def is_half(tensor: Tensor) -> bool:
    return tensor.dtype == FLOAT16 and tensor.kind in ("computed", "argument")


def _looks_up_tokens(node: Node) -> bool:
    if node.op_type not in ("Gather", "GatherBlockQuantized"):
        return False
    table, tokens = node.inputs[:2]
    shape = (table.stored_shape if table else None) or ()
    return len(shape) == 2 and shape[0] >= LEAST_VOCABULARY and bool(tokens and not tokens.is_fixed)


def _is_sum(node: Node | None) -> bool:
    """Return whether it adds two computed tensors, or only hands one on."""
    return bool(node and node.op_type in ("Add", "Cast") and not any(t.is_fixed for t in node.needs))


def _averages(square: Tensor) -> list[Tensor]:
    """Return what a normalisation makes of a square next, short of its root."""
    readers = (node for node in square.consumers if node.op_type in ("Add", "ReduceMean", "ReduceSum"))
    return [tensor for node in readers for tensor in node.outputs]
