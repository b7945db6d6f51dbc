"""What a kind of conversion implements, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, TypeVar

import numpy as np
import onnx

from lar import GraphModel, Run, UsageError
from lar.experiment.drafts import WeightStore
from lar.experiment.ranges import ValueRange, measure_spans, observe
from lar.graph import Graph, Tensor
from lar.judging import Judge
from lar.judging.examples import Example, for_ranking
from lar.models.base import Predict
from lar.models.stepped import graph_files
from lar.tensors import Array
from lar.timing.time_limit import TimeBudget
from lar_plugins.transform.convert.prepare import FREEING, prepared
from lar_plugins.transform.convert.weights import KeptNode

T = TypeVar("T")

SAMPLE_ELEMENTS = 2 * 10**6


def unchanged_task(rules: Judge, examples: Sequence[Example]) -> dict[str, Any] | None:
    """Return the task's entry for a model that gives just what the original does, if there is a task."""
    truths = iter(examples)
    return rules.after(lambda _: next(truths).truth, examples).task_entry() if rules.task else None


def can_test(rules: Judge, examples: Sequence[Example]) -> bool:
    """Return whether a model can pass on these examples. Without objects, none has an agreement."""
    task = rules.gates.min_agreement is not None and unchanged_task(rules, examples)
    return bool(examples) and not (task and task["agreement"] is None)


@dataclass
class Proposal:
    """A converted model that is yet to be verified."""

    drafts: Mapping[GraphModel, onnx.ModelProto]
    """The converted model of each file, with absolute locations. See `lar.experiment.drafts`."""
    kept: Sequence[KeptNode]
    converted: int
    """The number of nodes that are in the kind's own precision."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What the kind has chosen, as plain data."""
    graphs: Mapping[GraphModel, Graph] = field(default_factory=dict)
    """The graphs that the kept nodes are of."""
    toll: float = 0
    """The bytes that a faster model may be larger by, and still be the better."""


@dataclass
class Verification:
    """What the saved file of a proposal gave when it was loaded again, as far as a search may know."""

    proposal: Proposal
    size: int
    searched: Judge
    spent: Judge | None = None
    """The figures on the items that were held back until a model failed on them."""

    @property
    def scores(self) -> list[Judge]:
        return [self.searched, *filter(None, [self.spent])]

    @property
    def passed(self) -> bool:
        return all(score.passed for score in self.scores)

    @property
    def is_lucky(self) -> bool:
        """Whether its error is such that more items would be expected to fail it."""
        return self.searched.loss > 1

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
    holds_back: bool
    """Whether the model will have to pass on further items."""
    is_wary: bool
    """Whether the only bound is a default agreement. A model that keeps that by luck is then passed over."""
    fitted: Sequence[Example] = ()
    """Examples that a kind `fits` its weights to. They flatter the result, so they judge no choice."""
    spent: Sequence[Example] = ()
    """The examples that were held back until a model failed on them."""
    ranked: dict[tuple[object, ...], Judge] = field(default_factory=dict)
    """What parts were found to cost, so that a second search need not measure them again."""
    trials: int = 0
    _trial_seconds: float = 0
    _advance: Callable[[], None] = lambda: None

    @property
    def files(self) -> Sequence[GraphModel]:
        return graph_files(self.run.model)

    @cached_property
    def graphs(self) -> Mapping[GraphModel, Graph]:
        """The graph of each file, in which no weight is an input of the model or of a Loop."""
        sets = [example.inputs for example in self.examples]
        return {file: prepared(file.graph, FREEING, self.store, sets) for file in self.files}

    @cached_property
    def sample(self) -> Sequence[Example]:
        """The few examples on which each part is measured. Of large ones, fewer tell as much."""
        sample = for_ranking(self.run.model, self.examples)
        if self.run.model.is_stepped:
            return sample
        telling = (example for example in self.examples if can_test(self.rules, [example]))
        if not (chosen := list(islice(telling, len(sample)))):
            return sample
        sizes = np.cumsum([sum(getattr(v, "size", 0) for v in each.inputs.values()) for each in chosen])
        return chosen[: max(2, int(np.searchsorted(sizes, SAMPLE_ELEMENTS)) + 1)]

    def measure_spans(
        self, graphs: Mapping[GraphModel, Graph], masks: Container[Tensor] = ()
    ) -> Mapping[Tensor, ValueRange]:
        """Return the range of each float tensor that the examples reach."""
        examples = self.in_turn("measuring ranges", [*self.examples, *self.fitted, *self.spent])
        with closing(examples):
            return measure_spans(self.run.model, graphs, examples, masks)

    def observe(
        self,
        graphs: Mapping[GraphModel, Graph],
        examples: Sequence[Example],
        tensors: Collection[Tensor],
        take: Callable[[Tensor, Array], None],
    ) -> None:
        """Call `take` with each value that the tensors have on these examples."""
        with closing(self.in_turn("calibrating", examples)) as each:
            observe(self.run.model, graphs, each, tensors, take)

    def in_turn(self, label: str, items: Sequence[T]) -> Generator[T, None, None]:
        """Yield the items as the steps of a phase."""
        with self.phase(label, len(items)) as advance:
            for item in items:
                yield item
                advance()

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
    """If the user gave none, the bounds on quantities and on unknown outputs, by the gates' flags."""
    default_bounds_for_scores: ClassVar[Mapping[str, float]]
    """Those on the scores of classes or tokens."""
    slack: ClassVar[float] = 1
    """How many times the disagreement that a task allows by default this kind may have."""
    usual_share: ClassVar[float]
    """The share of the original's size beyond which the verdict says why."""
    needs_objects: ClassVar[bool] = True
    """Whether data that gives the task no agreement proves nothing of it."""
    fits: ClassVar[bool] = False
    """Whether it fits its weights to examples."""
    when_slower: ClassVar[str] = ""
    """A sentence of advice, for a result that is slower than the original."""

    def __init__(self, job: Conversion) -> None:
        self.job = job

    @abstractmethod
    def search(self) -> None:
        """Call `job.verify` with each model that is worth it, and with a safe one early.

        Raise `refusal` if the model has nothing to convert. It is called again when `job.spent` has grown.
        """

    def refusal(self, noun: str, kept: Sequence[KeptNode]) -> UsageError:
        """Return the error for a model without a node or a weight to convert."""
        why = [f"{each.node.name}: {each.reason}" for each in kept[:3]]
        hint = "If it is in a low precision already, convert the model that it was made from."
        message = f"--convert {self.job.run.flags['convert']}: the model has no {noun} that can be converted"
        return UsageError(message, *why or [hint])
