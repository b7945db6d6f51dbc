"""What a kind of conversion implements, and what it is given."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import onnx

from lar import GraphModel, Run, UsageError
from lar.experiment.drafts import WeightStore
from lar.graph import Node, Tensor
from lar.judging import Judge
from lar.judging.examples import Example
from lar.models.base import Predict
from lar.models.stepped import graph_files
from lar.timing.time_limit import OutOfTime
from lar_plugins.transform.convert.ranges import ValueRange, measure_spans

GATHERING_SHARE = 0.1
"""The share for running the original on the data. Each verification takes about as long again."""


class TimeBudget:
    """Shares out --max_time, which bounds a conversion from the start of the run to the written file."""

    def __init__(self, now: Callable[[], float], seconds: float | None) -> None:
        self.now, self._end = now, now() + (seconds or math.inf)
        self.verification_seconds = 0.0
        """The time of the longest verification so far. The search leaves that much for its last one."""
        self.is_cut_short = False
        """Whether any step was left out or stopped for want of time."""

    @property
    def spare(self) -> float:
        """The seconds that are left before a last verification has to begin."""
        return self._end - self.now() - 1.25 * self.verification_seconds

    def allows(self, seconds: float = 0) -> bool:
        """Return whether a step of this length still leaves time for a verification."""
        is_allowed = self.spare > seconds
        self.is_cut_short |= not is_allowed
        return is_allowed

    def check(self) -> None:
        """Raise OutOfTime if the time is over."""
        if self.now() > self._end:
            self.is_cut_short = True
            raise OutOfTime


class KeptNode(NamedTuple):
    """A node that is not in the kind's own precision."""

    node: Node
    reason: str
    """A clause in lower case."""
    precision: str = "float32"
    figures: Mapping[str, Any] = {}
    """Further keys for the node's entry in the report."""


@dataclass
class Proposal:
    """A converted model that is yet to be verified."""

    drafts: Mapping[GraphModel, onnx.ModelProto]
    """The converted model of each file. See `lar.experiment.drafts`."""
    kept: Sequence[KeptNode]
    converted: int
    """The number of nodes that are in the kind's own precision."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What the kind has chosen, as plain data."""


class Verification(NamedTuple):
    """What the saved file of a proposal gave when it was loaded again."""

    proposal: Proposal
    size: int
    searched: Judge
    held_back: Judge | None

    @property
    def scores(self) -> list[Judge]:
        return [self.searched, *filter(None, [self.held_back])]

    @property
    def passed(self) -> bool:
        return all(score.passed for score in self.scores)

    @property
    def excess(self) -> float:
        """The worst error over what is allowed. See `Judge.excess`."""
        return max(score.excess for score in self.scores)


@dataclass
class Conversion:
    """The work on one model, as its kind sees it. The items that are held back are not in it."""

    run: Run
    examples: Sequence[Example]
    """The examples, in an order that the seed decides, so that the first few are a fair sample."""
    rules: Judge
    """A judge that has seen nothing, and holds the bounds."""
    store: WeightStore
    verify: Callable[[Proposal], Verification]
    """Save, check, load and measure a model. The smallest that passes is written, even after Ctrl-C."""
    budget: TimeBudget
    trials: int = 0
    _trial_seconds: float = 0
    _advance: Callable[[], None] = lambda: None

    @property
    def files(self) -> Sequence[GraphModel]:
        return graph_files(self.run.model)

    def measure_spans(self, masks: Container[Tensor] = ()) -> Mapping[Tensor, ValueRange]:
        """Return the range of each float tensor that the examples reach."""
        with self.phase("measuring ranges", len(self.examples)) as advance:
            return measure_spans(self.run.model, self.examples, masks, advance)

    def score(self, predict: Predict, examples: Sequence[Example] | None = None) -> Judge:
        """Make one trial, on these examples or else on all."""
        self.budget.check()
        start = self.budget.now()
        score = self.rules.after(predict, examples or self.examples)
        self.trials += 1
        self._trial_seconds = max(self._trial_seconds, self.budget.now() - start)
        self._advance()
        return score

    def has_time(self, trials: int = 1) -> bool:
        """Return whether --max_time has room for so many trials, and then for a verification."""
        return self.budget.allows(trials * self._trial_seconds)

    @contextmanager
    def phase(self, label: str, steps: int) -> Iterator[Callable[[], None]]:
        """Show the progress of at most so many steps: trials, or calls of the function that is yielded.

        That function raises OutOfTime once --max_time is over.
        """
        with self.run.timeline.span("convert", label), self.run.console.progress(label, steps) as advance:
            outer, self._advance = self._advance, advance

            def step() -> None:
                advance()
                self.budget.check()

            try:
                yield step
            finally:
                self._advance = outer


class ConversionKind(ABC):
    """One value of --convert. List it in `KINDS`."""

    default_bounds: ClassVar[Mapping[str, float]]
    """The bounds that apply if the user gave none, by the names of the gates' flags."""
    default_bounds_for_scores: ClassVar[Mapping[str, float]]
    """Other defaults, for a model whose outputs are all the scores of classes or tokens, or caches."""
    when_slower: ClassVar[str] = ""
    """A sentence of advice, for a result that is slower than the original."""

    def __init__(self, job: Conversion) -> None:
        self.job = job

    @abstractmethod
    def search(self) -> None:
        """Call `job.verify` with each model that is worth it, and with a safe one early.

        Raise `refusal` if the model has nothing to convert.
        """

    def refusal(self, noun: str, kept: Sequence[KeptNode]) -> UsageError:
        """Return the error for a model without a node or a weight to convert."""
        why = [f"{each.node.name}: {each.reason}" for each in kept[:3]]
        hint = "If it is in a low precision already, convert the model that it was made from."
        message = f"--convert {self.job.run.flags['convert']}: the model has no {noun} that can be converted"
        return UsageError(message, *why or [hint])
