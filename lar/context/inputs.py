"""Where each iteration's inputs come from."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from lar import text
from lar.context.feed import Feed, FeedReader
from lar.errors import UsageError
from lar.iteration import Iteration
from lar.onnxfile.facts import Signature
from lar.preprocessing.settings import Preprocessing
from lar.tensors import Port, Value
from lar.version import INPUTS_VERSION

InputGuide: TypeAlias = Callable[[Mapping[str, Value]], tuple[tuple[int, ...], int | None]]


class CandidateSet(NamedTuple):
    detail: str
    """How it differs from the first set, beyond its purpose. It may be empty."""
    inputs: Mapping[str, Value]


class InputVariant(NamedTuple):
    purpose: str
    """What it covers, in words such as `signed values`."""
    candidates: Iterable[CandidateSet]
    """The sets that would serve the purpose, the best first. Any of them may be invalid for the model."""
    is_for_tracing: bool = False
    """Whether it is only for the source of an export, whose branches tracing may have lost."""
    is_in_use: bool = False
    """Whether the model is plainly made for it, as it is for padding if it takes a mask."""


class FreeDim(NamedTuple):
    """A dimension of the inputs that neither a formula nor the weights settle."""

    name: str
    """The dimension's own name, or words for its place."""
    size: int
    """Its size in the run's first inputs."""
    places: Sequence[tuple[str, int]]
    """The inputs that have it, each with the axis."""
    is_batch: bool
    is_chosen: bool
    """Whether that size is the user's, by a flag or by given data."""
    is_named: bool
    """Whether its name says something, unlike the `unk__7` of a converter."""


class InputMaker(Protocol):
    """Generates other inputs than the run's own, whatever the flags say of their sizes."""

    @property
    def dims(self) -> Sequence[FreeDim]:
        """The dimensions that `at` takes sizes for."""

    @property
    def fixed_by_weights(self) -> Mapping[str, int]:
        """The sizes of the dimensions that are free in name only, such as a filter's channels."""

    @property
    def cache_dims(self) -> tuple[str | None, str | None]:
        """A decoder's dimensions of the past tokens and of the new ones."""

    def at(self, sizes: Mapping[str, int]) -> dict[str, Value]:
        """Return a whole input set. A given input is kept if it has no free dimension."""

    def apart(self) -> dict[str, int]:
        """Return the run's sizes, but with small pictures, and small sizes that differ in place of 1."""

    def variants(self) -> Iterable[InputVariant]:
        """Return further input sets that can show what the first cannot, if all inputs are generated."""


class RunInputs:
    """The values that a run gives to the model: fixed sets, a feed, and outputs that are carried over."""

    def __init__(self) -> None:
        self.sets: list[dict[str, Value]] = [{}]
        """The iterations take these in turn. With a feed, its first values are among them."""
        self.origins: dict[str, str] = {}
        """The origin of each input that was not generated."""
        self.guessed: set[str] = set()
        """The inputs whose values lar has generated without a range from the user."""
        self.are_shown = False
        """Whether a worker keeps the worst items' pictures and texts, for the page of its driver."""
        self.batch_size: int | None = None
        """The size that the user gave to the batch dimension."""
        self.ports: Sequence[Port] = ()
        """From `lar_after_load` on, the inputs with the sizes that --input_shape and --dim give them."""
        self.maker: InputMaker | None = None
        """From `lar_rewrite` on, what generates inputs of other sizes and values. --strict has none."""
        self.preprocessing = Preprocessing()
        """How files become tensors. From `lar_before_load` on, its `tokenizer` is the run's."""
        self.fallbacks: list[Callable[[], None]] = []
        """Functions that may add to `sets` and `origins` what the user has not given."""
        self.text_files: list[Path] = []
        """From `lar_before_load` on, the files of --text."""
        self.scores_text = False
        """Whether those files are scored, so that their lines are no feed. Set it before loading."""
        self.text_windows: Callable[[], Any] | None = None
        """In a generation, a function that returns the feed of a text to score beside it."""
        self.carried: dict[str, str] = {}
        """The output of the last iteration that each carried input takes."""
        self.carried_values: dict[str, Value] = {}
        """What the last finished iteration left for those inputs. Before the first, `sets` has them."""
        self.kept_if_empty: Collection[str] = ()
        """The carried inputs that an empty output leaves as they were, as a merged decoder has it."""
        self.guides: dict[str, InputGuide] = {}
        """Functions that give an input's shape from the inputs before it and, for labels, the classes."""
        self.refit: Callable[[Iteration, Mapping[str, Value]], None] | None = None
        """A function that fits an iteration's generated inputs to those that were just replaced."""
        self.repeats_feed = False
        """Whether the feed starts again when it runs out."""
        self.version = INPUTS_VERSION
        """The version of the rules that make and read the inputs. A resumed job keeps its first one."""
        self.reader: FeedReader | None = None
        """What lar reads `run.feed` through."""

    def carry(self, iteration: Iteration) -> None:
        """Keep a finished iteration's outputs for the inputs that take them."""
        values = {taker: iteration.outputs[given] for taker, given in self.carried.items()}
        for name in self.kept_if_empty:
            if isinstance(value := values.get(name), np.ndarray) and not value.size:
                values[name] = iteration.inputs[name]
        self.carried_values = values

    def set_feed(self, feed: Feed | None, plugin: str) -> None:
        old = self.reader
        if old and feed is not None and feed is not old.feed:
            raise UsageError(
                f"plugins {old.plugin} and {plugin} both supply a feed, but a run can have only one",
                "Leave out the flags of one of them.",
            )
        self.reader = None if feed is None else FeedReader(feed, plugin)

    def open_feed(
        self, signature: Signature, iterations: int, *, is_given: bool = True
    ) -> tuple[dict[str, Any], list[str]]:
        """Put the feed's first values into the sets, and return its section of the report and any notes.

        Whatever is wrong with the feed as a whole shows now, before the run.
        `is_given` says that --iter is set.
        """
        feed = self.reader
        assert feed
        last = feed.iterations - 1
        count = feed.locate(last)[0].stop
        items = text.count(count, "item")
        if iterations > feed.iterations and not self.repeats_feed:
            enough = text.count(feed.iterations, "iteration")
            raise UsageError(
                f"--iter {iterations} is more than the feed has: {items}, for {enough}",
                "With --feed_repeat, it starts again.",
            )
        first = feed.open(signature)
        self.sets = [values | first for values in self.sets]
        self.origins |= {name: feed.label for name in first if name not in self.origins}
        if iterations > last and len(feed.locate(last)[0]) < len(feed.locate(0)[0]):
            feed.check_item(last)  # A model of a fixed batch size refuses a short one.

        source = {"source": feed.label, "inputs": sorted(feed.names), "items": count}
        section = {"items": count, "iterations": feed.iterations, "sources": [source]}
        if iterations >= feed.iterations:
            return section, []
        cause = f"--iter {iterations}" if is_given else "a run of this length"
        return section, [f"{cause} takes only {feed.locate(iterations - 1)[0].stop:,} of {items}"]
