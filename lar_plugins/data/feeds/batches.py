"""A feed made of sources, which are read ahead on a thread."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lar import Feed, LarError, UsageError, text
from lar.files import guard
from lar.tensors import Value
from lar_plugins.data.feeds.sources import ItemSource, describe_items

# Handing over each item alone would cost more than a tiny model's run.
STRETCH_BYTES = 2**22
MAX_STRETCH = 64

Stretch = dict[int, dict[str, Value] | LarError]


class Batches(Feed):
    def __init__(self, sources: Sequence[ItemSource], batch_size: int | None, *, repeats: bool) -> None:
        if empty := next((source for source in sources if not source.length), None):
            raise UsageError(f"the feed {empty.label} has no items")
        if len({source.length for source in sources}) > 1 and not repeats:
            raise UsageError(
                "the feeds differ in length",
                *(f"{source.label} has {text.count(source.length, 'item')}" for source in sources),
                "With --feed_repeat, the shorter ones start again.",
            )
        self.sources, self.length = sources, max(source.length for source in sources)
        self._size, self._is_batch = batch_size or 1, batch_size is not None
        self.iterations = -(-self.length // self._size)
        self.names = {name for source in sources for name in source.origins}
        self._reader = ThreadPoolExecutor(1, "lar-feed", guard.thread_initializer())
        self._ready: Stretch = {}
        self._coming: Future[Stretch] | None = None
        self._coming_from = 0

    def inputs(self, iteration: int) -> Mapping[str, Value]:
        iteration %= self.iterations
        if iteration not in self._ready:
            if not (self._coming and self._coming_from == iteration):
                self._coming = self._reader.submit(self._read_stretch, iteration, 1)
            self._ready = self._coming.result()
            self._coming_from = (iteration + len(self._ready)) % self.iterations
            self._coming = self._reader.submit(self._read_stretch, self._coming_from, MAX_STRETCH)
        if isinstance(found := self._ready.pop(iteration), LarError):
            raise found
        return found

    def _read(self, iteration: int) -> dict[str, Value]:
        items, values = self._items(iteration), dict[str, Value]()
        for source in self.sources:
            values |= source.read([item % source.length for item in items], self._is_batch)
        return values

    def locate(self, iteration: int) -> tuple[range, str]:
        items = self._items(iteration)
        places = (place for s in self.sources for place in s.places([n % s.length for n in items]))
        return items, f"{describe_items(items)}: {text.listing(list(dict.fromkeys(places)), 3)}"

    def identity(self) -> Mapping[str, Any]:
        fingerprints = {", ".join(sorted(source.origins)): source.fingerprint() for source in self.sources}
        return {"--batch_size": self._size} | {f"the feed for {n}": mark for n, mark in fingerprints.items()}

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)

    def _items(self, iteration: int) -> range:
        start = iteration % self.iterations * self._size
        return range(start, min(start + self._size, self.length))

    def _read_stretch(self, first: int, most: int) -> Stretch:
        """Read the items of several iterations. A bad item fails its own iteration, and none before it."""
        stretch: Stretch = {}
        size = 0
        while len(stretch) < min(most, self.iterations) and size < STRETCH_BYTES:
            iteration = (first + len(stretch)) % self.iterations
            try:
                stretch[iteration] = values = self._read(iteration)
            except LarError as error:
                stretch[iteration] = error
                break
            size += sum(getattr(value, "nbytes", 0) for value in values.values())
        return stretch
