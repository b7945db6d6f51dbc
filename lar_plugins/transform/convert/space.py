"""The models among which a search chooses, and the order in which it gives up size for accuracy."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lar import GraphModel
from lar.experiment.ranking import PartGroup
from lar.experiment.swaps import ModelPart, Selection
from lar.graph import Graph
from lar_plugins.transform.convert.kind import Proposal

MAX_LOSS = 1e30
"""This stands for the infinite loss of a part that breaks the outputs, so that losses can be subtracted."""


@dataclass
class SearchSpace:
    """The models among which a search chooses.

    Each part takes one of its replacements, which are ordered by size, or stays as it is.
    """

    graphs: Mapping[GraphModel, Graph]
    """For each file, the graph that its parts are of."""
    parts: Sequence[ModelPart]
    precisions: Sequence[str]
    """The name of each replacement of a part. The first is the kind's own."""
    build: Callable[[Selection], Proposal]
    """Builds a selection's proposal, whose `kept` has only nodes that are kept for other reasons."""
    noise: Sequence[float] = (1,)
    """For each replacement of a part, its expected loss as a share of the first's."""

    def loss(self, part: ModelPart, level: int | None, costs: Mapping[ModelPart, float]) -> float:
        """Estimate the loss of a part with this replacement. `costs` has the losses with the first."""
        return 0 if level is None or level == len(self.noise) else costs[part] * self.noise[level]

    def path(self, costs: Mapping[ModelPart, float]) -> list[Selection]:
        """Return ever larger selections, from the smallest to the last that converts anything.

        Each step is the one that is expected to remove the most loss for each byte that it adds.
        """

        def best_step(number: int, level: int) -> tuple[float, int, int]:
            part = self.parts[number]
            return min(
                (
                    (self.loss(part, to, costs) - self.loss(part, level, costs))
                    / max(part.sizes[to] - part.sizes[level], 1),
                    number,
                    to,
                )
                for to in range(level + 1, len(part.sizes))
            )

        path = [dict.fromkeys(self.parts, 0)]
        steps = sorted(best_step(number, 0) for number in range(len(self.parts)))
        while steps:
            _, number, level = heapq.heappop(steps)
            path.append(path[-1] | {(part := self.parts[number]): level})
            if level == len(part.sizes) - 1:
                del path[-1][part]
            else:
                heapq.heappush(steps, best_step(number, level))
        return list(path[:-1])


def spread(root: PartGroup) -> dict[ModelPart, float]:
    """Return each part's loss. The parts of a group that was not split share its loss equally."""
    return {
        part: min(group.score.loss, MAX_LOSS) / len(group.parts)
        for group in root.leaves()
        for part in group.parts
    }
