"""What the range check was asked for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lar.graph import PHASE, Graph, Tensor


@dataclass(frozen=True)
class Criteria:
    limit: float
    ignore: Sequence[re.Pattern[str]]
    factors: set[Tensor]
    """A count or a square on the way to a gradient may be large. If it does harm, the gradient shows that."""

    def is_factor(self, tensor: Tensor) -> bool:
        return (tensor.origin or tensor) in self.factors

    def ignores(self, tensor: Tensor) -> bool:
        return self.is_factor(tensor) or tensor.has_unset_rows or any(matches(p, tensor) for p in self.ignore)


def matches(pattern: re.Pattern[str], tensor: Tensor) -> bool:
    return any(map(pattern.search, tensor.names))


def backward_factors(graph: Graph) -> set[Tensor]:
    """Return what a training step's backward nodes compute from the forward pass alone, without gradients."""
    backward = [node for node in graph.main.nodes if node.meta[PHASE] == "backward"]
    gradients = {tensor for seed in backward[:1] for tensor in seed.outputs}
    for node in backward:
        if not gradients.isdisjoint(node.inputs):
            gradients.update(tensor for tensor in node.outputs if tensor.is_float)
    return {tensor for node in backward for tensor in node.outputs} - gradients
