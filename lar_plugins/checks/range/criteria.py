"""What the range check was asked for, and how to ask for it again on a part of the model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lar import Run
from lar.graph import Graph, Tensor
from lar.graph.marks import PHASE
from lar_plugins.checks.range.origins import Spread, sources
from lar_plugins.checks.range.scan import RangeScan


@dataclass(frozen=True)
class Criteria:
    limit: float
    ignore: Sequence[re.Pattern[str]]
    factors: set[Tensor]
    """A count or a square on the way to a gradient may be large. If it does harm, the gradient shows that."""

    def ignored(self, graph: Graph) -> set[Tensor]:
        return {
            tensor
            for tensor in graph.tensors.values()
            if (tensor.origin or tensor) in self.factors
            or tensor.has_unset_rows
            or any(matches(p, tensor) for p in self.ignore)
        }

    def flags(
        self,
        run: Run,
        scan: RangeScan | None = None,
        spread: Spread | None = None,
        blamed: Tensor | None = None,
    ) -> dict[str, Any]:
        """Return the flags under which a case that is cut out at the blamed tensor shows it first."""
        flags = run.flags.as_given("range", "range_ignore", "range_graph", "range_harmful")
        # Such a case no longer knows the factors for what they are, nor that its inputs did no harm.
        large = (t for t, extent in scan.extents.items() if not extent.within(self.limit)) if scan else ()
        excused = [tensor for tensor in large if (tensor.origin or tensor) in self.factors]
        if spread and blamed:
            earlier = list(spread.alarms)[: list(spread.alarms).index(blamed)]
            excused += filter(earlier.__contains__, sources(blamed.producer))
        if excused:
            names = (re.escape((tensor.origin or tensor).key) for tensor in excused)
            flags["range_ignore"] = [*flags.get("range_ignore", ()), f"^({'|'.join(names)})$"]
        return flags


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
