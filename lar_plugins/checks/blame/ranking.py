"""Taking the other model's parts one by one, from whole modules down to single nodes.

Each part is judged by putting it alone into the model. Following the error from tensor to tensor is less
reliable, as it often points at an innocent Relu.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from lar import EngineError, Run, text
from lar.experiment.mixture import Mixture
from lar.experiment.ranking import PartGroup, refine
from lar.experiment.swaps import ModelPart
from lar.graph import modules
from lar.judging import Judge
from lar.judging.examples import Example
from lar_plugins.checks.blame.result import CHECK

FINEST = 12
"""Groups are split until so many of the worst are single parts."""
FEW_PARTS = 64
"""Up to this many parts are all measured singly."""
UNSOUND = 10
"""A part that alone costs this many times the whole model's error was cut out at the wrong tensors."""
EXPLAINED = 2
"""The factor within which all parts together should give the other model's error."""
MOST_EXCLUDED = 10
LEAST_EXCLUDED = 0.05
"""A part that costs less than this share of the worst one is not worth leaving out."""


class PartRanking:
    def __init__(self, run: Run, rules: Judge, examples: Sequence[Example], whole: Judge) -> None:
        """Start the clock of --max_time. `whole` has judged the other model itself."""
        self._run, self._rules, self._examples, self._whole = run, rules, examples, whole
        self._seconds, self._trials = run.pace.max_seconds or math.inf, 0
        self._deadline = run.pace.clock.now() + self._seconds

    def measure(self, mixture: Mixture, parts: Sequence[ModelPart]) -> dict[str, Any]:
        """Return the keys for the report."""
        run, self._mixture, is_few = self._run, mixture, len(parts) <= FEW_PARTS
        steps = MOST_EXCLUDED + (len(parts) * 3 // 2 if is_few else FINEST * 10)
        with run.console.progress("measuring parts", steps, self._seconds) as self._advance:
            root = PartGroup(parts, self._score(parts))
            is_complete = refine(
                root, self._score, lambda group: is_few or group in root.leaves()[:FINEST], self._has_time
            )
            groups = self._sound(root)
            least = LEAST_EXCLUDED * groups[0].score.loss if groups else 0
            singles = [g.parts[0] for g in groups if len(g.parts) == 1 and 0 < g.score.loss >= least]
            excluded = singles[:MOST_EXCLUDED]
            rest = self._score([part for part in parts if part not in excluded])
            restored = {
                part: figures(self._score([other for other in parts if other is not part]))
                for part in excluded
                if self._has_time()
            }
        if not self._whole.loss / EXPLAINED <= root.score.loss <= self._whole.loss * EXPLAINED:
            both = f"together give {root.score.spell_loss()}, and the other model {self._whole.spell_loss()}"
            run.warn_of_gap(CHECK, f"the parts do not explain the whole difference: they {both}")
        if not is_complete:
            run.warn_of_gap(CHECK, "--max_time ended --blame before it came down to single nodes")
        groups_by_module = sorted(_modules(root, len(parts)), key=lambda group: -group.score.loss)
        return {
            "together": figures(root.score),
            "parts": [_entry(group, root) | {"restored": restored.get(group.parts[0])} for group in groups],
            "modules": [_entry(group, root) for group in groups_by_module if self._is_sound(group)],
            "nodes_to_exclude": [name for part in excluded for name in part.names],
            "without_those": figures(rest),
            "trials": self._trials,
            "complete": is_complete,
        }

    def _score(self, parts: Sequence[ModelPart]) -> Judge:
        """Judge the model with these parts. If the engine cannot run them together, all outputs are lost."""
        self._trials += 1
        self._advance()
        try:
            return self._rules.after(self._mixture.with_(dict.fromkeys(parts, 0)), self._examples)
        except EngineError:
            if self._run.engine.is_cancelled:
                raise
            return self._rules.after(lambda _: dict.fromkeys(self._examples[0].truth), self._examples[:1])

    def _sound(self, root: PartGroup) -> list[PartGroup]:
        """Return the finest groups, the worst first, but for those whose figure would blame them falsely."""
        if odd := [group for group in root.leaves() if not self._is_sound(group)]:
            names = text.listing([part.names[0] for group in odd for part in group.parts], 3)
            reason = "alone they cost far more than the whole other model does, so they work only with others"
            self._run.warn_of_gap(CHECK, f"--blame leaves out {names}: {reason}")
        return list(filter(self._is_sound, root.leaves()))

    def _is_sound(self, group: PartGroup) -> bool:
        return group.score.loss <= UNSOUND * self._whole.loss

    def _has_time(self) -> bool:
        return self._run.pace.clock.now() < self._deadline


def figures(score: Judge) -> dict[str, Any]:
    return {**score.worst(), "summary": score.spell_loss()}


def _modules(group: PartGroup, total: int) -> Iterator[PartGroup]:
    """Yield the groups that are whole modules, but for one that is most of the model, which says nothing."""
    for child in (child for child in group.children if len(child.parts) > 1):
        if child.module != group.module and 2 * len(child.parts) <= total:
            yield child
        yield from _modules(child, total)


def _entry(group: PartGroup, root: PartGroup) -> dict[str, Any]:
    return {
        "nodes": [name for part in group.parts for name in part.names],
        **modules.as_json(group.parts[0].swaps[0].node.module if len(group.parts) == 1 else None),
        "module": group.module,
        "is_single": len(group.parts) == 1,
        **figures(group.score),
        "share": group.score.loss / root.score.loss if 0 < root.score.loss < math.inf else None,
    }
