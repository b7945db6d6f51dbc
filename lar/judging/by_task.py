"""The part of a Judge that recognises the task, and holds it to the gates."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from lar import text
from lar.context.gates import Gates
from lar.errors import UsageError
from lar.judging.clues import Background, Clues
from lar.judging.gates import COLLAPSED, holds
from lar.judging.roles import is_cache
from lar.judging.tally import FEW_VALUES, Items, TaskTally
from lar.judging.task import COLLAPSE, Sides, Task, Values
from lar.judging.tasks.regression import Regression
from lar.tensors import Value

_SNR_OF_COLLAPSE = -10 * math.log10(1 - COLLAPSE)


class TaskJudge:
    """Chooses a task when it sees the first outputs, and keeps the figures of its choice."""

    def __init__(
        self, kinds: Sequence[type[Task]] = (), about: Background | None = None, named: str | None = None
    ) -> None:
        """The first of `kinds` that recognises the model is chosen, unless one is `named`."""
        self._kinds, self._about, self._named = kinds, about or Background(), named
        self.task: Task | None = None
        self._fallback: Task | None = None
        """The strictest reading of the outputs that the task leaves out or in doubt."""
        self._has_chosen = False
        self.tallies: list[TaskTally] = []
        """Each must pass. The task has several if a cluster's workers have chosen differently."""
        self.has_missed_items = False
        """Whether some items were judged without a task, as those in an older checkpoint were."""

    def emptied(self) -> Self:
        """Return one with the same choice that has no figures."""
        fresh = copy.copy(self)
        fresh.tallies, fresh.has_missed_items = [], False
        return fresh

    def choose(self, inputs: Values, outputs: Values) -> None:
        """Recognise the task from the original's outputs, unless that is done."""
        own = {name: value for name, value in outputs.items() if not is_cache(name)}
        if self._has_chosen or not own:
            return
        clues = Clues(inputs, own, self._about, bool(self._named))
        with np.errstate(all="ignore"):
            guesses = (kind.recognise(clues) for kind in self._kinds if self._named in (None, kind.name))
            self.task, self._has_chosen = next(filter(None, guesses), None), True
            if self.task and not self._named:
                self._fallback = Regression.beside(self.task, clues)
        if self._named and not self.task:
            shapes = [f"{name} {text.shape(getattr(value, 'shape', None))}" for name, value in own.items()]
            raise UsageError(
                f"--task {self._named} does not fit the outputs: {text.listing(shapes)}",
                "Without --task, lar chooses the task.",
            )

    def add(
        self, inputs: Values, original: Values, other: Values, items: Items | None, gates: Gates
    ) -> tuple[Values, Values]:
        """Take in a batch, and return both sides' outputs, aligned."""
        self.choose(inputs, original)
        if self.task:
            original, other = self._add(self._tally(self.task), inputs, original, other, items, gates)
        if self._fallback and gates.bounds:
            self._add(self._tally(self._fallback, is_fallback=True), inputs, original, other, items, gates)
        return original, other

    def state(self) -> dict[str, Any]:
        return {"tallies": [each.state() for each in self.tallies], "has_missed_items": self.has_missed_items}

    def merge(self, state: Mapping[str, Any]) -> None:
        self.has_missed_items |= state["has_missed_items"]
        for each in state["tallies"]:
            if not (kind := next((kind for kind in self._kinds if kind.name == each["name"]), None)):
                raise UsageError(f"the job was judged by the task {each['name']}, which no plugin provides")
            self._tally(kind(**each["fields"]), is_fallback=each["is_fallback"]).merge(each)
        if self.tallies and not self._has_chosen:
            self.task, self._has_chosen = self.tallies[0].task, True
            self._fallback = next((tally.task for tally in self.tallies if tally.is_fallback), None)

    def covering(self, name: str) -> list[TaskTally]:
        return [tally for tally in self.tallies if name in tally.task.outputs]

    def covers(self, name: str) -> bool:
        return bool(self.task and name in self.task.outputs)

    def has_agreement(self, name: str, size: int) -> bool:
        """Return whether a task gives an agreement for an output. A guess needs more than a few values."""
        tasks = filter(None, [self.task, self._fallback])
        is_enough = self._about.has_feed or size >= FEW_VALUES
        is_guessed = is_enough and not self.has_missed_items and any(name in task.outputs for task in tasks)
        return is_guessed or self.replaces_rows(name)

    def is_sure_of(self, name: str) -> bool:
        return self._is_read_by_all(name, lambda task: task.is_sure)

    def replaces_rows(self, name: str) -> bool:
        """Return whether the task's agreement stands for that of an output's rows."""
        return self._is_read_by_all(name, lambda task: task.is_sure or task.has_classes)

    def class_axis(self, name: str) -> int | None:
        return self.task.class_axis(name) if self.task and self.covers(name) else -1

    def deciding(self, gates: Gates, *, is_beside: bool = False) -> TaskTally | None:
        """Return the first tally of the task's outputs that fails the gates, or else the first.

        With `is_beside`, it is among those that have only other outputs.
        """
        among = (tally for tally in self.tallies if self._is_beside(tally) == is_beside)
        return min(among, key=lambda tally: not self._missed(tally, gates), default=None)

    def snr_by_part(self, name: str, is_symmetric: bool) -> dict[str, float]:
        """Return the SNR of each part of an output, the worst first."""
        pairs = (pair for t in self.covering(name) for pair in t.snr_by_part(name, is_symmetric).items())
        return dict(sorted(pairs, key=lambda pair: pair[1]))

    def missed(self, name: str, gates: Gates) -> list[str]:
        """Return the bounds that an output fails by its task."""
        return list({gate for tally in self.covering(name) if (gate := self._missed(tally, gates))})

    def excess(self, name: str, gates: Gates, *, is_smooth: bool) -> float:
        """Return the task's error over what is allowed, or 0 where nothing bounds it."""
        if gates.min_agreement is None and (is_smooth or not self.missed(name, gates)):
            return 0
        allowed = 1 - (COLLAPSE if gates.min_agreement is None else gates.min_agreement / 100)
        ratios = [0.0]
        for standing in (tally.standing for tally in self.covering(name)):
            if is_smooth:
                ratios.append(standing.loss / max(allowed, 0.001))
            elif standing.agreement is None:
                ratios.append(math.inf)
            else:
                least = min(1 - standing.agreement, 1 / max(standing.count, 1)) / 2
                ratios.append((1 - standing.agreement) / max(allowed, least, 1e-30))
        return max(math.inf if math.isnan(ratio) else ratio for ratio in ratios)

    def entry(self, gates: Gates, *, is_beside: bool = False) -> dict[str, Any] | None:
        """Return the report's entry, if there is a task. `is_beside` is as for `deciding`."""
        if not (tally := self.deciding(gates, is_beside=is_beside)):
            return None
        task, standing = tally.task, tally.standing
        bound = COLLAPSE if gates.min_agreement is None else gates.min_agreement / 100
        low, high = standing.interval or (0, 1)
        return {
            **standing.figures,
            "name": task.name,
            "reason": "--task names it" if self._named else task.reason,
            "is_sure": task.is_sure,
            "outputs": task.outputs,
            "items": tally.items,
            "agreement": standing.agreement,
            "interval": standing.interval and [low, high],
            "summary": standing.words,
            "has_collapsed": standing.has_collapsed,
            "is_too_little": bool(gates.bounds) and low < bound < 1 and bound <= high,
            "bound": bound if gates.bounds else None,
            "worst_items": tally.exhibits,
        }

    def _add(
        self,
        tally: TaskTally,
        inputs: Values,
        original: Values,
        other: Values,
        items: Items | None,
        gates: Gates,
    ) -> tuple[Values, Values]:
        task = tally.task
        # Outputs that do not fit fail as they are.
        if not all(_fit(original.get(n), other.get(n), task.takes_any_shapes) for n in task.outputs):
            return original, other
        has_values = any(np.size(original[name]) for name in task.outputs)  # type: ignore[arg-type]
        if not tally.add(sides := Sides(inputs, original, other, self._about), items) and has_values:
            self.has_missed_items = True
        with np.errstate(all="ignore"):
            aligned = task.aligned(sides, is_gated=bool(gates.bounds))
            original, other = {**original, **aligned[0]}, {**other, **aligned[1]}
            for name in task.outputs if gates.min_snr is not None else ():
                tally.add_parts(name, original[name], other[name])
        return original, other

    def _missed(self, tally: TaskTally, gates: Gates) -> str | None:
        """Return the bound that a task fails. A bound on its agreement stands for that on a collapse."""
        standing, snr = tally.standing, gates.min_snr or 0
        if tally.is_fallback and not standing.interval:
            return None
        if (bound := gates.min_agreement) is not None:
            # A second reading overrules the likelier one only where it is sure.
            is_second = tally.is_fallback and not self._is_beside(tally)
            figure = standing.interval[1] if is_second and standing.interval else standing.agreement
            return None if holds("min_agreement", bound, figure) else "min_agreement"
        # A mere guess is not held against a user who admits that much noise.
        is_waived = snr < _SNR_OF_COLLAPSE if tally.is_fallback else snr < 0 and not tally.task.is_sure
        return COLLAPSED if gates.bounds and not is_waived and standing.has_collapsed else None

    def _is_beside(self, tally: TaskTally) -> bool:
        own = {name for each in self.tallies if not each.is_fallback for name in each.task.outputs}
        return own.isdisjoint(tally.task.outputs)

    def _is_read_by_all(self, name: str, condition: Callable[[Task], bool]) -> bool:
        tasks = [self.task, *(tally.task for tally in self.tallies if not tally.is_fallback)]
        return not self.has_missed_items and all(t and name in t.outputs and condition(t) for t in tasks)

    def _tally(self, task: Task, *, is_fallback: bool = False) -> TaskTally:
        alike = (tally for tally in self.tallies if (tally.task, tally.is_fallback) == (task, is_fallback))
        if not (found := next(alike, None)):
            self.tallies.append(found := TaskTally(task, is_fallback=is_fallback))
        return found


def _fit(one: Value, other: Value, takes_any_shapes: bool) -> bool:
    """Return whether two values are of one form."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        is_alike = one.ndim == other.ndim and (one.dtype == object) == (other.dtype == object)
        return is_alike and (takes_any_shapes or one.shape == other.shape)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(
            _fit(a, b, takes_any_shapes) for a, b in zip(one, other, strict=True)
        )
    return isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys()
