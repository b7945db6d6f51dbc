"""Finding the smallest selection of replacements that stays within the bounds."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lar import GraphModel, text
from lar.experiment.mixture import Mixture
from lar.experiment.ranking import PartGroup, refine
from lar.experiment.swaps import ModelPart, Selection
from lar.graph import Graph
from lar.judging import Judge
from lar_plugins.transform.convert.kind import Conversion, Proposal, Verification
from lar_plugins.transform.convert.weights import KeptNode

MAX_LOSS = 1e30
"""This stands for the infinite loss of a part that breaks the outputs, so that losses can be subtracted."""
CHOOSING_TRIALS = 4
"""Under --max_time, measuring parts leaves time for so many trials, to choose among them."""
NEGLIGIBLE = 0.03
"""A group is not split if its loss is below this share of what is allowed."""
MARGIN = 1.1
"""If items are held back, the search stays this factor within the bound, as those items may fare worse."""
LAST_MARGIN = 1.5
"""The margin if --max_time leaves no time for a second attempt."""
MAX_RETRIES = 6
MAX_TRADES = 8
MAX_SECOND_LOOKS = 12
"""For so many of the costliest parts, the loss of the later replacements is measured, and not estimated."""

Key = frozenset[tuple[ModelPart, int]]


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
    tolls: Mapping[ModelPart, float] = field(default_factory=dict)
    """For a part that is fastest with its first replacement, what that speed is worth in bytes."""
    measured: dict[tuple[ModelPart, int], float] = field(default_factory=dict)
    """The losses of later replacements that are known better than `noise` tells."""

    def loss(self, part: ModelPart, level: int, costs: Mapping[ModelPart, float]) -> float:
        """Estimate the loss of a part with this replacement. `costs` has the losses with the first."""
        if level == len(part.sizes) - 1:
            return 0
        return min(self.measured.get((part, level), costs[part] * self.noise[level]), costs[part])

    def price(self, part: ModelPart, level: int) -> float:
        """Return the bytes of a part with this replacement, and those that its lost speed is worth."""
        return part.sizes[level] + (self.tolls.get(part, 0) if level else 0)

    def path(self, costs: Mapping[ModelPart, float]) -> list[Selection]:
        """Return ever larger selections, from the smallest to the last that converts anything.

        Each step is the one that is expected to remove the most loss for each byte that it adds.
        """

        def best_step(number: int, level: int) -> tuple[float, int, int]:
            part = self.parts[number]
            options = []
            for to in range(level + 1, len(part.sizes)):
                change = self.loss(part, to, costs) - self.loss(part, level, costs)
                options.append((change / max(self.price(part, to) - self.price(part, level), 1), number, to))
            return min(options)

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


class Search:
    """Rank the parts, lay out a path from the smallest model to the most exact, and bisect it."""

    def __init__(self, job: Conversion, space: SearchSpace) -> None:
        self._job, self._space = job, space
        self._scores: dict[Key, Judge] = {}
        self._verified: dict[Key, Verification] = {}
        self._alone: dict[ModelPart, PartGroup] = {}
        self._margin, self._ceiling = 1.0, 1 if job.is_wary else math.inf

    def run(self) -> None:
        job, parts = self._job, self._space.parts
        first = self._verify(dict.fromkeys(parts, 0))
        # Loading the trials, and making the first few, takes about as long as a verification.
        if (first.passed and not (job.is_wary and first.is_lucky)) or not job.budget.allows(
            job.budget.verification_seconds
        ):
            return
        self._margin = MARGIN if job.holds_back else 1
        if job.budget.spare < 4 * job.budget.verification_seconds:
            self._margin = LAST_MARGIN
        root = PartGroup(parts, self._measure(parts))
        # The loss that is allowed, as far as the sample tells.
        excess = max(first.excess, first.searched.loss if job.is_wary else 0)
        allowed = root.score.loss / max(excess, 1) if math.isfinite(excess) else 1
        self._tighten(dict.fromkeys(parts, 0), first)

        # A first model from the coarsest ranking is there to be kept, should the user not wait.
        self._refine(root, lambda group: group is root or 2 * len(group.parts) > len(parts))
        if not job.spent and any(len(group.parts) > 1 for group in root.leaves()):
            path = self._space.path(spread(root))
            self._verify(path[self._first_acceptable(path, 0, precision=len(path) // 8)])
            if not job.has_time() and any(verified.passed for verified in self._verified.values()):
                return
        self._refine(root, lambda group: group.score.loss > NEGLIGIBLE * allowed)
        self._look_again(root, allowed)
        self._settle(spread(root))

    def _look_again(self, root: PartGroup, allowed: float) -> None:
        """Measure the second replacement of the costliest parts, as it may remove little of their loss."""
        costly = (
            group for group in root.leaves() if group.score.loss * self._space.noise[-1] > 0.02 * allowed
        )
        parts = [group.parts[0] for group in costly if len(group.parts) == 1 and group.parts[0].sizes[2:]]
        with self._job.phase("measuring parts", min(len(parts), MAX_SECOND_LOOKS)):
            for part in parts[:MAX_SECOND_LOOKS]:
                if self._job.has_time(1 + CHOOSING_TRIALS):
                    self._space.measured[part, 1] = min(self._measure([part], 1).loss, MAX_LOSS)

    @cached_property
    def _mixture(self) -> Mixture:
        model = self._job.run.model
        with self._job.phase("loading the trials", 1):
            model.release()
            return Mixture(model, self._space.graphs, self._space.parts)

    def _refine(self, root: PartGroup, is_worth_splitting: Callable[[PartGroup], bool]) -> None:
        job = self._job
        unsplit = sum(len(group.parts) for group in root.leaves() if len(group.parts) > 1)
        with job.phase("measuring parts", unsplit * 3 // 2):
            refine(root, self._measure, is_worth_splitting, lambda: job.has_time(1 + CHOOSING_TRIALS))
        self._alone = {part: group for group in root.leaves() for part in group.parts}

    def _settle(self, costs: Mapping[ModelPart, float]) -> None:
        """Verify the smallest acceptable selection. If its file fails, go on along the path."""
        path, start = self._space.path(costs), 0
        for retry in range(MAX_RETRIES):
            start = self._first_acceptable(path, start)
            selection = self._trade(path[start], costs) if retry == 0 else path[start]
            if (verification := self._verify(selection)).passed:
                return
            self._tighten(selection, verification)
            if selection is path[start]:
                start += 1
            if start == len(path) or not self._job.has_time():
                break
        if not any(verification.passed for verification in self._verified.values()):
            gentlest = min(self._space.parts, key=lambda p: self._space.loss(p, len(p.sizes) - 2, costs))
            if not self._verify(path[-1]).passed:
                self._verify({gentlest: len(gentlest.sizes) - 2})

    def _first_acceptable(self, path: Sequence[Selection], start: int, precision: int = 0) -> int:
        """Return the index of the first acceptable selection, or the last index if there is none."""
        low, high = start, len(path) - 1
        with self._job.phase("choosing what to keep", (high - low).bit_length()):
            while high - low > precision and self._job.has_time():
                middle = (low + high) // 2
                low, high = (low, middle) if self._is_acceptable(path[middle]) else (middle + 1, high)
        return high

    def _trade(self, selection: Selection, costs: Mapping[ModelPart, float]) -> Selection:
        """Return a selection with earlier steps taken back, as the last may have bought too much."""
        space, steps = self._space, []
        for part in space.parts:
            if level := selection.get(part, len(part.sizes) - 1):
                added = space.loss(part, level - 1, costs) - space.loss(part, level, costs)
                steps.append(
                    (space.price(part, level) - space.price(part, level - 1), added, part, level - 1)
                )
        if not (self._job.has_time() and self._is_acceptable(selection)):
            return selection
        trials = 0
        with self._job.phase("trimming", MAX_TRADES):
            for _, added, part, level in sorted(steps, key=lambda step: (-step[0], step[1])):
                if trials == MAX_TRADES or not self._job.has_time():
                    break
                score = self._score(selection)
                room = min(self._ceiling, score.loss / max(score.excess * self._margin, 1e-9)) - score.loss
                if added <= room:
                    trials += 1
                    if self._is_acceptable(smaller := {**selection, part: level}):
                        selection = smaller
        return selection

    def _tighten(self, selection: Selection, failed: Verification) -> None:
        """Lower the allowed loss, after a saved file has failed although its trial had passed."""
        if self._job.has_time() and not failed.passed and (score := self._score(selection)).passed:
            self._ceiling = min(self._ceiling, score.loss / min(max(failed.excess * MARGIN, MARGIN), 4))

    def _is_acceptable(self, selection: Selection) -> bool:
        score = self._score(selection)
        return score.passed and score.excess * self._margin <= 1 and score.loss <= self._ceiling

    def _score(self, selection: Selection) -> Judge:
        if (key := frozenset(selection.items())) not in self._scores:
            self._scores[key] = self._job.score(self._mixture.with_(selection))
        return self._scores[key]

    def _measure(self, parts: Sequence[ModelPart], level: int = 0) -> Judge:
        job, key = self._job, (level, *(swap.node for part in parts for swap in part.swaps))
        if key not in job.ranked:
            sample = job.sample  # It may run the original, which the mixture then frees.
            job.ranked[key] = job.score(self._mixture.with_(dict.fromkeys(parts, level)), sample)
        return job.ranked[key]

    def _verify(self, selection: Selection) -> Verification:
        if (key := frozenset(selection.items())) not in self._verified:
            space = self._space
            parts = [part for part in space.parts if self._precision(part, selection) != space.precisions[0]]
            proposal = space.build(selection)
            proposal.kept = [*self._explain(parts, selection), *proposal.kept]
            proposal.graphs = space.graphs
            proposal.toll = sum(space.tolls.get(part, 0) for part in parts)
            self._verified[key] = self._job.verify(proposal)
        return self._verified[key]

    def _precision(self, part: ModelPart, selection: Selection) -> str:
        return self._space.precisions[selection[part]] if part in selection else "float32"

    def _explain(self, parts: Sequence[ModelPart], selection: Selection) -> list[KeptNode]:
        kept: list[KeptNode] = []
        for part in sorted(parts, key=lambda part: -self._alone[part].score.loss):
            group, own = self._alone[part], self._space.precisions[0]
            others = sum(len(other.swaps) for other in group.parts) - 1
            company = f"with {text.count(others, 'other node')}" if others else "alone"
            reason = f"in {own} {company} it {_spell_cost(group.score)}"
            figures = {**group.score.worst(), "bytes": int(part.sizes[selection.get(part, -1)])}
            kept += (
                KeptNode(swap.node, reason, self._precision(part, selection), figures) for swap in part.swaps
            )
        return kept


def _spell_cost(score: Judge) -> str:
    """Return what a part costs. One part seldom moves a task's agreement, so that is told by its loss."""
    task = score.task
    if task and not task.has_classes and list(score.gates.bounds) == ["min_agreement"] and score.loss < 1:
        return f"takes {100 * score.loss:.2g}% of the error that the bound allows"
    return f"gives {score.spell_loss()}"
