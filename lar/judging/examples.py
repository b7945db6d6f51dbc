"""The inputs on which models are tried, with the outputs that they are held to."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lar import text
from lar.context.rounds import Rounds
from lar.context.run import Run
from lar.iteration import Iteration
from lar.models.base import Model
from lar.tensors import Value

MAX_BYTES = 2 * 10**9
SAMPLE_ITEMS = 8
SAMPLE_TOKENS, SEARCH_TOKENS = 96, 1024
SEARCH_ITEMS = 128
"""The search uses at most this many items.

More would slow each trial, and are of more use among those held back.
"""


class Example(NamedTuple):
    """One input set, or one batch of a feed."""

    inputs: Mapping[str, Value]
    truth: Mapping[str, Value]
    """The outputs that other models are held to. Those of a language model are its logits."""
    items: int = 1
    iteration: int | None = None
    """The iteration that had these inputs, if one had."""


class ExamplePool:
    """Gathers a run's distinct inputs. Of more than fit into memory, it keeps a seeded sample."""

    def __init__(self, most: float = float("inf")) -> None:
        self.items_seen = 0
        self._most, self._rounds, self._bytes = most, Rounds(), 0
        self._heap: list[tuple[float, int, Example]] = []
        self._seen: set[int] = set()
        self._cut = 0.0

    def add(self, run: Run, iteration: Iteration) -> None:
        """Take in the inputs of a finished iteration. The truth is what the run's model gives."""
        model, feed = run.model, run.inputs.reader
        for due in self._rounds.due(run, iteration):
            items = len(feed.locate(due.index)[0]) if feed else 1
            inputs = {name: _copy(value) for name, value in due.inputs.items()}
            for window in model.windows(inputs):
                if self._draw(run, window, count := items if window is inputs else 1):
                    self._keep(Example(*model.trial(window, due.outputs), count, due.index))

    def add_text(self, run: Run) -> None:
        """Take in the windows of a text that is given beside the prompts of a generation."""
        if run.inputs.text_windows and run.inputs.scores_text:
            windows, clock = run.inputs.text_windows(), run.pace.clock
            deadline = clock.now() + (run.pace.max_seconds or math.inf)
            for number, inputs in enumerate(map(windows.inputs, range(windows.iterations))):
                if number and clock.now() > deadline:
                    run.warn_of_gap("data", f"--max_time ended the text after {text.count(number, 'window')}")
                    break
                if self._draw(run, inputs, 1):
                    self._keep(Example(inputs, run.model.trial_outputs(inputs)))

    def shuffled(self) -> list[Example]:
        """Return the examples in an order that the seed decides."""
        return [example for *_, example in sorted(self._heap, reverse=True)]

    def _draw(self, run: Run, inputs: Mapping[str, Value], items: int) -> bool:
        """Return whether to keep these. A repeated item must not be both searched on and held back."""
        if (mark := _digest(inputs)) in self._seen:
            return False
        self._seen.add(mark)
        self.items_seen += items
        self._lot = float(np.random.default_rng([run.engine.seed, len(self._seen)]).random())
        return self._lot > self._cut

    def _keep(self, example: Example) -> None:
        heapq.heappush(self._heap, (self._lot, len(self._seen), example))
        self._bytes += _size(example)
        while len(self._heap) > self._most or (self._bytes > MAX_BYTES and len(self._heap) > 2):
            self._cut, _, dropped = heapq.heappop(self._heap)
            self._bytes -= _size(dropped)


def count_items(examples: Sequence[Example]) -> int:
    return sum(example.items for example in examples)


def for_searching(model: Model, examples: Sequence[Example], times: int = 1) -> Sequence[Example]:
    """Return as many of the first examples as a search judges its choices on, or `times` as many."""
    if model.is_stepped:
        return _first(examples, times * SEARCH_TOKENS, _count_tokens)
    return _first(examples, times * SEARCH_ITEMS, lambda example: example.items)


def for_ranking(model: Model, examples: Sequence[Example]) -> Sequence[Example]:
    """Return the few examples on which each part is measured."""
    if not model.is_stepped:
        return _first(examples, SAMPLE_ITEMS, lambda example: example.items)
    chosen = _first(examples[:SAMPLE_ITEMS], SAMPLE_TOKENS, _count_tokens)
    short = (model.shortened(example.inputs) for example in chosen)
    return [
        example if inputs is example.inputs else Example(inputs, model.trial_outputs(inputs))
        for example, inputs in zip(chosen, short, strict=True)
    ]


def _first(examples: Sequence[Example], least: int, count: Callable[[Example], int]) -> Sequence[Example]:
    return examples[: int(np.searchsorted(np.cumsum(list(map(count, examples))), least)) + 1]


def _count_tokens(example: Example) -> int:
    return sum(len(np.asarray(logits)) for logits in example.truth.values())


def _copy(value: Value) -> Value:
    """Return a value that stays as it is, although an executor may write into its buffer again."""
    return value.copy() if isinstance(value, np.ndarray) and value.flags.writeable else value


def _digest(inputs: Mapping[str, Value]) -> int:
    def key(value: Value) -> object:
        if isinstance(value, np.ndarray):
            return value.shape, repr(value.tolist()) if value.dtype == object else value.tobytes()
        return tuple(map(key, value)) if isinstance(value, list) else repr(value)

    return hash(tuple((name, key(inputs[name])) for name in sorted(inputs)))


def _size(example: Example) -> int:
    return sum(getattr(value, "nbytes", 0) for value in (*example.inputs.values(), *example.truth.values()))
